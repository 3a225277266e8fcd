import json

import pytest
from harness_helpers import FIXTURES, PROMPTFOO_RUN, get_outcomes, write_file

from evalplan import InputError, compare, read_runs
from evalplan.harnesses import format_subset, read_results_table, read_usage_table

GRADERS_RUN = FIXTURES / "promptfoo" / "graders.json"


def make_result(*components, test=None, **fields):
    return {
        "provider": {"id": "openai:chat:gpt-4o"},
        "success": all(component["pass"] for component in components),
        "testCase": test or {"description": "a"},
        "gradingResult": {"componentResults": list(components)},
    } | fields


def make_component(kind, score, reason=""):
    return {"assertion": {"type": kind}, "pass": score > 0, "score": score, "reason": reason}


def write_run(directory, *results, name="results.json"):
    return write_file(directory, {"results": {"results": list(results)}}, name)


def test_results_reads_verdicts_and_repeats():
    assert get_outcomes(read_runs(PROMPTFOO_RUN)) == {
        "greeting (short)": "PP",
        "greeting": "FF",
        "weighted": "PP",
        "provider is down": "--",
        "judged": "PP",
        "judge is down": "--",
    }


def test_results_gives_grader_outage_no_verdict():
    outcomes = get_outcomes(read_runs(GRADERS_RUN))
    assert [outcomes[name] for name in ("similar", "notsimilar", "faith", "own")] == list("---P")


@pytest.mark.parametrize(
    ("components", "expected"),
    [
        ([("similar", 0, "API call error: fetch failed")], "-"),
        ([("similar", 0, "Similarity 0.00 is less than threshold 0.75")], "F"),
        ([("javascript", 0, "API error: 500 was in the answer")], "F"),
        ([("similar", 0, "API error: 500"), ("contains", 0)], "F"),
    ],
)
def test_results_distinguishes_outage_from_failure(tmp_path, components, expected):
    path = write_run(tmp_path, make_result(*(make_component(*row) for row in components)))
    assert get_outcomes(read_runs(path)) == {"a": expected}


def test_results_gives_score_dollars_and_seconds(tmp_path):
    components = make_component("javascript", 4), make_component("contains", 1)
    path = write_run(tmp_path, make_result(*components, cost=0.5, latencyMs=1500))
    trials = read_runs(path, scale=(1, 5)).trials
    assert trials[["score", "dollars", "seconds"]].to_numpy().tolist() == [[0.875, 0.5, 1.5]]
    assert get_outcomes(read_runs(path)) == {"a": "P"}
    assert get_outcomes(read_runs(path, threshold=5)) == {"a": "F"}


def test_results_treats_each_prompt_as_system(tmp_path):
    test = {"vars": {"word": "hi"}}
    results = [make_result(test=test, promptIdx=index, success=bool(index)) for index in (1, 0)]
    path = write_run(tmp_path, *results)
    with pytest.raises(InputError, match="2 systems"):
        read_runs(path)
    runs = read_runs(path, {"system": "openai:chat:gpt-4o/prompt-2"})
    assert list(get_outcomes(runs).values()) == ["P"]
    with pytest.raises(InputError, match="description"):
        format_subset("promptfoo", runs.case_ids, runs)


def test_results_marks_replay_as_cached_and_free(tmp_path):
    response = {"cached": True, "tokenUsage": {"cached": 26, "total": 26}}
    path = write_run(tmp_path, make_result(response=response, cost=0.5))
    frame = read_results_table(path).frame
    assert frame["cached"].tolist() == [True]
    assert "dollars" not in frame
    usage = read_usage_table(path)
    assert usage[["model", "status"]].to_numpy().tolist() == [["openai/gpt-4o", "cached"]]


@pytest.mark.parametrize(("is_cached", "expected"), [(False, "clear"), (True, "undecided")])
def test_compare_does_not_clear_replayed_push(tmp_path, is_cached, expected):
    def read_run(name, **fields):
        results = [make_result(test={"description": str(index)}, **fields) for index in range(200)]
        return read_runs(write_run(tmp_path, *results, name=name))

    push = read_run("push.json", response={"cached": is_cached})
    assert compare(read_run("main.json"), push).decision == expected


@pytest.mark.parametrize("key", ["vars", "assert", "provider"])
def test_read_runs_keeps_id_of_test_whose_twin_was_removed(tmp_path, key):
    values = {"vars": [{"a": 1}, {"a": 2}], "assert": [[1], [2]], "provider": ["a", "b"]}[key]
    twins = [make_result(test={"description": "twin", key: value}) for value in values]
    write_run(tmp_path, *twins, name="night-1.json")
    write_run(tmp_path, twins[1], name="night-2.json")
    assert sorted(get_outcomes(read_runs(tmp_path)).values()) == ["P", "PP"]


def test_usage_matches_totals_that_promptfoo_printed():
    usage = read_usage_table(PROMPTFOO_RUN).groupby("role")[["input_tokens", "output_tokens"]]
    assert usage.sum().to_numpy().tolist() == [[200, 50], [400, 40]]


def test_usage_gives_each_call_its_own_model():
    usage = read_usage_table(GRADERS_RUN).groupby(["role", "model"])["input_tokens"].sum()
    assert usage.to_dict() == {
        ("answer", "openai/gpt-4.1"): 100,
        ("answer", "openai/gpt-4o-mini"): 700,
        ("judge", "openai/gpt-4o"): 200,
        ("judge", "openai/gpt-5"): 200,
    }


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("a.csv", "Description,[echo] Hi,Status,Score,Named Scores,Grader Reason\n", "CSV"),
        ("a.csv", 'word,"[echo] Say\n{{word}}"\nhi,[PASS] (1.00) Say hi\n', "CSV"),
        ("a.jsonl", json.dumps(make_result(promptIdx=0)), "JSON Lines"),
        ("a.xml", "<promptfoo><evalId>1</evalId></promptfoo>", "XML"),
        ("a.xml", '<?xml version="1.0"?>\n<testsuites errors="0" name="promptfoo"/>', "XML"),
        ("a.json", {"version": 2, "results": [], "stats": {}, "table": {}}, "old JSON"),
        ("a.json", {"results": {"version": 2, "results": [{"vars": {}}], "stats": {}}}, "old JSON"),
    ],
)
def test_read_runs_names_unsupported_format(tmp_path, name, content, format_name):
    with pytest.raises(InputError, match=rf"promptfoo's {format_name} .*--output FILE\.json"):
        read_runs(write_file(tmp_path, content, name))


def test_subset_text_selects_what_promptfoo_ran():
    ids = ["greeting (short)", "judged"]
    pattern = format_subset("promptfoo", ids, read_runs(PROMPTFOO_RUN))
    assert pattern == r"^\s*(?:greeting \(short\)|judged)\s*$" + "\n"
    assert set(read_runs(FIXTURES / "promptfoo" / "subset.json").case_ids) == set(ids)
