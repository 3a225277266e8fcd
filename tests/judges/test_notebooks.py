"""The judge notebooks, run in this process on simulated data unlike the example."""

import ast

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest

import evalplan as ep
from evalplan.bundle import ROOT
from evalplan.reporting.judges.notebooks import MISSING_PRICES, MISSING_TIER

pytestmark = pytest.mark.slow

PRICES = {
    "RATES": {"big": {"input": 3, "output": 15}, "tiny": {"input": 0.2, "output": 1}},
    "JUDGE_TOKENS": {"prompt": 1000, "output": 100},
}


def run_notebook(name, **parameters):
    """Return the notebook's variables, its text and its figures, with `parameters` replaced."""
    variables, outputs = {}, []
    plt.close("all")
    for cell in nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4).cells:
        if cell.cell_type != "code":
            continue
        module = ast.parse(cell.source)
        last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
        exec(compile(module, name, "exec"), variables)
        if last:
            outputs.append(repr(eval(ast.unparse(last), variables)))
        if "parameters" in cell.metadata.get("tags", ()):
            assert set(parameters) <= set(variables)
            variables |= parameters
    axes = [ax for number in plt.get_fignums() for ax in plt.figure(number).axes]
    plt.close("all")
    assert all(ax.has_data() for ax in axes)
    return variables, outputs, axes


@pytest.fixture
def scores(tmp_path, monkeypatch):
    """Write scores.csv, with two systems and other column names, and a suite of 30 cases."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    human = rng.integers(1, 6, 300)
    noise = rng.normal(0, [[0.3], [0.6], [0.6], [0.3], [0.3]], (5, 300))
    names = "big", "tiny", "tiny-2", "annotator1", "annotator2"
    columns = dict(zip(names, (human + noise).round().clip(1, 5), strict=True))
    labels = pd.DataFrame({"key": range(300), "system": ["a", "b"] * 150, "human": human} | columns)
    labels.to_csv("scores.csv", index=False)
    runs = pd.MultiIndex.from_product(
        [["a", "b"], range(4), range(30)], names=["system", "run_id", "test"]
    )
    runs = runs.to_frame().assign(score=rng.choice([2, 4, 5], 240, p=[0.1, 0.3, 0.6]))
    runs.to_csv("runs.csv", index=False)
    return {"LABELS": "scores.csv", "COLUMNS": {"item_id": "key"}}


def test_cheap_judge_without_prices_draws_no_blank_figure(scores):
    variables, outputs, axes = run_notebook(
        "cheap_judge", **scores, JUDGE="big", CHEAP_JUDGE="tiny", THRESHOLD=4
    )
    assert (len(axes), outputs.count(MISSING_PRICES)) == (2, 2)
    assert "$" not in "".join(outputs)  # The example's prices do not apply.
    assert variables["result"].threshold_advice and variables["result"].rater_agreement


def test_cheap_judge_on_scores_of_one_system_and_small_suite(scores):
    suite = {"RUNS": "runs.csv", "RUNS_WHERE": {"system": "a"}, "RUNS_COLUMNS": {"case_id": "test"}}
    judges = {"JUDGE": "big", "CHEAP_JUDGE": "tiny", "WHERE": {"system": "a"}}
    variables, outputs, axes = run_notebook(
        "cheap_judge", **scores, **suite, **judges, **PRICES, SCALE=(1, 5)
    )
    result = variables["result"]
    assert (result.setting.cases, result.agreements["tiny"].items, len(axes)) == (30, 150, 3)
    assert result.options[0].dollars_per_push > 0
    assert outputs[-1].startswith(result.comparison.summary().answer)


def test_cheap_judge_without_scale_or_judge_says_what_is_missing(scores):
    _, outputs, axes = run_notebook("cheap_judge", **scores, CONFIG=None)
    assert (len(axes), outputs.count(MISSING_TIER)) == (1, 4)


def test_cheap_judge_error_names_python_argument(scores):
    with pytest.raises(ep.InputError, match=r'`columns=\{"item_id"'):
        run_notebook("cheap_judge", LABELS="scores.csv")


@pytest.mark.parametrize(
    ("parameters", "figure_count"),
    [
        ({"SCALE": (1, 5)}, 3),
        ({"THRESHOLD": 4, "WHERE": {"system": "b"}} | PRICES, 4),
        ({"SCALE": (1, 5), "REFERENCE": "tiny"}, 2),
    ],
)
def test_recalibrate_runs_on_scores(scores, parameters, figure_count):
    variables, outputs, axes = run_notebook(
        "recalibrate", **scores, **parameters, OLD="tiny", NEW="tiny-2"
    )
    assert len(axes) == figure_count
    assert outputs[-1].startswith(variables["result"].recommendation)
