from itertools import combinations

import numpy as np
import pytest
import suites

from evalplan.stats.change_evidence import BinaryMatrix, CaseFactors, binarize_scores
from evalplan.stats.change_points import estimate_difference, find_change_points
from evalplan.stats.outliers import find_outliers
from evalplan.stats.run_levels import RunMatrix

RATE = suites.draw_rates(cases=300)
STABLE = np.flatnonzero(RATE == 1)


def make_matrix(values):
    return RunMatrix(np.ones_like(values), values, values**2)


def find_changes(values):
    return find_change_points(make_matrix(values), values.astype(np.float32))


@pytest.mark.parametrize("total", [1, 3, 6])
def test_case_factors_average_one_over_all_orders(total):
    orders = [np.isin(np.arange(8), each) for each in combinations(range(8), total)]
    successes = np.array(orders).T
    factors = CaseFactors(BinaryMatrix(np.ones_like(successes), successes))
    log_factors = factors.compute(np.array([5, 2, 7]), np.array([8, 4, 8]))
    assert np.exp(log_factors).mean(axis=1) == pytest.approx(1, rel=1e-5)


def test_binarize_scores_splits_at_the_gap_and_ignores_small_variation():
    gapped = [0.9, 0.8, 0.85, np.nan, 0.95, 0.2, 0.25]
    constant = [0.9, 0.91, 0.9, 0.92, 0.89, 0.88, 0.88]
    binary = binarize_scores(np.array([gapped, constant], np.float32).T)
    assert binary.successes.T.tolist() == [[1, 1, 1, 0, 1, 0, 0], [1] * 7]
    assert binary.counts.sum(axis=0).tolist() == [6, 7]


@pytest.mark.parametrize("run_deviation", [0, 0.04])
def test_find_change_points_finds_none_in_unchanged_histories(run_deviation):
    rate, found = RATE.clip(0.1, 0.9), []
    for seed in range(100):
        shift = np.random.default_rng(seed).normal(0, run_deviation, (40, 1))
        values = np.random.default_rng([seed, 1]).random((40, 300)) < rate + shift
        found.append(bool(find_changes(values.astype(float))))
    assert np.mean(found) <= 0.05


def test_find_change_points_dates_and_names_four_broken_cases_within_four_runs():
    hits = []
    for seed in range(100):
        values = suites.draw_runs(RATE.clip(0.01, 0.99), 40, seed)
        broken = np.sort(np.random.default_rng(seed).choice(STABLE, 4, replace=False))
        values[36:, broken] = 0
        found = [(c.split, c.cases.tolist(), c.is_local) for c in find_changes(values)]
        hits.append(found == [(36, broken.tolist(), True)])
    assert np.mean(hits) >= 0.9


def test_find_change_points_finds_a_break_that_was_reverted():
    values = suites.draw_runs(RATE, 200)
    values[101:107, STABLE[:4]] = 0
    changes = find_changes(values)
    assert [change.split for change in changes] == [101, 107]
    assert [change.difference.drop for change in changes] == pytest.approx([4 / 300, -4 / 300])


def test_find_change_points_separates_breaks_in_successive_runs():
    values = suites.draw_runs(RATE, 40)
    values[34:, STABLE[:4]] = values[36:, STABLE[4:8]] = 0
    found = [(change.split, change.cases.tolist()) for change in find_changes(values)]
    assert found == [(34, STABLE[:4].tolist()), (36, STABLE[4:8].tolist())]


@pytest.mark.parametrize("after_count", [1, 10])
def test_estimate_difference_interval_covers_the_drop(after_count):
    covered, lower = [], RATE * 0.93
    for seed in range(400):
        before, after = (
            suites.draw_runs(RATE, 20, seed),
            suites.draw_runs(lower, after_count, 999 + seed),
        )
        low, high = estimate_difference(make_matrix(before), make_matrix(after)).interval
        covered.append(low <= (RATE - lower).mean() <= high)
    assert 0.92 <= np.mean(covered) <= 0.995


def test_find_outliers_leaves_long_and_unfinished_collapses_to_the_change_points():
    values = suites.draw_runs(RATE, 50)
    values[5:10] = values[20:28] = values[48:] = 0
    assert np.flatnonzero(find_outliers(make_matrix(values))).tolist() == [5, 6, 7, 8, 9]
