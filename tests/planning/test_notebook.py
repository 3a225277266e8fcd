"""notebooks/push_subset.ipynb on data unlike the example, and its sliders and figures."""

import json
import tomllib
from decimal import Decimal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.bundle import ROOT
from evalplan.plots.costs import ladder
from evalplan.plots.sliders import explore
from evalplan.reporting.planning import captions

pytestmark = pytest.mark.slow

NOTEBOOK = json.loads((ROOT / "notebooks" / "push_subset.ipynb").read_text(encoding="utf-8"))
CELLS = ["".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"]
VERDICTS = suites.make_table(suites.draw_runs(suites.draw_rates(cases=100), 6))


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Run the cells in this process, which is faster than a kernel, and return their variables."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evalplan.toml").write_text("[harness]\nmax_waves = 1\n")

    def run(table, **inputs):
        table.to_csv("runs.csv", index=False)
        variables = {}
        exec(CELLS[0], variables)
        assert set(inputs) <= set(variables)
        variables |= {"RUNS": "runs.csv"} | inputs
        for cell in CELLS[1:]:
            exec(cell, variables)
        assert variables["plan"]._repr_html_()
        return variables

    yield run
    plt.close("all")


def test_notebook_selects_system_and_shows_no_example_prices(run_notebook):
    table = pd.concat([VERDICTS.assign(system=name) for name in "ab"])
    with pytest.raises(ep.InputError, match="`where=") as error:
        run_notebook(table)
    assert "--where" not in str(error.value)
    variables = run_notebook(table, WHERE={"system": "a"})
    plan = variables["plan"]
    assert (plan.suite.cases, plan.forecast) == (100, None)
    assert "$" not in repr(plan) + variables["sliders"].recommendation.value
    assert len(plt.get_fignums()) == 2
    assert "would fill" in captions.describe_wall_clock(plan)
    assert "would fill" in captions.describe_ladder(plan)


def test_notebook_uses_scale_columns_and_recorded_prices(run_notebook):
    scores = suites.draw_scores(np.full((5, 60), 0.8), np.random.default_rng(0))
    table = suites.make_table(scores, column="score").assign(dollars=0.01, seconds=1)
    table = table.rename(columns={"case_id": "question"})
    variables = run_notebook(table, SCALE=(1, 5), COLUMNS={"case_id": "question"}, REGRESSION=0.1)
    plan, sliders = variables["plan"], variables["sliders"]
    option = plan.options[0]
    assert option.dollars_per_push == Decimal("0.01") * int(option.trial_count)
    assert sliders.children[0].value == pytest.approx(0.4)
    assert "dashed" not in captions.describe_power_curves(plan)


def test_notebook_describes_small_suite_as_smoke_test(run_notebook):
    plan = run_notebook(VERDICTS.head(6))["plan"]
    assert plan.recommendation.tier == "smoke test"
    assert "never reaches" in captions.describe_power_curves(plan)
    assert "sequential" not in captions.describe_cost_curve(plan)


def test_explore_recommendation_follows_sliders():
    config = ep.load_config(ep.example_path())
    config = config.replace(harness={"max_waves": 1}, judge=config.judge.replace(cheap_model=""))
    sliders = explore(ep.plan(config))
    drop, wait, budget, _, figure = sliders.children
    first_figure, first_size = figure.value, sliders.plan.recommendation.trial_count
    drop.value = 4
    advice = sliders.plan.advice()
    assert sliders.plan.recommendation.trial_count > 2 * first_size
    assert figure.value != first_figure
    assert "4 points" in sliders.recommendation.value
    assert advice.configuration in sliders.recommendation._repr_mimebundle_()["text/plain"]
    settings = ep.Config(**tomllib.loads(advice.configuration))
    assert settings.goal == sliders.plan.config.goal
    assert settings.levers.push_cases == sliders.plan.recommendation.trial_count
    wait.value = 3
    assert (sliders.plan.limit, sliders.plan.goal.regression) == ("wait", 0.04)
    budget.value = 1
    assert (sliders.plan.limit, sliders.plan.recommendation.trial_count) == ("budget", 0)


def test_ladder_title_claims_no_saving_if_bill_rises():
    system = {"model": "system", "input_tokens": 1000}
    config = ep.Config(system=system, rates={"system": {"input": 1, "output": 1}})
    forecast = ep.forecast(config, cases=50)
    assert forecast.ladder[-1].dollars_per_week > forecast.ladder[0].dollars_per_week
    assert ladder(forecast).get_title("left").startswith("No lever lowers")
    plt.close("all")
