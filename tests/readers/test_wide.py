import json
import math
import re

import pandas as pd
import pytest

from evalplan import InputError, load_config, read_runs
from evalplan.bundle import ROOT
from evalplan.readers.runs import read_suite


def make_table(names):
    return pd.DataFrame({"case_id": ["a", "b"], **{name: [1, 0] for name in names}})


def get_criteria(runs):
    return list(runs.table["criterion"].cat.categories)


@pytest.mark.parametrize(
    "names",
    [
        ["n1", "n2"], ["v1.2", "v1.10"], ["Run A", "Run B"], ["Mon", "Tuesday"],
        ["a1b2c3d", "0f9e8d7"], ["2026-11-13", "2026-11-14"], ["30 Oct", "2 Nov"],
    ],
)  # fmt: skip
def test_read_runs_melts_run_columns(names):
    runs = read_runs(make_table(names).assign(note=["hard", ""], difficulty=[3, 1], Total=[2, 0]))
    assert list(runs.run_ids) == names
    assert runs.score_sums.tolist() == [[1, 0], [1, 0]]


def test_read_runs_orders_run_columns_by_date():
    runs = read_runs(make_table(["2026-11-14", "2026-11-13"]))
    assert list(runs.run_ids) == ["2026-11-13", "2026-11-14"]


@pytest.mark.parametrize(
    "names",
    [
        ["gpt-4o", "claude-3.5", "llama3"], ["gpt-4", "gpt-5"], ["llama2", "llama3"],
        ["prompt_v1", "prompt_v2"], ["gpt-4o-2024-05-13", "gpt-4o-2024-08-06"],
    ],
)  # fmt: skip
def test_read_runs_melts_system_columns(names):
    with pytest.raises(InputError, match=f"{len(names)} systems"):
        read_runs(make_table(names))
    assert read_runs(make_table(names), {"system": names[1]}).score_sums.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "names", [["grounded", "polite"], ["rouge1", "rouge2"], ["hit@1", "hit@5"]]
)
def test_read_runs_melts_metric_columns(names):
    runs = read_runs(make_table(names).assign(latency_ms=[900, 1], totalTokens=[5, 6], seconds=2))
    assert (len(runs.run_ids), get_criteria(runs)) == (1, names)
    assert runs.trials[["score", "seconds"]].to_numpy().tolist() == [[1, 2], [0, 2]]


@pytest.mark.parametrize(
    "names",
    [
        ["baseline", "candidate"],
        ["alpha-7", "zeta2"],
        ["correctness", "is_hard"],
        ["n1", "n2", "ok"],
    ],
)
def test_read_runs_rejects_unclear_columns(names):
    with pytest.raises(InputError, match="metrics, runs or systems"):
        read_runs(make_table(names))


@pytest.mark.parametrize(("key", "column"), [("score", "criterion"), ("run_id", "run_id")])
def test_read_runs_melts_listed_columns(key, column):
    runs = read_runs(make_table(["alpha", "beta", "gamma"]), columns={key: "alpha, Beta"})
    assert list(runs.table[column].cat.categories) == ["alpha", "beta"]


def test_read_runs_keeps_empty_metric_column():
    runs = read_runs(make_table(["correctness"]).assign(faithfulness=math.nan))
    assert runs.trials["score"].tolist() == pytest.approx([math.nan, 0], nan_ok=True)


def test_read_runs_rejects_error_messages_in_metric_column():
    frame = pd.DataFrame({"case_id": [*"abc"], "tone": 1, "fluency": [1, "HTTP 500", "HTTP 500"]})
    with pytest.raises(InputError, match="row 2: fluency"):
        read_runs(frame)


def test_read_runs_melts_metric_columns_of_several_runs():
    frame = pd.concat(make_table(["tone", "fluency"]).assign(run_id=name) for name in "ab")
    assert read_runs(frame).score_sums.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("values", [[0.1, 0.9], [False, True], ["no", "yes"]])
def test_read_runs_requires_direction_of_lower_is_better_metric(values):
    frame = pd.DataFrame({"case_id": ["a", "b"], "faithfulness": 0.9, "toxicity": values})
    with pytest.raises(InputError, match=r"direction.*criteria\.toxicity"):
        read_runs(frame, threshold=0.5)
    runs = read_runs(frame, threshold=0.5, criteria={"toxicity": {"direction": "lower"}})
    assert runs.trials["score"].tolist() == [1, 0]


