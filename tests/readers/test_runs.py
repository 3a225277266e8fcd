import math

import pandas as pd
import pytest

import evalplan as ep
from evalplan.readers.run_files import RunFile
from evalplan.readers.runs import combine_files, read_candidate, read_suite, read_wave
from evalplan.runs import Scoring
from evalplan.tables.table import read_table


@pytest.fixture
def load_suite(write_file):
    def load(history, settings=""):
        write_file(history, "history.csv")
        config = ep.load_config(write_file(f'[suite]\nruns = "history.csv"\n{settings}', "e.toml"))
        return config, read_suite(config)

    return load


def make_log(run_id, day, rows, status="success"):
    frame = pd.DataFrame(rows, columns=["case_id", "trial_id", "passed"], dtype=object)
    frame = frame.assign(run_id=run_id, timestamp=f"2026-11-{day}", run_status=status)
    return RunFile(read_table(frame), is_harness_output=True)


def test_read_suite_applies_criteria(load_suite):
    settings = "scale = [1, 5]\n[criteria.grounded]\nscale = [0, 1]\nweight = 3\n[criteria.other]\n"
    _, history = load_suite("case_id,criterion,score\na,tone,5\na,grounded,0.2\n", settings)
    assert history.trials["score"].tolist() == pytest.approx([0.4])


def test_read_suite_rejects_mapping_of_missing_column(load_suite):
    with pytest.raises(ep.InputError, match="no column 'Topic'"):
        load_suite("case_id,passed\na,1\n", 'columns = { category = "Topic" }')


@pytest.mark.parametrize("read", [read_candidate, read_wave])
@pytest.mark.parametrize(
    "text", ["Test,Mark\na,2\n", "case_id,score\na,2\n", "case_id,passed\na,fail\n"]
)
def test_read_candidate_does_not_require_mappings(load_suite, write_file, read, text):
    settings = 'threshold = 4\ncolumns = { case_id = "Test", passed = "Mark", category = "Topic" }'
    config, history = load_suite("Test,Mark,Topic\na,5,billing\n", settings)
    assert read(write_file(text), config, history).trials["score"].tolist() == [0]


def test_read_candidate_fails_lowest_scores(load_suite, write_file):
    config, history = load_suite("case_id,score\na,5\n", "threshold = 4")
    rows = "".join(f"{name},1\n" for name in "abcde")
    candidate = read_candidate(write_file(f"case_id,score\n{rows}"), config, history)
    assert candidate.trials["score"].tolist() == [0] * 5
    with pytest.raises(ep.InputError, match="no score is above 1"):
        read_candidate(write_file(f"case_id,passed\n{rows}"), config, history)


def test_read_candidate_does_not_turn_verdict_into_missing_score(load_suite, write_file):
    config, history = load_suite("case_id,score\na,3\n", "scale = [1, 5]")
    candidate = read_candidate(write_file("case_id,passed\na,pass\n"), config, history)
    assert candidate.scale == (1, 5)
    assert math.isnan(candidate.trials["score"].item())


def test_read_candidate_uses_rules_and_spellings_of_history(write_file):
    history = ep.read_runs(pd.DataFrame({"case_id": ["café"], "score": [5]}), scale=(1, 5))
    candidate = read_candidate(write_file("case_id,score\ncafe\u0301,2\n"), ep.Config(), history)
    assert (list(candidate.case_ids), candidate.score_sums.item()) == (["café"], 0.25)


def test_read_wave_numbers_repeats_across_files(load_suite, write_file):
    config, history = load_suite("case_id,passed,branch\na,1,main\n", 'where = { branch = "main" }')
    write_file("case_id,passed,branch\na,1,fix\na,1,fix\nb,0,fix\n", "out/1.csv")
    path = write_file("case_id,passed,cached\na,0,true\n", "out/2.csv")
    wave = read_wave(path.parent, config, history)
    assert list(wave.run_ids) == ["wave"]
    assert (wave.trial_counts.tolist(), wave.score_sums.tolist()) == ([[3, 1]], [[2, 0]])
    assert not wave.trials["cached"].any()


