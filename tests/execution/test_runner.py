import os
import sys
from pathlib import Path

import pandas as pd
import pytest

import evalplan as ep
from evalplan import harnesses
from evalplan.execution.events import WaveFinished, WaveStarted
from evalplan.execution.runner import CommandRunner
from evalplan.harnesses.base import Harness, RepeatMode, Request


def list_scores(results):
    return [list_scores(each) if isinstance(each, list) else each.score for each in results]


@pytest.fixture
def run_wave(make_command, history):
    def run(code, ids, history=history, config=None, **options):
        return list_scores(CommandRunner(make_command(code), history, config, **options)(ids))

    return run


def list_requests():
    """Return the ids that each start was given, sorted."""
    paths = Path(".evalplan/gate").glob("*/cases.txt")
    return sorted(path.read_text().split() for path in paths)


def make_score_history(**options):
    frame = pd.DataFrame({"case_id": ["a", "b", "c"], "score": [5, 4, 2]})
    return ep.read_runs(frame, **options)


@pytest.mark.parametrize("columns", ["", "'sample': 9 + index", "'criterion': 'tone'"])
def test_runner_takes_one_row_for_each_trial(run_wave, columns):
    code = f"""write_rows([
        {{'case_id': case_id, 'passed': index != 2, {columns}}} for index, case_id in enumerate(ids)
    ])"""
    assert run_wave(code, ["a", "b", "a", "a"]) == [True, True, False, True]
    assert list_requests() == [["a", "b", "a", "a"]]


def test_runner_restarts_command_that_deduplicates_ids(run_wave):
    results = run_wave("write(set(ids), passed=len(ids) > 1)", ["a", "b", "a", "a"])
    assert results == [True, True, True, False]
    assert list_requests() == [["a"], ["a", "a"], ["a", "b", "a", "a"]]


def test_runner_returns_surplus_repeats(run_wave):
    code = """write_rows([
        {'case_id': case_id, 'sample': sample, 'passed': sample != 2}
        for case_id in set(ids) for sample in (1, 2, 3)
    ])"""
    assert run_wave(code, ["a", "b", "b"]) == [[True, False, True], True, [False, True]]


def test_runner_counts_copied_rows_once(run_wave):
    assert run_wave("write(ids + ids)", ["a", "b"]) == [True, True]


def test_runner_returns_scores_in_user_units(run_wave):
    code = "write_rows([{'case_id': i, 'score': s} for i, s in zip(ids, [1, 3.5, '', 5])])"
    history = make_score_history(scale=(1, 5))
    assert run_wave(code, ["a", "b", "c", "a"], history) == [1.0, 3.5, None, 5.0]


def test_runner_returns_details_of_each_trial(make_command, history):
    code = """write_rows([
        {'case_id': i, 'sample': n, 'criterion': 'tone', 'passed': n != 9, 'message': f'{i}{n}'}
        for i, n in [('b', 10), ('a', 1), ('b', 9)]
    ]); print('the log')"""
    trials = CommandRunner(make_command(code), history)(["b", "a", "b"])
    details = {trial.message: (trial.score, trial.criteria["tone"]) for trial in trials}
    assert details == {"b9": (False, False), "a1": (True, True), "b10": (True, True)}
    assert Path(trials[0].log_path).read_text().strip() == "the log"


def test_runner_marks_case_whose_input_changed(make_command, history_frame):
    history = ep.read_runs(history_frame.assign(input_hash=history_frame["case_id"]))
    code = (
        "write_rows([{'case_id': i, 'passed': 0, 'input_hash': i.replace('b', 'x')} for i in ids])"
    )
    trials = CommandRunner(make_command(code), history)(["a", "b", "c"])
    assert [trial.is_edited for trial in trials] == [False, True, False]


def test_runner_applies_threshold_of_history(run_wave):
    history = make_score_history(threshold=4)
    assert run_wave("write(ids, passed=1, score=3)", ["a"], history) == [False]


def test_runner_gives_each_start_its_own_number(make_command, history):
    code = "write(set(ids)); print(os.environ['EVALPLAN_WAVE'], file=open('numbers', 'a'))"
    run_cases = CommandRunner(make_command(code), history)
    run_cases(["a", "a"])
    run_cases(["a"])
    assert Path("numbers").read_text().split() == ["1", "2", "3"]


@pytest.mark.parametrize(("passed", "expected"), [(1, None), (0, False)])
def test_runner_scores_trial_without_criterion_only_if_failed(run_wave, passed, expected):
    assert run_wave(f"write(ids, {passed}, criterion='format')", ["a"]) == [expected]


def test_runner_ignores_column_mappings_of_history(run_wave):
    config = ep.Config(suite={"columns": {"case_id": "Test", "passed": "Result"}})
    assert run_wave("write(ids)", ["a"], config=config) == [True]


def test_runner_discards_replayed_answers(run_wave):
    code = """write_rows([
        {'case_id': case_id, 'passed': 1, 'replayed': case_id in ids[:index] or case_id == 'c'}
        for index, case_id in enumerate(ids)
    ])"""
    events = []
    assert run_wave(code, ["a", "a", "b", "c"], on_event=events.append) == [True, None, True, None]
    assert events[0] == WaveStarted(wave=1, case_count=3, trial_count=4)
    assert events[1] == WaveFinished(1, 2, 2.0, None, 2, 2, events[1].seconds)


