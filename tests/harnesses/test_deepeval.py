import json

import pytest
from harness_helpers import DEEPEVAL_RUN, FIXTURES, get_outcomes, write_file

from evalplan import InputError, read_runs
from evalplan.harnesses import format_subset, get_harness, read_usage_table


def make_case(name, text="question", success=True, metric="a", **fields):
    metrics = [{"name": metric, "success": success, "score": float(success), "threshold": 0.5}]
    return {"name": name, "input": text, "success": success, "metricsData": metrics} | fields


def write_run(directory, *cases, name="results.json"):
    return write_file(directory, {"testCases": list(cases)}, name)


def test_results_reads_verdicts_and_usage():
    outcomes = get_outcomes(read_runs(DEEPEVAL_RUN))
    words = "hello", "good bye", "outage"
    assert [outcomes[f"test_echo[{word}]"] for word in words] == list("PF-")
    assert len(outcomes) == 5
    assert read_usage_table(DEEPEVAL_RUN)["input_tokens"].sum() == 600


def test_results_keeps_shared_name_when_failure_ends_test_early(tmp_path):
    write_run(tmp_path, make_case("test", "one"), make_case("test", "two"), name="night-1.json")
    write_run(tmp_path, make_case("test", "one", False), name="night-2.json")
    assert sorted(get_outcomes(read_runs(tmp_path)).values()) == ["P", "PF"]


def test_results_identifies_unnamed_case_by_input(tmp_path):
    cases = [make_case(f"test_case_{index}", text) for index, text in enumerate("ab")]
    write_run(tmp_path, *cases, name="night-1.json")
    write_run(tmp_path, make_case("test_case_0", "b", False), name="night-2.json")
    assert sorted(get_outcomes(read_runs(tmp_path)).values()) == ["P", "PF"]


def test_results_separates_one_input_with_two_expected_outputs(tmp_path):
    cases = [make_case(f"test_case_{index}", expectedOutput=str(index)) for index in range(2)]
    write_run(tmp_path, *cases, name="night-1.json")
    write_run(tmp_path, cases[1], name="night-2.json")
    assert sorted(get_outcomes(read_runs(tmp_path)).values()) == ["P", "PP"]


def test_results_ignores_flaky_and_skipped_metrics(tmp_path):
    flaky = make_case("flaky")
    flaky["metricsData"].append({"name": "b", "success": False, "flaky": True})
    path = write_run(tmp_path, flaky, make_case("skipped", metricsData=[]))
    assert get_outcomes(read_runs(path)) == {"flaky": "P", "skipped": "-"}


@pytest.mark.parametrize(
    "make_fields",
    [
        lambda result: {"classifications": [result]},
        lambda result: {"expectationsData": result},
        lambda result: {"trace": {"metricsData": [result]}},
        lambda result: {"trace": {"toolSpans": [{"name": "search", "metricsData": [result]}]}},
    ],
)
def test_results_reads_every_kind_of_metric(tmp_path, make_fields):
    cases = [
        make_case(f"case {index}", success=index > 0, metricsData=[])
        | make_fields({"name": "topic", "success": index > 0})
        for index in range(10)
    ]
    assert "".join(get_outcomes(read_runs(write_run(tmp_path, *cases))).values()) == "F" + "P" * 9


def test_results_gives_scores_and_omits_those_where_lower_is_better(tmp_path):
    relevancy = {"name": "Relevancy", "score": 0.5}
    toxicity = {"name": "Toxicity", "score": 0.125, "threshold": 0.5, "success": True}
    path = write_run(tmp_path, make_case("a", metricsData=[relevancy, toxicity]))
    assert get_outcomes(read_runs(path)) == {"a": "P"}
    assert read_runs(path, scale=(0, 1)).trials["score"].tolist() == [0.75]


def test_read_runs_refuses_shifted_parameter_ids(tmp_path):
    for name, texts in {"night-1.json": "abc", "night-2.json": "xab"}.items():
        cases = [make_case(f"test[tc{index}]", text) for index, text in enumerate(texts)]
        write_run(tmp_path, *cases, name=name)
    with pytest.raises(InputError, match="positions"):
        read_runs(tmp_path)


def test_results_reads_repeat_suffix_as_trials(tmp_path):
    repeats = [make_case(f"test[tc0-{step}-2]", success=step == 1) for step in (1, 2)]
    sums = [make_case(f"test_sum[{step}-2]", f"{step} + 2") for step in (1, 2)]
    outcomes = get_outcomes(read_runs(write_run(tmp_path, *repeats, *sums)))
    assert outcomes == {"test[tc0]": "PF", "test_sum[1-2]": "P", "test_sum[2-2]": "P"}


def test_results_joins_two_assertions_on_one_answer(tmp_path):
    path = write_run(tmp_path, make_case("test"), make_case("test", success=False, metric="b"))
    assert get_outcomes(read_runs(path)) == {"test": "F"}


@pytest.mark.parametrize("is_saved", [True, False])
@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ({}, "F"),
        ({"phase": "teardown"}, "-"),
        ({"message": "openai.RateLimitError: 429"}, "-"),
        ({"traceback": "deepeval/evaluate/execute/e2e.py:1: in measure"}, "-"),
    ],
)
def test_reconcile_results_adds_pytest_failures(tmp_path, is_saved, failure, expected):
    harness, out = get_harness("deepeval"), tmp_path / "out"
    out.mkdir()
    harness.request(["test"], read_runs(write_run(tmp_path, make_case("test"))), tmp_path, out)
    if is_saved:
        write_run(out, make_case("test #trial 1"), name="test_run_20260101_120000.json")
    record = {"name": "test #trial 1", "phase": "call", "message": "assert 0", "traceback": ""}
    write_file(tmp_path, json.dumps(record | failure), "evalplan_wave.jsonl")
    harness.reconcile_results(tmp_path, out, 1)
    assert get_outcomes(read_runs(out)) == {"test": expected}


def test_usage_does_not_take_zero_cost_for_replay(tmp_path):
    cases = [make_case(f"case {index}") for index in range(3)]
    for case in cases:
        case["metricsData"][0] |= {"evaluationModel": "gemini-2.5-flash", "evaluationCost": 0.0}
    usage = read_usage_table(write_run(tmp_path, *cases))
    assert usage["status"].tolist() == ["ok"] * 3
    assert usage["input_tokens"].isna().all()


def test_usage_leaves_local_model_unpriced(cli, tmp_path):
    case, model = make_case("a"), "deepseek-r1:1.5b (Ollama)"
    case["metricsData"][0] |= {
        "evaluationModel": model,
        "inputTokenCount": 9,
        "outputTokenCount": 1,
    }
    assert cli("cost", write_run(tmp_path, case), "--json").json["unpriced_models"] == [model]


def test_subset_text_gives_node_id_for_each_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, (FIXTURES / "deepeval" / "suite.py").read_text(), "test_suite.py")
    ids = ["test_echo[good bye]", "test_two_inputs#49e9fcfb5617", "test_two_inputs#b85d38dc71a8"]
    assert set(read_runs(FIXTURES / "deepeval" / "subset").case_ids) == set(ids)
    assert format_subset("deepeval", ids + ids[:1], read_runs(DEEPEVAL_RUN)).splitlines() == [
        *["test_suite.py::test_echo[good bye]"] * 2,
        "test_suite.py::TestShared::test_two_inputs",
    ]
