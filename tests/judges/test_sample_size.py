from decimal import Decimal

import numpy as np
import pytest

import evalplan as ep
from evalplan.stats.confusion import ConfusionPosterior
from evalplan.stats.kappa import compute_kappa
from evalplan.stats.kappa_sample_size import build_expected_proportions


def simulate_intervals(n, kappa, sample_count):
    proportions = build_expected_proportions(kappa, 0.85).ravel()
    samples = np.random.default_rng(0).multinomial(n, proportions, sample_count)
    posteriors = (ConfusionPosterior.from_counts(counts.reshape(2, 2)) for counts in samples)
    return np.array([posterior.estimate(compute_kappa).interval for posterior in posteriors])


def test_labels_needed_exceeds_floor_with_planned_power():
    lows, _ = simulate_intervals(ep.labels_needed(0.8, floor=0.6).labels, 0.8, 1500).T
    assert np.mean(lows > 0.6) == pytest.approx(0.8, abs=0.03)


def test_labels_needed_gives_planned_width():
    intervals = simulate_intervals(ep.labels_needed(0.71, width=0.3).labels, 0.71, 300)
    assert np.ptp(intervals, axis=1).mean() == pytest.approx(0.3, abs=0.01)


def test_labels_needed_meets_both_goals():
    sizes = [ep.labels_needed(0.8, **goal).labels for goal in ({"floor": 0.6}, {"width": 0.15})]
    assert ep.labels_needed(0.8, floor=0.6, width=0.15).labels == pytest.approx(max(sizes), abs=3)


def test_labels_needed_prices_labels_exactly():
    result = ep.labels_needed(0.71, width=0.3, dollars_per_label=0.1)
    assert result.dollars == Decimal("0.1") * result.labels


def test_labels_needed_reports_published_size():
    assert ep.labels_needed(0.6, floor=0.4, pass_rate=0.3).by_formula["Donner"] == 191


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "`floor`.*`width`"),
        ({"floor": 0.7}, "less than `kappa`"),
        ({"width": 1e-4}, "more than 1,000,000"),
        ({"width": 0.2, "dollars_per_label": -1}, "`dollars_per_label`"),
    ],
)
def test_labels_needed_rejects_invalid_goal(arguments, message):
    with pytest.raises(ep.InputError, match=message):
        ep.labels_needed(0.7, **arguments)
