import numpy as np
import pytest
from matplotlib.figure import Figure

import evalplan as ep
from evalplan.plots import judges


@pytest.fixture(scope="module")
def result():
    return ep.calibrate(config=ep.load_config(ep.example_path()))


def test_cost_curves_reach_power_at_reported_cost(result):
    dollars, power = judges.cost_curves(result, Figure().add_subplot()).lines[0].get_data()
    expected = float(result.fitness["small"].dollars_needed)
    # The curve is the formula, and the reported size must also pass a simulation.
    assert 0.8 <= np.interp(expected, dollars, power) <= 0.82


def test_cost_of_disagreement_decreases_through_measured_judge(result):
    curve, judge = judges.cost_of_disagreement(result, Figure().add_subplot()).lines[:2]
    assert (np.diff(curve.get_ydata()) < 0).all()
    assert np.interp(judge.get_xdata(), *curve.get_data()) == pytest.approx(
        judge.get_ydata(), rel=0.1
    )


def test_changes_draws_intervals_in_points():
    labels = ep.read_labels(ep.example_path("labels.csv"))
    drift = ep.drift(labels["reference"], labels["small"], labels["small-next"])
    lines = judges.changes(drift, Figure().add_subplot()).lines
    for line, rate in zip(lines[0:4:2], (drift.sensitivity, drift.specificity), strict=True):
        assert line.get_xdata() == pytest.approx(100 * np.array(rate.change.interval))
