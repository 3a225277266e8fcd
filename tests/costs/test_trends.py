from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import evalplan as ep
from evalplan.costs.alerts import detect_shift

RATES = {"m": {"input": 2, "output": 10}, "expensive": {"input": 4, "output": 20}}


def make_calls(first_day, day_count=7, *, runs=1, cases=4, calls=1, attempts=1, **changes):
    """Calls of $0.003 each."""
    ranges = [
        range(first_day, first_day + day_count),
        *map(range, (runs, cases, calls)),
        range(1, attempts + 1),
    ]
    names = ["day", "run", "case_id", "call", "attempt"]
    table = pd.MultiIndex.from_product(ranges, names=names).to_frame(index=False)
    return table.assign(
        run_id=table["day"] * 100 + table["run"],
        timestamp=pd.Timestamp("2026-03-01") + pd.to_timedelta(table["day"], "D"),
        status=np.where(table["attempt"] < attempts, "error", "ok"),
        **{"role": "judge", "model": "m", "input_tokens": 1000, "output_tokens": 100} | changes,
    )


def compute_cost(*tables):
    return ep.cost(pd.concat(tables), RATES)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("runs", {"runs": 2}),
        ("cases_per_run", {"cases": 8}),
        ("calls_per_case", {"calls": 2}),
        ("retries", {"attempts": 2}),
        ("prompts", {"input_tokens": 2500}),
        ("outputs", {"output_tokens": 400}),
        ("prices", {"model": "expensive"}),
    ],
)
def test_decompose_growth_isolates_each_cause(cause, change):
    growth = compute_cost(make_calls(0), make_calls(7, **change)).growth
    assert (growth.before, growth.after) == (Decimal("0.084"), Decimal("0.168"))
    assert growth.causes == pytest.approx(dict.fromkeys(growth.causes, 0) | {cause: 0.084})


def test_decompose_growth_splits_equal_factors_equally():
    tokens = {"cached_input_tokens": 300, "cache_write_tokens": 200, "output_tokens": 0}
    growth = compute_cost(make_calls(0, 14), make_calls(14, 14, runs=2, calls=2, **tokens)).growth
    assert (growth.weeks, growth.before, growth.after) == (2, Decimal("0.084"), Decimal("0.224"))
    assert growth.causes["runs"] == pytest.approx(growth.causes["calls_per_case"])
    assert sum(growth.causes.values()) == pytest.approx(float(growth.after - growth.before))


def test_decompose_growth_needs_two_weeks():
    assert compute_cost(make_calls(0, 13)).growth is None
    assert compute_cost(make_calls(0, 1), make_calls(100, 1)).growth is None


@pytest.mark.parametrize(("cases", "failed", "storm"), [(100, 10, 1), (101, 10, 0), (20, 9, 0)])
def test_find_retry_storms_applies_fraction_and_count_thresholds(cases, failed, storm):
    run = make_calls(0, 1, cases=cases)
    run.loc[: failed - 1, "status"] = "error"
    assert len(compute_cost(run).trends.retry_storms) == storm


def test_find_token_changes_needs_history():
    longer = make_calls(10, 5, output_tokens=150)
    early = compute_cost(make_calls(1, 9), longer)
    assert early.trends.token_changes is None
    (alert,) = compute_cost(make_calls(0, 10), longer).trends.token_changes
    assert (alert.kind, alert.recent, alert.baseline) == ("output_tokens", 150, 100)
    assert not compute_cost(
        make_calls(0, 10), longer, make_calls(30, 1, model="expensive")
    ).trends.token_changes


@pytest.mark.parametrize(("history", "max_rate"), [(10, 0.02), (30, 0.002)])
def test_detect_shift_bounds_error_rates(history, max_rate):
    draws = np.random.default_rng(0).normal(1000, 150, (2000, history + 5))
    assert np.mean([detect_shift(row[:-5], row[-5:]) for row in draws]) <= max_rate
    assert np.mean([detect_shift(row[:-5], row[-5:] + 900) for row in draws[:300]]) >= 0.9


def test_detect_shift_detects_slow_trend():
    trend = np.linspace(1000, 1400, 60) + np.random.default_rng(0).normal(0, 10, 60)
    assert detect_shift(trend[:-5], trend[-5:])
