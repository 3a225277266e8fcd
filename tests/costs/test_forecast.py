from decimal import Decimal

import numpy as np
import pytest

import evalplan as ep
from evalplan.config import Criterion, PromptPart, Rate, System
from evalplan.costs.calls import NIGHTLY, ActiveLevers, CallGraph, compute_retries_per_call
from evalplan.costs.prompt_cache import compute_cache_traffic

CONFIG = ep.load_config(ep.example_path())
LARGE = CONFIG.rates["large"]


def replace_sections(**sections):
    return CONFIG.replace(**{k: getattr(CONFIG, k).replace(**v) for k, v in sections.items()})


def replace_rate(**changes):
    return CONFIG.replace(rates=CONFIG.rates | {"large": LARGE.replace(**changes)})


def test_forecast_ladder_matches_worked_example():
    ladder = [
        (r.lever, r.judge_calls_per_week, r.dollars_per_week) for r in ep.forecast(CONFIG).ladder
    ]
    assert ladder == [
        ("none", 350_000, Decimal("2992.50")),
        ("prompt_cache", 350_000, Decimal("1782.90")),
        ("deterministic_checks", 180_600, Decimal("1024.002")),
        ("verdict_cache", 75_852, Decimal("430.08084")),
        ("subset", 22_394.4, Decimal("126.976248")),
        ("cheap_judge", 22_394.4, Decimal("48.128094")),
    ]


def test_forecast_prices_call_run_and_year():
    forecast = ep.forecast(replace_sections(spend={"production_dollars_per_week": 1000}))
    assert (forecast.dollars_per_call, forecast.dollars_per_run) == (
        Decimal("0.00855"),
        Decimal("17.1"),
    )
    assert (forecast.dollars_per_pull_request, forecast.dollars_per_year) == (
        Decimal("119.7"),
        155_610,
    )
    assert (forecast.call_parts[-1].tokens, forecast.call_parts[-1].dollars) == (
        190,
        Decimal("0.00285"),
    )
    assert (forecast.dollars_per_week, forecast.production_dollars_per_week) == (2992.5, 1000)


def test_call_graph_counts_samples_and_system_calls():
    criteria = {
        "vote": Criterion(samples=2, calls_per_sample=3),
        "code": Criterion(deterministic=True),
    }
    system = System(model="small", calls_per_case=2, input_tokens=1000, output_tokens=200)
    graph = CallGraph(CONFIG.replace(criteria=criteria, system=system))
    # 7 judge calls at $0.00855, and 2 samples of 2 calls at $0.0005.
    assert graph.compute_dollars(1, ActiveLevers()) == Decimal("0.06185")
    assert graph.count_judge_calls(100, NIGHTLY).call_count == 86 * 6


def test_forecast_reorders_prompt_only_if_cheaper():
    forecast = ep.forecast(CONFIG)
    assert forecast.better_prompt_order == ("context", "answer", "criterion")
    assert forecast.reordering_saves_per_week == Decimal("1209.60")
    criterion, *rest = CONFIG.judge.prompt
    assert (
        ep.forecast(replace_sections(judge={"prompt": [*rest, criterion]})).better_prompt_order
        is None
    )


@pytest.mark.parametrize(
    ("rate", "run"),
    [
        ({"min_cache_prefix": 1601}, "17.1"),
        ({"cache_write": "3.75"}, "10.668"),  # 400 writes of 1,600 tokens, at 75 cents more.
        ({"cache_write": "20"}, "17.1"),
    ],
)
def test_forecast_applies_prompt_cache_terms(rate, run):
    assert ep.forecast(replace_rate(**rate)).get_rung("prompt_cache").dollars_per_push == Decimal(
        run
    )


@pytest.mark.parametrize(
    "order", ["nothing case criterion", "nothing criterion case", "case nothing", "criterion case"]
)
def test_compute_cache_traffic_matches_replayed_calls(order):
    prompt = [PromptPart(name=kind, tokens=100, varies_by=kind) for kind in order.split()]
    cached, read = set(), 0
    for case in range(6):
        for criterion in range(3):
            values = tuple(
                {"case": case, "criterion": criterion}.get(kind) for kind in order.split()
            )
            prefixes = {values[:end] for end in range(1, len(values) + 1)}
            read += 100 * len(prefixes & cached)
            cached |= prefixes
    calls = {"calls": Decimal(18), "answers": Decimal(6), "criteria": 3}
    assert compute_cache_traffic(prompt, **calls, concurrency=1, min_prefix=0).read == read


