"""Runs the code cells of the spend notebook in process, on simulated data unlike the example."""

import json
from decimal import Decimal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from evalplan.bundle import ROOT

pytestmark = pytest.mark.slow

RATES = {"in-house": {"input": 2, "output": 10}}
RUN_COUNT, CASE_COUNT = 6, 12


@pytest.fixture
def run_notebook(capsys, tmp_path, monkeypatch):
    """Return a function that runs the notebook, and returns its variables, text and figures."""
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "notebooks" / "spend.ipynb").read_text(encoding="utf-8"))["cells"]
    first, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")

    def run(**parameters):
        namespace = {}
        exec(first, namespace)
        assert parameters.keys() <= namespace.keys()
        namespace |= parameters
        for source in others:
            exec(source, namespace)
        results = [namespace[name] for name in ("spent", "plan", "forecast")]
        text = capsys.readouterr().out + "".join(repr(each) for each in results if each)
        return namespace, text, len(plt.get_fignums())

    plt.close("all")
    yield run
    plt.close("all")


def make_trials(prefix="run"):
    runs, cases = np.divmod(np.arange(RUN_COUNT * CASE_COUNT), CASE_COUNT)
    return pd.DataFrame({
        "run_id": [f"{prefix}-{run}" for run in runs],
        "case_id": [f"case-{case}" for case in cases],
        "timestamp": pd.Timestamp("2026-03-01") + pd.to_timedelta(runs, unit="D"),
    })  # fmt: skip


def write_usage(**columns):
    calls = {"role": "answer", "model": "in-house", "input_tokens": 1000, "output_tokens": 100}
    make_trials().assign(**calls | columns).to_csv("usage.csv", index=False)
    return "usage.csv"


def write_runs(prefix="run"):
    trials = make_trials(prefix).assign(score=lambda frame: 2 + frame.index % 4)
    pd.concat(trials.assign(system=name) for name in "ab").to_csv("runs.csv", index=False)
    return "runs.csv"


RUNS_ARGUMENTS = {"where": {"system": "a"}, "scale": (1, 5)}


def test_spend_notebook_needs_only_usage(run_notebook):
    namespace, text, figure_count = run_notebook(USAGE=write_usage(), RATES=RATES)
    assert (namespace["spent"].total, namespace["plan"]) == (Decimal("0.216"), None)
    assert "`RUNS`" in text and "simulated" not in text
    assert figure_count == 1


def test_spend_notebook_names_the_run_ids_that_the_results_lack(run_notebook):
    namespace, text, figure_count = run_notebook(
        USAGE=write_usage(), RATES=RATES, RUNS=write_runs("other"), RUNS_ARGUMENTS=RUNS_ARGUMENTS
    )
    assert (namespace["plan"], figure_count) == (None, 1)
    assert "the usage: run-0" in text


def test_spend_notebook_asks_for_the_price_of_an_unpriced_model(run_notebook):
    namespace, text, figure_count = run_notebook(
        USAGE=write_usage(role="judge"), RUNS=write_runs(), RUNS_ARGUMENTS=RUNS_ARGUMENTS
    )
    assert (namespace["spent"].unpriced_models, namespace["forecast"]) == (("in-house",), None)
    assert "`RATES = " in text
    assert figure_count == 1


def test_spend_notebook_names_the_argument_that_selects_a_system(run_notebook):
    _, text, _ = run_notebook(
        USAGE=write_usage(), RUNS=write_runs(), RUNS_ARGUMENTS={"scale": (1, 5)}
    )
    assert "`where=" in text and "--where" not in text


def test_spend_notebook_reports_no_judge_calls_without_a_judge(run_notebook):
    namespace, text, figure_count = run_notebook(
        USAGE=write_usage(), RATES=RATES, RUNS=write_runs(), RUNS_ARGUMENTS=RUNS_ARGUMENTS
    )
    assert namespace["plan"].suite.cases == CASE_COUNT
    assert namespace["spent"].pass_rate == pytest.approx(0.625)
    assert "judge call" not in text.lower()
    assert figure_count == 2


def test_spend_notebook_totals_pushes_and_other_runs(run_notebook):
    # Only the first call of each of the first two runs names its pull request.
    pull_requests = pd.Series({0: "7", CASE_COUNT: "8"})
    write_usage(pull_request=pull_requests)
    pd.read_csv("usage.csv").rename(columns={"model": "engine"}).to_csv("usage.csv", index=False)
    namespace, text, _ = run_notebook(
        USAGE="usage.csv", RATES=RATES, USAGE_ARGUMENTS={"columns": {"model": "engine"}}
    )
    data = namespace["spent"].to_dict()
    assert (data["push_cost"], data["other_run_cost"]) == ("0.072", "0.144")
    assert "$0.072" in text