def test_runner_discards_replayed_answers_in_harness_file(run_wave):
    source = Path(__file__).parents[1] / "harnesses/fixtures/promptfoo/subset.json"
    history = ep.read_runs(source)
    code = f"""
import json
content = json.load(open({str(source)!r}, encoding="utf-8"))
for result in content["results"]["results"]:
    result["response"] = (result.get("response") or {{}}) | {{"cached": True}}
json.dump(content, open(os.environ["EVALPLAN_OUT"] + "/results.json", "w"))
"""
    assert history.trial_counts.any()
    assert set(run_wave(code, list(history.case_ids), history)) == {None}


def test_runner_counts_cached_verdicts_on_fresh_answers(run_wave):
    code = "write(ids, timestamp='2020-01-01T00:00Z', cached=1)"
    assert run_wave(code, ["a", "a"]) == [True, True]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise RuntimeError('no key')", "RuntimeError: no key"),
        ("", "no results"),
        ("write(ids); sys.exit(7)", "exit status 7"),
        ("write(ids); sys.exit(1)", "no failure"),
        ("write(ids); os.kill(os.getpid(), 9)", "signal 9"),
        ("write(ids[1:])", "omitted 1 of 2 cases: 'a'"),
        ("write(ids + ['other'])", "not requested: 'other'"),
        ("write(ids, 'maybe')", "'maybe'"),
        ("write_rows([{'case_id': i, 'passed': p} for i in ids for p in (1, 0)])", "differ"),
        ("write(ids, timestamp='2020-01-01T00:00Z')", "stale"),
        ("write(ids, run_id='night-3')", "stale"),
        ("write(ids); os.utime(os.environ['EVALPLAN_RESULTS'], (0, 0))", "stale"),
    ],
)
def test_runner_refuses_invalid_results(run_wave, code, cause):
    with pytest.raises(ep.HarnessError, match=cause):
        run_wave(code, ["a", "b"])


def test_runner_refuses_another_judge(run_wave):
    with pytest.raises(ep.InputError, match="j2"):
        run_wave("write(ids, judge='j2', criterion='tone')", ["a"])


def test_runner_checks_exit_status_against_own_verdicts(run_wave):
    history = make_score_history(scale=(1, 5))
    assert run_wave("write(ids, 0, score=3); sys.exit(1)", ["a"], history) == [3.0]
    with pytest.raises(ep.HarnessError, match="no failure"):
        run_wave("write(ids, 1, score=4); sys.exit(1)", ["a"], history)


@pytest.mark.parametrize("command", ["pytest evals", []])
def test_runner_refuses_command_that_is_not_a_list(history, command):
    with pytest.raises(ep.InputError, match="`command`"):
        CommandRunner(command, history)


def test_runner_substitutes_placeholders(history):
    code = "import sys; open(sys.argv[2][3:], 'w').write('case_id;passed\\n' + ''.join("
    code += "f'{line[:-1]};1\\n' for line in open(sys.argv[1])))"
    command = [sys.executable, "-S", "-c", code, "{cases}", "-o={results}"]
    assert list_scores(CommandRunner(command, history)(["a", "b"])) == [True, True]


class TableHarness(Harness):
    """An adapter whose command writes a plain table, and which extends SEARCH_PATH."""

    name = "table"
    repeat_mode = RepeatMode.UNIFORM
    results = usage = subset_text = None

    def recognises(self, file):
        return False

    def request(self, ids, runs, scratch, out):
        return Request(environment={"SEARCH_PATH": os.environ.get("SEARCH_PATH", "") + ":plugin"})


@pytest.fixture
def adapter(monkeypatch):
    adapter = TableHarness()
    monkeypatch.setattr(harnesses, "get_harness", lambda name: adapter)
    return adapter


def test_runner_starts_adapter_once_for_each_group(run_wave, adapter):
    results = run_wave("write(ids, len(ids) == 2)", ["a", "b", "a"], harness="table")
    assert results == [True, False, True]
    assert list_requests() == [["a", "a"], ["b"]]


def test_runner_gives_no_result_for_case_that_adapter_lacks(run_wave, adapter):
    results = run_wave("write(['a', 'a'])", ["a", "b", "a", "b"], harness="table")
    assert results == [True, None, True, None]
    assert len(list_requests()) == 1


def test_runner_never_repeats_deterministic_harness(make_command, history, adapter):
    adapter.can_repeat = lambda runs: False
    run_cases = CommandRunner(make_command("write(ids)"), history, harness="table")
    assert list_scores(run_cases(["a", "a"])) == [True, None]
    assert list_scores(run_cases(["a", "b"])) == [None, True]
    assert list_scores(run_cases(["b"])) == [None]
    assert list_requests() == [["a"], ["b"]]


def test_runner_reports_contradiction_found_by_adapter(run_wave, adapter):
    def refuse(scratch, out, exit_status):
        raise ep.HarnessError("a test failed outside the file.")

    adapter.reconcile_results = refuse
    with pytest.raises(ep.HarnessError, match="outside the file"):
        run_wave("write(ids)", ["a"], harness="table")


def test_runner_uses_working_directory_and_environment(run_wave, adapter, project_directory):
    Path("base").mkdir()
    Path("base/marker").touch()
    code = "write(ids, os.path.exists('marker') and os.environ['SEARCH_PATH'] == 'base:plugin')"
    options = {"working_directory": "base", "environment": {"SEARCH_PATH": "base"}}
    assert run_wave(code, ["a"], harness="table", **options) == [True]
    assert (Path.cwd(), os.environ.get("SEARCH_PATH")) == (project_directory, None)


def test_runner_distinguishes_timeout_from_budget(run_wave):
    with pytest.raises(ep.HarnessError, match="timed out"):
        run_wave("time.sleep(60)", ["a"], config=ep.Config(harness={"timeout_seconds": 0.1}))
    with pytest.raises(TimeoutError):
        run_wave("time.sleep(60)", ["a"], max_seconds=0.1)
