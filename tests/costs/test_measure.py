from decimal import Decimal

import pandas as pd
import pytest

import evalplan as ep
from evalplan.costs.measure import measure_case_costs, measure_usage

CONFIG = ep.Config().replace(
    rates={"m": {"input": 2, "output": 10}, "n": {"input": 6, "output": 1}}, suite={"cases": 2}
)
CALL = {
    "run_id": "r", "case_id": "a", "role": "judge", "model": "m",
    "input_tokens": 1000, "output_tokens": 100,
}  # fmt: skip


def make_calls(*changes):
    return pd.DataFrame([CALL | change for change in changes])


def test_measure_usage_averages_successful_calls():
    measured = measure_usage(
        make_calls(
            {"seconds": 1, "cached_input_tokens": 500},
            {"seconds": 30, "status": "error", "output_tokens": 0},
            {"seconds": 3, "attempt": 2},
            {"case_id": "b", "status": "cached", "input_tokens": 9},
            {"case_id": "b", "status": "cached"},
        ),
        CONFIG,
    )
    judge = measured.judge
    assert (judge.calls_per_case, judge.input_tokens, judge.cached_input_tokens) == (2, 1000, 250)
    assert (judge.seconds_per_call, measured.verdict_cache_hit_rate) == (2, 0.5)
    assert (measured.failure_rate, measured.failed_call_share) == pytest.approx((1 / 3, 2 / 3))
    assert (measured.dollars_per_case, measured.dollars_per_week) == (Decimal("0.004"), None)


def test_measure_usage_blends_system_models():
    usage = make_calls({"role": "route", "model": "n", "input_tokens": 50}, {"role": "answer"})
    forecast = ep.forecast(CONFIG, cases=1, measured=measure_usage(usage, CONFIG))
    assert float(forecast.dollars_per_run) == pytest.approx(0.0034)


def test_measure_usage_blends_cached_input_price():
    config = CONFIG.replace(
        rates={**CONFIG.rates, "n": {"input": 6, "output": 1, "cached_input": 1}}
    )
    cached = {"role": "answer", "cached_input_tokens": 500}
    rate = measure_usage(make_calls(cached, cached | {"model": "n"}), config).rates["m + n"]
    assert (rate.input, rate.cached_input, rate.output) == (4, 1.5, 5.5)


def test_measure_usage_charges_unknown_failure_in_full():
    free = {"status": "error", "input_tokens": 0, "output_tokens": 0}
    usage = make_calls({}, free, free | {"input_tokens": None})
    assert measure_usage(usage, CONFIG).failed_call_share == 0.5


def test_measure_usage_reports_unpriced_model():
    measured = measure_usage(
        make_calls({"role": "route", "model": "mystery"}, {"role": "answer"}), CONFIG
    )
    assert measured.dollars_per_case is None
    with pytest.raises(ep.InputError, match="mystery"):
        ep.forecast(CONFIG, measured=measured)


def test_measure_usage_falls_back_to_suite_size():
    assert measure_usage(make_calls(*[{"case_id": None}] * 6), CONFIG).judge.calls_per_case == 3


def test_measure_usage_uses_last_four_weeks():
    usage = make_calls(
        {"run_id": "old", "timestamp": "2025-05-01", "input_tokens": 1, "model": "o3"},
        {"timestamp": "2025-07-01", "model": "o3"},
    )
    measured = measure_usage(usage, CONFIG)
    assert (measured.judge.input_tokens, measured.rates["o3"].input) == (1000, 2)


def test_measure_usage_reproduces_example_spend():
    config = ep.load_config(ep.example_path())
    measured = measure_usage(ep.example_path("usage.parquet"), config)
    forecast = ep.forecast(config, measured=measured).get_rung("subset").dollars_per_week
    assert float(forecast / measured.dollars_per_week) == pytest.approx(1, abs=0.02)


def test_measure_usage_selects_one_system(tmp_path):
    usage = make_calls(
        {"role": "answer"},
        {"role": "answer", "run_id": "push", "input_tokens": 2000},
        {"role": "answer", "run_id": "rival", "model": "n", "input_tokens": 9},
        {"run_id": "rival"},
    )
    path = tmp_path / "runs.csv"
    path.write_text("run_id,system,case_id,passed\nr,ours,a,1\nrival,theirs,a,1\nx,absent,a,1\n")
    measured = measure_usage(usage, CONFIG, ep.read_runs(path, {"system": "ours"}))
    assert (measured.system.model, measured.system.input_tokens) == ("m", 1500)
    assert (measured.judge, measured.dollars_per_case) == (None, Decimal("0.004"))
    named = CONFIG.replace(suite={"runs": [str(path)], "where": {"system": "theirs"}})
    assert measure_usage(usage, named).system.model == "n"
    with pytest.raises(ep.InputError, match=r"several systems \(m, n\).*absent"):
        measure_usage(usage, CONFIG, ep.read_runs(path, {"system": "absent"}))


def test_measure_usage_finds_rates_for_dated_and_listed_models():
    usage = make_calls({"model": "m-2026-01-31"}, {"role": "answer", "model": "claude-haiku-4-5"})
    rates = measure_usage(usage, CONFIG).rates
    assert rates["m-2026-01-31"] == CONFIG.rates["m"]
    assert rates["claude-haiku-4-5"].min_cache_prefix == 4096


def test_measure_case_costs_averages_fresh_trials():
    usage = make_calls(
        {"seconds": 2},
        {"seconds": 1, "role": "answer", "model": "n"},
        {"run_id": "s", "status": "cached", "seconds": 0},
        {"run_id": "s", "role": "answer", "model": "n", "batch": True, "seconds": 900},
        {"case_id": "retried", "status": "error", "input_tokens": None},
        {"case_id": "retried", "attempt": 2},
        {"case_id": "unpriced", "model": "mystery", "seconds": 5},
        {"case_id": None},
    )
    costs = measure_case_costs(usage, CONFIG, None)
    assert costs.index.tolist() == ["a", "retried", "unpriced"]
    assert costs["dollars"].tolist() == pytest.approx([0.0091, 0.006, float("nan")], nan_ok=True)
    assert costs["seconds"].tolist() == pytest.approx([3, float("nan"), 5], nan_ok=True)


def test_measure_case_costs_divides_by_repeats():
    runs = ep.read_runs(
        pd.DataFrame({"run_id": "r", "case_id": "a", "sample": [1, 2], "passed": 1})
    )
    for costs in (
        measure_case_costs(make_calls({}, {}), CONFIG, runs),
        measure_case_costs(make_calls({"sample": 1}, {"sample": 2}), CONFIG, None),
    ):
        assert costs.loc["a", "dollars"] == pytest.approx(0.003)


def test_measure_case_costs_uses_last_four_weeks():
    old = {"run_id": "old", "timestamp": "2025-05-01", "input_tokens": 1}
    costs = measure_case_costs(make_calls(old, {"timestamp": "2025-07-01"}), CONFIG, None)
    assert costs.loc["a", "dollars"] == pytest.approx(0.003)


def test_measure_case_costs_is_empty_without_case_ids():
    costs = measure_case_costs(make_calls({"case_id": None}), CONFIG, None)
    assert (len(costs), list(costs)) == (0, ["dollars", "seconds"])