# Each export is simulated, with the columns that the tool's source code writes. Of three cases,
# the first passes both metrics, the second fails one, and the third lacks one.
FIRST, SECOND = [0.9, 0.2, None], [1.0, 1.0, 1.0]
QUESTIONS = ["1 + 1?", "2 + 2?", "3 + 3?"]
EXPORTS = {
    "ragas": (
        {
            "user_input": QUESTIONS, "retrieved_contexts": [["text"]] * 3, "response": [2, 5, 6],
            "reference": [2, 4, 6], "first_precision": FIRST,
            "factual_correctness(mode=f1)": SECOND,
        },
        {"case_id": "user_input"},
    ),
    "langsmith": (
        {
            "inputs.question": QUESTIONS, "outputs.answer": [2, 5, 6], "error": None,
            "reference.answer": [2, 4, 6], "feedback.first": FIRST, "feedback.second": True,
            "feedback.topic": "arithmetic", "execution_time": 1.5, "example_id": [*"abc"],
            "id": [*"xyz"],
        },
        None,
    ),
    "langfuse": (
        {
            "id": [*"xyz"], "timestamp": "2026-11-13T02:00:00.000Z", "name": "experiment-item-run",
            "input": QUESTIONS, "output": [2, 5, 6], "bookmarked": False, "latency": 1.5,
            "first": [[0.9], [0.2], None], "second": [[1]] * 3,
        },
        {"case_id": "input", "score": "first,second"},
    ),
    "braintrust": (
        {
            "input": QUESTIONS, "output": [2, 5, 6], "expected": [2, 4, 6], "error": None,
            "scores": [{"first": a, "second": b} for a, b in zip(FIRST, SECOND, strict=True)],
        },
        {"case_id": "input"},
    ),
    "mlflow": (
        {
            "trace_id": [*"xyz"], "first/value": ["yes", "no", "unknown"],
            "first/rationale": "Why.",
            "second/value": SECOND, "expected_response/value": [2, 4, 0], "state": "OK",
            "request_time": 1794700000000, "execution_duration": 1500,
            "request": [{"question": text} for text in QUESTIONS], "response": [2, 5, 6],
        },
        {"case_id": "request"},
    ),
}  # fmt: skip


@pytest.mark.parametrize("suffix", [None, ".csv", ".json"])
@pytest.mark.parametrize("tool", EXPORTS)
def test_read_runs_accepts_tool_export(tmp_path, tool, suffix):
    data, columns = EXPORTS[tool]
    frame = pd.DataFrame(data)
    source = tmp_path / f"export{suffix}" if suffix else frame
    if suffix == ".csv":
        frame.to_csv(source)
    elif suffix == ".json":
        frame.to_json(source, orient="records")
    runs = read_runs(source, threshold=0.7, columns=columns)
    assert len(get_criteria(runs)) == 2
    assert runs.trials["score"].tolist() == pytest.approx([1, 0, math.nan], nan_ok=True)
    again = read_runs(runs.to_frame(), threshold=0.7, columns=columns)
    pd.testing.assert_frame_equal(again.trials, runs.trials)


@pytest.mark.parametrize("tool", EXPORTS)
def test_init_accepts_documented_recipe(cli, tool):
    page = (ROOT / "docs/files.md").read_text(encoding="utf-8")
    path, options = re.search(rf"(?m)^evalplan init ({tool}\.\w+) (.*)$", page).groups()
    data, _ = EXPORTS[tool]
    names = {"first": "faithfulness", "second": "tone"}
    frame = pd.DataFrame(data).rename(columns=names)
    if path.endswith(".csv"):
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records")
    assert cli("init", path, *options.split()).status == 0
    scores = read_suite(load_config()).trials["score"]
    assert scores.tolist() == pytest.approx([1, 0, math.nan], nan_ok=True)


def test_read_runs_counts_langsmith_repetitions_as_trials():
    frame = pd.DataFrame(EXPORTS["langsmith"][0]).assign(example_id="a")
    runs = read_runs(frame, threshold=0.7)
    assert (runs.trial_counts.tolist(), runs.trials["seconds"].tolist()) == ([[2]], [1.5] * 3)


def test_read_runs_rejects_several_langfuse_scores_in_one_cell():
    frame = pd.DataFrame({"case_id": ["a"], "first": json.dumps([0.9, 0.1]), "second": "[1]"})
    with pytest.raises(InputError, match="row 1: first"):
        read_runs(frame, threshold=0.7, columns={"score": "first,second"})
