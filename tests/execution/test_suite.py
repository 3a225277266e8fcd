import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import projects
import pytest
from projects import CASE_IDS, commit_changes, pop_calls, run_git

import evalplan as ep
from evalplan.execution.suite import rerun_cases, run_suite
from evalplan.readers.runs import read_suite

pytestmark = pytest.mark.slow


def make_config(command, **suite):
    return ep.Config(suite={"runs": "history"} | suite, harness={"command": command})


def write_history(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("harness", ["pytest", "script"])
def test_run_adds_one_run_with_commit_and_time(cli, monkeypatch, harness):
    projects.create_project(monkeypatch, harness)
    commit = commit_changes(broken=["q3"])
    result = cli("run", "--repeats=2", "--json").json
    assert sorted(pop_calls("push")) == sorted(2 * CASE_IDS)
    history = read_suite(ep.load_config())
    assert list(history.run_ids) == [result["run_id"]]
    assert (history.trial_counts.tolist(), history.score_sums.sum()) == ([[2] * 40], 78)
    assert set(history.table["commit"]) == {commit}
    assert set(history.table["category"]) == {"safety", "general"}
    assert datetime.now(UTC) - history.table["timestamp"].max() < timedelta(minutes=10)
    assert run_git("status", "--porcelain") == ""


def test_run_suite_keeps_usage_of_harness():
    Path("test_qa.py").write_text(
        "def test_answer(record_property):\n"
        "    for pair in [('model', 'm'), ('input_tokens', 1000), ('output_tokens', 0)]:\n"
        "        record_property(*pair)\n"
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
    run = run_suite(make_config(command), 2)
    usage = ep.harnesses.read_usage_table(run.path)
    assert usage[["run_id", "input_tokens"]].values.tolist() == [[run.run_id, "1000"]] * 2


@pytest.mark.parametrize(
    ("text", "suite", "code"),
    [
        ("case_id,passed\na,1\n", {"runs": "history/night-*.csv"}, "write(ids, 0)"),
        ("case_id,passed,branch\na,1,main\n", {"where": {"branch": "main"}}, "write(ids, 0)"),
        (
            "Test,Result\na,1\n",
            {"columns": {"case_id": "Test", "passed": "Result"}},
            "write(ids, 0)",
        ),
        ("case_id,score\na,5\n", {"scale": (1, 5)}, "write(ids, '', score=1)"),
        (
            "case_id,mark\na,5\n",
            {"threshold": 4, "columns": {"passed": "mark"}},
            "write_rows([{'case_id': 'a', 'score': 3}])",
        ),
    ],
    ids=["glob", "where", "columns", "scale", "threshold"],
)
def test_run_suite_adds_newest_run_under_history_settings(make_command, text, suite, code):
    write_history("history/night-1.csv", text)
    config = make_config(make_command(code), **suite)
    run_ids = [run_suite(config).run_id for _ in range(2)]
    history = read_suite(config)
    assert list(history.run_ids) == ["night-1", *run_ids]
    assert history.score_sums.tolist() == [[1], [0], [0]]


@pytest.mark.parametrize(
    "code", ["write(ids); sys.exit(9)", "write(ids, '')", "write(ids, system='other')"]
)
def test_run_suite_adds_nothing_after_failure(make_command, code):
    write_history("history/night-1.csv", "case_id,passed,system\na,1,main\n")
    with pytest.raises((ep.HarnessError, ep.InputError)):
        run_suite(make_config(make_command(code)))
    assert [path.name for path in Path("history").iterdir()] == ["night-1.csv"]


@pytest.mark.parametrize(("runs", "advice"), [("runs.csv", "directory"), ("history", "cases_file")])
def test_run_suite_refuses_before_starting(make_command, runs, advice):
    Path("runs.csv").write_text("case_id,passed\na,1\n")
    with pytest.raises(ep.InputError, match=advice):
        run_suite(make_config(make_command("open('started', 'w')"), runs=runs))
    assert not Path("started").exists()


def test_rerun_cases_returns_criteria_and_message_without_secret(make_command, monkeypatch):
    monkeypatch.setenv("API_KEY", "sk-123456789")
    code = """write_rows([
        {'case_id': i, 'criterion': name, 'passed': passed, 'message': f'{name} sk-123456789'}
        for i in ids for name, passed in [('format', 1), ('tone', 0)]
    ])"""
    (first, second) = rerun_cases(make_config(make_command(code)), ["a"], 2).trials["a"]
    assert (first.score, first.criteria) == (False, {"format": True, "tone": False})
    assert first.message == second.message == "tone $API_KEY"
    assert not Path("history").exists()


def test_run_refuses_unknown_case(cli, monkeypatch):
    projects.create_project(monkeypatch, "script")
    finished = cli("run", "--cases", "q1", "typo")
    assert (finished.status, "'typo'" in finished.err, pop_calls("push")) == (2, True, [])
