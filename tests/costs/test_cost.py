import math
from decimal import Decimal

import pandas as pd
import pytest

import evalplan as ep
from evalplan.recording import extract_tokens

RATES = {"m": {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10}}
# $0.003
CALL = {
    "run_id": "r", "case_id": "c", "role": "answer", "model": "m",
    "input_tokens": 1000, "output_tokens": 100,
}  # fmt: skip


def compute_cost(*changes, **options):
    return ep.cost(pd.DataFrame([CALL | change for change in changes]), RATES, **options)


def test_cost_charges_cached_tokens_once():
    result = compute_cost({"cached_input_tokens": 800})
    assert (result.total, result.savings.prompt_cache) == (Decimal("0.00156"), Decimal("0.00144"))


@pytest.mark.parametrize(
    "usage",
    [
        {"promptTokenCount": 100, "candidatesTokenCount": 50, "thoughtsTokenCount": 450},
        {
            "prompt_tokens": 100,
            "completion_tokens": 500,
            "completion_tokens_details": {"reasoning_tokens": 450},
        },
    ],
)
def test_cost_charges_reasoning_once(usage):
    assert compute_cost(extract_tokens(usage).to_columns()).total == Decimal("0.0052")


def test_cost_names_unpriced_model():
    result = compute_cost({}, {"model": "mystery", "run_id": "s"})
    assert (result.total, result.at_least) == (Decimal("0.003"), True)
    assert result.unpriced_models == ("mystery",)
    assert result.summary().answer.startswith("At least $0.003")
    assert "mystery" in result.summary().answer
    for table in (result.by_model, result.by_run):
        assert table["dollars"].tolist() == [Decimal("0.003"), None]
    alone = compute_cost({"model": "mystery"})
    assert "is unknown" in alone.summary().answer
    assert alone.summary().facts[0] == ("Attributed case cost", "unknown")


def test_cost_includes_judge():
    answer = {"input_tokens": 200}
    judge = {"role": "Judge", "input_tokens": 500, "output_tokens": 50}
    result = compute_cost(*({"case_id": n} | call for n in range(10) for call in (answer, judge)))
    assert (result.total, result.judge_overhead) == (Decimal("0.029"), Decimal("0.015"))
    assert result.by_case["dollars"].tolist() == [Decimal("0.0029")] * 10


def test_cost_bills_replays_only_in_fresh_cost():
    result = compute_cost({"status": "ok"}, *[{"status": "cached"}] * 4)
    assert (result.total, result.fresh_cost) == (Decimal("0.003"), Decimal("0.015"))
    assert (result.activity.calls, result.activity.replays, result.at_least) == (1, 4, False)


def test_cost_subtotals_select_their_own_calls():
    judge = {"role": "judge", "case_id": "a", "pull_request": 1, "merged": True}
    changes = [
        judge,
        judge | {"status": "cached", "batch": True},
        {"case_id": None, "pull_request": 2, "merged": True},
        {},
        {"batch": True},  # $0.0024
    ]
    calls = pd.DataFrame([CALL | {"timestamp": "2026-03-04"} | change for change in changes])
    result = ep.cost(calls, {"m": RATES["m"] | {"batch_discount": 0.2}})
    assert (result.total, result.savings.batch) == (Decimal("0.0114"), Decimal("0.0006"))
    assert result.judge_overhead == result.unattributed_cost == Decimal("0.003")
    assert result.by_case["dollars"].tolist() == [Decimal("0.0054"), Decimal("0.003")]
    (week,) = result.by_week.itertuples()
    assert result.pull_requests.dollars_per_merged == week.dollars_per_merged == Decimal("0.003")
    assert week.judge_tokens == 1100


def test_cost_is_exact_with_replay_of_unknown_size():
    result = compute_cost({}, {"status": "cached", "input_tokens": None, "output_tokens": None})
    assert not result.at_least
    assert result.coverage.replays_without_cost == 1
    assert compute_cost({"status": "cached"}).summary().answer.startswith("Nothing was billed")


def test_cost_is_lower_bound_with_missing_count():
    result = compute_cost({}, {"output_tokens": None})
    assert (result.total, result.at_least, result.coverage.calls_without_tokens) == (
        Decimal("0.005"),
        True,
        1,
    )


@pytest.mark.parametrize(
    ("case_ids", "attribution", "attributed"),
    [
        ("ab", "complete", "0.006"),
        (["a", None], "partial", "0.003"),
        (["", ""], "aggregate_only", 0),
    ],
)
def test_cost_does_not_spread_unattributed_cost(case_ids, attribution, attributed):
    result = compute_cost(*({"case_id": case_id, "trace_id": "t"} for case_id in case_ids))
    assert result.attribution == attribution
    assert result.attributed_case_cost == result.by_case["dollars"].sum() == Decimal(attributed)
    assert (
        result.attributed_case_cost + result.unattributed_cost == result.total == Decimal("0.006")
    )


