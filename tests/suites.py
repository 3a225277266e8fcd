"""Simulated suites and pushes, whose true means are known."""

import numpy as np
import pandas as pd
from scipy import stats

import evalplan as ep

# With fewer pushes, the check below would accept more than 6.3% for 5%, or 22.4% for 20%.
MIN_PUSH_COUNT = 1600


def draw_rates(seed=0, cases=400, flaky=0.12, failing=0.08):
    rng = np.random.default_rng([seed, 1])  # Independent of the streams of runs and pushes.
    kind = rng.choice(3, cases, p=[1 - flaky - failing, flaky, failing])
    return np.choose(kind, [np.ones(cases), rng.uniform(0.15, 0.95, cases), np.zeros(cases)])


def draw_runs(rate, count, seed=0):
    """Return runs × cases of verdicts."""
    return (np.random.default_rng([seed, 2]).random((count, len(rate))) < rate).astype(float)


def draw_scores(mean, rng):
    """Return scores from 1 to 5 with these means on 0–1."""
    return 1 + rng.binomial(8, mean) / 2


def make_table(values, categories=5, column="passed"):
    """Return a runs table. A value of -1 leaves the row out."""
    values = np.atleast_2d(values)
    run, case = np.indices(values.shape).reshape(2, -1)
    frame = pd.DataFrame({
        "run_id": [f"night-{n:03}" for n in run],
        "timestamp": pd.Timestamp("2026-01-01", tz="UTC") + pd.to_timedelta(run, "D"),
        "case_id": [f"c{c:05}" for c in case],
        "category": [f"k{c}" for c in case * categories // values.shape[1]],
        column: values.ravel(),
    })  # fmt: skip
    return frame[frame[column] != -1]


def make_runs(values, categories=5, scale=None):
    table = make_table(values, categories, "score" if scale else "passed")
    return ep.read_runs(table, scale=scale)


def allocate_change(capacity, amount, order):
    """Return the part of each case's capacity, used in order, that moves the mean by `amount`."""
    used = np.zeros(len(capacity))
    used[order] = np.diff(np.minimum(capacity[order].cumsum(), amount * len(capacity)), prepend=0)
    return used


def apply_push(rate, shape, drop, rng):
    """Return the true means after a push."""
    shuffled = rng.permutation(len(rate))
    is_flaky = (rate > 0) & (rate < 1)
    fixes = allocate_change(1 - rate, {"masked": 0.04, "heavy": 0.2}.get(shape, 0), shuffled)
    if shape == "thin":
        return rate * (1 - drop / rate.mean())
    order = {
        "block": np.roll(np.arange(len(rate)), rng.integers(len(rate))),
        "stable": shuffled[np.argsort(is_flaky[shuffled], kind="stable")],
        "flaky": shuffled[np.argsort(~is_flaky[shuffled], kind="stable")],
    }.get(shape, shuffled)
    return (rate + fixes - allocate_change(rate, drop + fixes.mean(), order)).clip(0, 1)


def make_harness(rate, rng, scale=None):
    def run_cases(ids):
        mean = rate[[int(case[1:]) for case in ids]]
        return (draw_scores(mean, rng) if scale else rng.random(len(ids)) < mean).tolist()

    return run_cases


def assert_error_rate(errors, bound):
    """Fail if the rate of `errors` is above `bound`, by a one-sided binomial test at 1%."""
    assert len(errors) >= MIN_PUSH_COUNT
    assert stats.binom.sf(np.sum(errors) - 1, len(errors), bound) > 0.01, np.mean(errors)