@pytest.mark.parametrize(
    "rows", ["a,x,0 a,x,1 a,y,1", "a,x,0 a,y,1 a,x,1 a,y,1", "a,x,0 a,x,1 a,y,1 a,y,1"]
)
def test_read_wave_groups_criteria_into_trials(load_suite, write_file, rows):
    config, history = load_suite("case_id,criterion,passed\na,x,1\na,y,1\n")
    path = write_file("case_id,criterion,passed\n" + rows.replace(" ", "\n"))
    table = read_wave(path, config, history).table
    assert table.loc[table["sample"] == "2", "passed"].tolist() == [1, 1]


def test_read_wave_filters_by_column_that_varies(load_suite, write_file):
    config, history = load_suite("case_id,passed,system\na,1,x\n", 'where = { system = "x" }')
    wave = read_wave(write_file("case_id,passed,system\na,0,x\na,1,y\n"), config, history)
    assert wave.trials["score"].tolist() == [0]


@pytest.mark.parametrize(("replayed", "expected"), [(False, 2), (True, 1)])
def test_trials_exclude_replayed_answers_only(replayed, expected):
    frame = pd.DataFrame({"case_id": "a", "sample": [1, 2], "passed": 1, "cached": [False, True]})
    assert len(ep.read_runs(frame.assign(replayed=[False, replayed])).trials) == expected


@pytest.mark.parametrize("column", ["cached", "replayed"])
def test_read_runs_treats_file_without_cache_column_as_fresh(write_file, column):
    write_file("case_id,sample,passed\na,1,1\na,2,1\n", "1.csv")
    path = write_file(f"case_id,sample,passed,{column}\na,1,1,no\na,2,1,yes\n", "2.csv")
    assert ep.read_runs(path.parent).trial_counts.tolist() == [[2], [1]]


def test_read_runs_counts_exact_copies_once(write_file):
    runs = ep.read_runs(write_file("case_id,passed\na,1\nb,0\na,pass\n"))
    assert (runs.duplicate_count, runs.trial_counts.tolist()) == (1, [[1, 1]])


def test_read_runs_rejects_distinct_cases_with_one_id(write_file):
    with pytest.raises(ep.InputError, match=r"row 3.*row 2, which differs in question"):
        ep.read_runs(write_file("case_id,question,passed\nrefund,Can I?,1\nrefund,How?,1\n"))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0)])
def test_combine_files_merges_retried_logs(order):
    logs = [
        make_log("before", 10, [("a", "t0", False)]),
        make_log("first", 11, [("a", "t1", True), ("b", "t2", None), ("c", "t3", None)], "error"),
        make_log("second", 12, [("a", "t1", True), ("b", "t4", False), ("c", "t5", None)], "error"),
        make_log("third", 13, [("a", "t1", True), ("b", "t4", False), ("c", "t6", True)]),
    ]
    runs = combine_files([logs[index] for index in order], None, Scoring())
    assert list(runs.run_ids) == ["before", "third"]
    assert runs.trial_counts.tolist() == [[1, 0, 0], [1, 1, 1]]
    assert runs.score_sums[1].tolist() == [1, 0, 1]
    assert set(runs.table["run_status"]) == {"success"}


def test_combine_files_keeps_tasks_that_were_not_retried():
    logs = [
        make_log("first", 11, [("done", "t0", True)]),
        make_log("first", 11, [("a", "t1", True), ("b", "t2", None)], "error"),
        make_log("second", 12, [("a", "t1", True), ("b", "t3", False)]),
    ]
    assert combine_files(logs, None, Scoring()).trial_counts.tolist() == [[1, 1, 1]]


def test_read_runs_ignores_trial_id_of_plain_table():
    frame = pd.DataFrame({"run_id": ["a", "b"], "case_id": "x", "trial_id": 1, "passed": 1})
    assert list(ep.read_runs(frame).run_ids) == ["a", "b"]