def test_cost_counts_retries_failures_and_throughput():
    def make_call(second, **call):
        return {"timestamp": f"2026-03-04T00:00:{second:02}Z", "seconds": 10} | call

    result = compute_cost(
        make_call(0, case_id="a", status="error", output_tokens=0),
        make_call(10, case_id="a", attempt=2),
        make_call(0, case_id="b"),
        make_call(0, case_id="given up"),
        make_call(20, case_id="given up", status="error", output_tokens=0),
    )
    assert (result.retry_cost, result.failed_cost) == (Decimal("0.003"), Decimal("0.004"))
    assert (result.activity.retry_rate, result.activity.completed_cases_per_minute) == (0.25, 4)


def test_cost_has_no_throughput_with_one_timestamp():
    call = {"timestamp": "2026-03-04", "seconds": 1}
    assert compute_cost(call, call | {"case_id": "d"}).activity.completed_cases_per_minute is None


def test_cost_excludes_pauses_from_run_duration():
    def make_call(time, seconds=30):
        return {"case_id": time, "timestamp": f"2026-03-04T{time}Z", "seconds": seconds}

    resumed = compute_cost(
        make_call("00:00:00"), make_call("00:00:30"), make_call("09:09:45"), make_call("09:10:15")
    )
    assert resumed.activity.completed_cases_per_minute == 2
    assert compute_cost(make_call("00:00:00", 3600), make_call("00:59:30")).by_run[
        "seconds"
    ].tolist() == [3600]


@pytest.mark.parametrize("role", ["JUDGE", "judge.", "\uff4audge"])
def test_cost_normalizes_judge_role(role):
    assert compute_cost({"role": role}, {}).judge_overhead == Decimal("0.003")


def test_summarize_cost_averages_pushes_separately():
    push = {"run_id": "push", "pull_request": 1}
    facts = dict(compute_cost(push, push | {"run_id": "next"}, {}, {}, {}).summary().facts)
    assert facts["A push"] == "$0.003 on average (2 runs)"
    assert facts["Any other run"] == "$0.009 on average (1 run)"
    assert facts["All pushes"] == "$0.006, 40% of the total"
    assert facts["Nightly and other runs"] == "$0.009, 60% of the total"


def test_cost_computes_batch_and_cache_savings():
    result = compute_cost({"batch": True}, {"batch": False, "cache_write_tokens": 1000})
    assert result.total == Decimal("0.005")
    assert (result.savings.batch, result.savings.prompt_cache) == (
        Decimal("0.0015"),
        Decimal("-0.0005"),
    )


def test_cost_per_merged_pull_request_includes_abandoned_ones():
    result = compute_cost(
        {"pull_request": 1}, {"pull_request": 1, "merged": True}, {"pull_request": 2}, {}
    ).pull_requests
    assert (result.count, result.merged, result.dollars_per_merged) == (2, 1, Decimal("0.009"))


def test_cost_orders_runs_by_time_or_appearance():
    assert compute_cost(*({"run_id": name} for name in "zaz")).by_run["run_id"].tolist() == [
        "z",
        "a",
    ]
    timed = compute_cost({"run_id": "z", "timestamp": "2026-02-01"}, {"timestamp": "2026-01-01"})
    assert timed.by_run["run_id"].tolist() == ["r", "z"]


def test_cost_joins_pass_rates_by_run_id():
    runs = pd.DataFrame({"run_id": "r", "case_id": list("abcde"), "passed": [1, 1, 1, 0, None]})
    assert compute_cost({}, {"run_id": "s"}, runs=runs).pass_rate == 0.75
    assert math.isnan(compute_cost({"run_id": "s"}, runs=runs).pass_rate)


def test_cost_counts_weeks_back_from_last_day():
    days = {"03-01": 1, "03-02": 2, "03-22": 3}
    weeks = compute_cost(
        *(
            {"run_id": n, "role": "judge", "timestamp": f"2026-{day}", "pull_request": n}
            | {"merged": n > 1}
            for day, n in days.items()
        )
    ).by_week
    assert weeks["start"].map(str).tolist() == [
        "2026-03-01",
        "2026-03-02",
        "2026-03-09",
        "2026-03-16",
    ]
    assert weeks["days"].tolist() == [1, 7, 7, 7]
    assert weeks["judge_tokens"].tolist() == [1100, 1100, 0, 1100]
    assert weeks["dollars"].tolist() == [Decimal("0.003"), Decimal("0.003"), 0, Decimal("0.003")]
    assert weeks["dollars_per_merged"].tolist() == [None, Decimal("0.003"), None, Decimal("0.003")]
