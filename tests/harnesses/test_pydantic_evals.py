from dataclasses import dataclass

import pytest
from harness_helpers import get_outcomes
from pydantic_evals import Case, Dataset, increment_eval_metric
from pydantic_evals.evaluators import EqualsExpected, Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

from evalplan import InputError, read_runs
from evalplan.harnesses import read_usage_table
from evalplan.harnesses.pydantic_evals import save_report, select_cases


@dataclass
class Rubric(Evaluator):
    model: str | None = None
    lowest: int = 1

    def evaluate(self, ctx):
        if ctx.inputs == "unreadable":
            raise ValueError("no verdict")
        return len(ctx.output) if ctx.output.isupper() else self.lowest


def answer(text):
    if text == "outage":
        raise ConnectionError
    for name, value in {"input_tokens": 20, "output_tokens": 5, "cost": 0.25}.items():
        increment_eval_metric(name, value)
    return text.upper()


def evaluate(cases, *evaluators, **options):
    dataset = Dataset(name="qa", cases=cases, evaluators=evaluators)
    return select_cases(dataset).evaluate_sync(answer, progress=False, **options)


def test_results_reads_assertions_errors_and_repeats(tmp_path):
    expected = {"a": "A", "b": "wrong", "outage": "", "unreadable": "UNREADABLE"}
    cases = [Case(name=key, inputs=key, expected_output=value) for key, value in expected.items()]
    report = evaluate(cases, EqualsExpected(), Rubric(), repeat=2)
    (tmp_path / "report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    outcomes = get_outcomes(read_runs(tmp_path))
    assert outcomes == {"a": "PP", "b": "FF", "outage": "--", "unreadable": "--"}


def test_results_gives_score_dollars_and_metadata(tmp_path):
    cases = [Case(name="a", inputs="four", metadata={"category": "words"})]
    path = save_report(evaluate(cases, Rubric(), metadata={"model": "big"}), tmp_path / "results")
    with pytest.raises(InputError, match="threshold"):
        read_runs(path)
    runs = read_runs(path, scale=(1, 5))
    assert runs.trials[["score", "dollars"]].to_numpy().tolist() == [[0.75, 0.25]]
    assert runs.table[["category", "system"]].to_numpy().tolist() == [["words", "big"]]
    assert runs.table["timestamp"].notna().all()


def test_usage_lists_judge_call_with_unknown_tokens(tmp_path):
    report = evaluate([Case(inputs="a")], Rubric(model="openai:gpt-5", lowest=0))
    usage = read_usage_table(save_report(report, tmp_path)).set_index("role")
    assert usage.loc["answer", "input_tokens"] == 20
    assert usage.loc["judge", "model"] == "openai/gpt-5"
    assert usage["input_tokens"].isna().tolist() == [False, True]


def test_read_runs_refuses_shifted_unnamed_cases(tmp_path):
    for texts in ("ab", "xab"):
        cases = [Case(inputs=text, expected_output="A") for text in texts]
        save_report(evaluate(cases, EqualsExpected()), tmp_path)
    with pytest.raises(InputError, match="positions"):
        read_runs(tmp_path)


def test_select_cases_keeps_positional_names_and_repeats(tmp_path, monkeypatch):
    (tmp_path / "cases.txt").write_text("Case 3\nCase 2\nCase 3\n")
    monkeypatch.setenv("EVALPLAN_CASES", str(tmp_path / "cases.txt"))
    report = evaluate([Case(inputs=text, expected_output="C") for text in "abc"], EqualsExpected())
    runs = read_runs(save_report(report, tmp_path))
    assert get_outcomes(runs) == {"Case 2": "F", "Case 3": "PP"}
    with pytest.raises(InputError, match="none of the requested"):
        evaluate([Case(inputs="a")])
