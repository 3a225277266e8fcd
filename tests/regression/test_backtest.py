import joblib
import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.regression.injection import SHAPES, inject_change

pytestmark = pytest.mark.slow

RATE = suites.draw_rates()


def test_backtest_replays_change_points_on_any_number_of_workers():
    lower = suites.apply_push(RATE, "random", 0.1, np.random.default_rng(0))
    history = suites.make_runs(
        np.vstack([suites.draw_runs(RATE, 6), suites.draw_runs(lower, 3, 1)])
    )
    parallel = ep.backtest(history, pushes=40, nights=1, seed="s", progress=False)
    with joblib.parallel_config(backend="sequential"):
        alone = ep.backtest(history, pushes=40, nights=1, seed="s", progress=False)
    pd.testing.assert_frame_equal(parallel.pushes, alone.pushes)
    change = parallel.pushes.query("push == 'real change at night-006'").set_index("method")
    assert change.loc["sequential gate", "drop"] == pytest.approx(0.1, abs=0.03)
    assert change.loc["sequential gate", "fired"] > 0.7
    assert "Real change at night-006" in " ".join(str(parallel).split())


def test_backtest_refuses_a_single_run():
    with pytest.raises(ValueError, match="two or more"):
        ep.backtest(suites.make_runs(suites.draw_runs(RATE, 1)))


@pytest.mark.parametrize("repeat", [0, 1])
def test_inject_change_has_the_stated_size(repeat):
    main, rng = ep.baseline(suites.make_runs(suites.draw_runs(RATE, 30))), np.random.default_rng(0)
    runs, push, case = suites.draw_runs(RATE, 40, 1), np.arange(20)[:, None], np.arange(400)
    for name, shape in SHAPES.items():
        pushes = (inject_change(run, main, shape, Parameters(), 20, rng) for run in runs)
        mean = np.mean([each.draw_scores(push, case, repeat).mean() for each in pushes])
        assert RATE.mean() - mean == pytest.approx(0.08 * shape.drop, abs=0.005), name


def test_backtest_measures_the_power_that_the_plan_states():
    history = suites.make_runs(suites.draw_runs(suites.draw_rates(3, cases=70, flaky=0.3), 24))
    with joblib.parallel_config(backend="sequential"):
        result = ep.backtest(history, pushes=300, nights=5, progress=False)
    methods = result.methods.set_index("method")
    assert result.held_out == tuple(f"night-{night:03}" for night in range(23, 18, -1))
    for method, option in zip(
        ["weighted subset", "sequential gate"], ep.plan(runs=history).options, strict=True
    ):
        assert methods.loc[method, "trial_count"] == pytest.approx(option.trial_count, rel=0.25)
        assert methods.loc[method, "predicted_power"] == pytest.approx(option.power, abs=0.02)
        assert methods.loc[method, "catches"] == pytest.approx(option.power, abs=0.1)
    assert methods.loc["weighted subset", "trial_count"] > 70
    assert methods.loc["fixed McNemar", "catches"] < 0.6


def test_backtest_replays_scores_with_their_dollars():
    scores = suites.draw_scores(np.full((8, 60), 0.8), np.random.default_rng(0))
    table = suites.make_table(scores, column="score").assign(dollars=0.5)
    result = ep.backtest(ep.read_runs(table, scale=(1, 5)), pushes=30, nights=1, progress=False)
    methods = result.methods.set_index("method")
    assert methods.loc["sequential gate", "catches"] > 0.5 and "paired t-test" in methods.index
    assert methods["dollars"].astype(float).tolist() == pytest.approx(
        methods["trial_count"] / 2, rel=1e-4
    )
