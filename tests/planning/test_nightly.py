from decimal import Decimal

import numpy as np
import pytest
import suites

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.planning.nightly import plan_nightly_tier
from evalplan.regression.power import McNemarPowerModel, StratifiedPowerModel
from evalplan.reporting.planning.nightly import format_open_fall
from evalplan.stats.change_points import find_change_points
from evalplan.stats.run_levels import RunMatrix


@pytest.mark.parametrize("flaky", [0.12, 0.8])
def test_plan_nightly_tier_states_drops_that_the_check_detects(flaky):
    rate = suites.draw_rates(cases=300, flaky=flaky)
    main = ep.baseline(suites.make_runs(suites.draw_runs(rate, 30)))
    tier = plan_nightly_tier(StratifiedPowerModel.from_baseline(main, Parameters()), main, None)

    def simulate_power(nights, drop):
        detected = []
        for seed in range(100):
            later = suites.draw_runs(rate * (1 - drop / rate.mean()), nights, 999 + seed)
            values = np.vstack([suites.draw_runs(rate, 30, seed), later])
            changes = find_change_points(RunMatrix(np.ones_like(values), values, values), values)
            detected.append(any(change.difference.drop > 0 for change in changes))
        return np.mean(detected)

    for each in tier.detections:
        assert simulate_power(each.nights, each.detectable_regression) >= tier.power
    assert simulate_power(1, tier.detections[0].detectable_regression / 4) < tier.power


def test_plan_nightly_tier_prices_the_nights_without_a_history():
    tier = plan_nightly_tier(McNemarPowerModel(Parameters(), 400, 0.85), None, Decimal("5.85"))
    assert [str(each.dollars) for each in tier.detections] == ["5.85", "17.55", "40.95"]
    one, three, seven = (each.detectable_regression for each in tier.detections)
    assert 0.08 > one > three > seven > 0.01


def test_format_open_fall_names_the_first_run_only_while_main_is_down():
    values = suites.draw_runs(suites.draw_rates(), 30)
    assert format_open_fall(ep.baseline(suites.make_runs(values))) is None
    values[26:, :72] = 0
    assert "night-026" in format_open_fall(ep.baseline(suites.make_runs(values)))