def test_forecast_does_not_stack_batch_and_cache_discounts():
    # 1,032 nightly calls cost $5.85144 with the cache, and half of $8.8236 in a batch.
    assert ep.forecast(CONFIG).batching_saves_per_week == 7 * Decimal("1.43964")
    batched = ep.forecast(replace_sections(levers={"batch_nightly": True}))
    assert batched.batching_saves_per_week == 0
    assert batched.get_rung("subset").dollars_per_week == Decimal("126.976248") - 7 * Decimal(
        "1.43964"
    )


def test_forecast_prices_retry_scenarios():
    attempts = np.minimum(np.random.default_rng(0).geometric(0.7, 200_000), 4)
    assert float(compute_retries_per_call(0.3, 4)) == pytest.approx(attempts.mean() - 1, abs=0.005)
    assert compute_retries_per_call(1, 4) == 3
    normal, storm, capped = (case.dollars_per_run for case in ep.forecast(CONFIG).retries)
    assert (normal, storm, capped) == (Decimal("17.1"), Decimal("24.2307"), Decimal("18.81"))
    failing = ep.forecast(replace_sections(retries={"failure_rate": 0.3}))
    assert failing.dollars_per_run == storm


@pytest.mark.parametrize(
    ("judge", "seconds", "limit"),
    [
        ({"concurrency": 1}, 3200, "concurrency"),
        ({"requests_per_minute": 5000}, 100, "concurrency"),
        ({"requests_per_minute": 500}, 240, "requests per minute"),
        ({"requests_per_minute": 500, "tokens_per_minute": 418_000}, 600, "tokens per minute"),
    ],
)
def test_estimate_wait_returns_binding_limit(judge, seconds, limit):
    assert CallGraph(replace_sections(judge=judge)).estimate_wait(400, ActiveLevers()) == (
        pytest.approx(seconds),
        limit,
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            CONFIG.replace(rates={"other": Rate(input=1, output=1)}),
            "no price for the model 'large'",
        ),
        (replace_sections(judge={"prompt": []}), "judge.prompt is needed"),
        (replace_sections(system={"model": "small"}), "system.input_tokens"),
        (ep.Config(), "needs prices"),
    ],
)
def test_forecast_rejects_incomplete_prices(config, cause):
    with pytest.raises(ValueError, match=cause):
        ep.forecast(config)


@pytest.mark.parametrize(
    ("model", "rate", "has_saving"),
    [
        ("claude-haiku-4-5", {}, False),  # The 1,600 shared tokens are below its minimum of 4,096.
        ("claude-haiku-4-5", {"min_cache_prefix": 1024}, True),
        ("large", {}, True),
    ],
)
def test_forecast_uses_provider_minimum_prefix_for_configured_rate(model, rate, has_saving):
    config = replace_sections(judge={"model": model})
    config = config.replace(rates=config.rates | {model: LARGE.replace(**rate)})
    uncached, cached = ep.forecast(config).ladder[:2]
    assert (cached.dollars_per_week < uncached.dollars_per_week) == has_saving


def test_forecast_finds_rate_of_dated_model():
    config = replace_sections(judge={"model": "openai/large-2026-01-31"})
    assert ep.forecast(config).ladder == ep.forecast(CONFIG).ladder


@pytest.mark.parametrize("price", ["0.001", "1"])
def test_calibrate_matches_recorded_price(price):
    graph = CallGraph(CONFIG)
    calibrated = graph.calibrate(Decimal(price))
    assert calibrated.price_trial() == pytest.approx(Decimal(price))
    # The cheap judge cannot save more than the configured judge costs.
    saving = calibrated.price_trial() - calibrated.price_trial(cheap=True)
    assert saving == pytest.approx(min(Decimal(price), graph.price_trial()) * 11 / 12)
