import io
from datetime import datetime
from decimal import Decimal

import pandas as pd
import pytest
from genai_prices import Usage, calc_price

import evalplan as ep
from evalplan.costs.model_names import find_rate_name
from evalplan.costs.pricing import get_min_cache_prefix
from evalplan.costs.tariffs import Gap

RATES = {
    "m": {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10},
    "gpt-4o": {"input": 1, "output": 4},
}
CALL = {"model": "m", "input_tokens": 100_000, "output_tokens": 10_000, "timestamp": "2026-12-01"}
ANTHROPIC_HEADER = (
    "usage_date_utc,model_version,api_key,workspace,usage_type,context_window,"
    "usage_input_tokens_no_cache,usage_input_tokens_cache_write_5m,"
    "usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens,"
    "web_search_count,inference_geo,speed\n"
)
OPENAI_HEADER = (
    "start_time,end_time,start_time_iso,end_time_iso,project_id,num_model_requests,user_id,"
    "api_key_id,model,batch,service_tier,input_tokens,output_tokens,input_cached_tokens,"
    "input_uncached_tokens,input_text_tokens,output_text_tokens,input_cached_text_tokens,"
    "input_audio_tokens,input_cached_audio_tokens,output_audio_tokens,input_image_tokens,"
    "input_cached_image_tokens,output_image_tokens\n"
)
OPENAI_TIMES = "1796083200,1796169600,2026-12-01T00:00:00+00:00,2026-12-02T00:00:00+00:00"


def compute_cost(*changes, rates=RATES):
    return ep.cost(pd.DataFrame([CALL | change for change in changes]), rates)


def compute_csv_cost(text):
    return ep.cost(pd.read_csv(io.StringIO(text), dtype=str), RATES)


def list_gaps(result):
    assert result.at_least == bool(result.coverage.price_gaps)
    return [(gap.reason, gap.detail) for gap in result.coverage.price_gaps]


@pytest.mark.parametrize("batch", [False, True])
def test_cost_matches_genai_prices_call_by_call(batch):
    """Across a price cut, both sides of a size tier, off-peak hours and a fee for each call."""
    models = ["o3", "gpt-5.5", "claude-sonnet-4-5", "deepseek-chat", "deepseek-reasoner", "sonar"]
    times = ["2025-05-01T00:29Z", "2025-05-01T00:30Z", "2025-07-01T16:30Z", "2026-12-01T03:00Z"]
    if batch:  # genai-prices has batch prices only for these.
        models, times = models[:3], times[-1:]
    calls, expected = [], Decimal(0)
    for model, time, size in pd.MultiIndex.from_product([models, times, [900, 272_000, 272_001]]):
        provider = "perplexity" if model == "sonar" else None
        calls.append({
            "model": model, "provider": provider, "timestamp": time, "batch": batch, "case_id": "a",
            "input_tokens": size, "cached_input_tokens": 500, "cache_write_tokens": 200,
        })  # fmt: skip
        tokens = Usage(
            input_tokens=size, output_tokens=10_000, cache_read_tokens=500, cache_write_tokens=200
        )
        expected += calc_price(
            tokens,
            model,
            provider_id=provider,
            genai_request_timestamp=datetime.fromisoformat(time),
            price_context={"processing": "batch"} if batch else None,
        ).total_price
    result = compute_cost(*calls, *calls)
    assert result.total == result.by_case["dollars"][0] == 2 * expected
    assert (bool(result.savings.batch), result.at_least) == (batch, False)


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("claude-sonnet-4-5-invented", None, "anthropic/claude-sonnet-4-5"),
        ("openai/gpt-4o", None, "openai/gpt-4o"),
        ("models/gemini-2.5-pro", None, "google/gemini-2.5-pro"),
        ("gemini-2.5-pro", "gcp.gen_ai", "google/gemini-2.5-pro"),
        ("openai/gpt-oss-120b", "groq", "groq/openai/gpt-oss-120b"),
        ("groq/openai/gpt-oss-120b", None, "groq/openai/gpt-oss-120b"),
        ("openai-api/groq/openai/gpt-oss-120b", None, "groq/openai/gpt-oss-120b"),
        ("openai/azure/gpt-4o-mini", None, "azure/gpt-4o-mini"),
        ("gpt-4o-mini", "azure.ai.openai", "azure/gpt-4o-mini"),
        ("gpt-4o-mini (Azure)", None, "azure/gpt-4o-mini"),
        ("deepseek-r1:1.5b (Ollama)", None, None),
        ("deepseek-r1:1.5b", None, None),
        ("ollama/deepseek-r1", None, None),
        ("deepseek-r1", "ollama", None),
        ("home/gpt-4o", None, None),
    ],
)
def test_cost_uses_listing_of_provider(model, provider, expected):
    result = compute_cost({"model": model, "provider": provider}, rates=None)
    assert result.coverage.estimated_models.get(model) == expected
    assert result.unpriced_models == (() if expected else (model,))


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("gpt-4o-2024-08-06", "", "gpt-4o"),
        ("gpt-4o-2024-05-13", "", "gpt-4o-2024-05-13"),
        ("openai/GPT-4o", "", "gpt-4o"),
        ("gpt-4o-2024-08-06", "azure.ai.openai", "azure/gpt-4o"),
        ("gpt-4o-mini-2024-07-18", "", None),
        ("claude-haiku-4-5@20251001", "", "claude-haiku-4-5"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "", "claude-haiku-4-5"),
        ("claude-haiku-4-5-1", "", None),
        ("ollama/gpt-4o", "", None),
        ("it's {odd}", "", "it's {odd}"),
    ],
)
def test_find_rate_name_prefers_most_specific_name(model, provider, expected):
    names = ["gpt-4o", "gpt-4o-2024-05-13", "azure/gpt-4o", "claude-haiku-4-5", "it's {odd}"]
    assert find_rate_name(names, model, provider) == expected


def test_cost_applies_user_rate_to_dated_model():
    result = compute_cost({"model": "gpt-4o-2024-08-06", "input_tokens": 10**6, "output_tokens": 0})
    assert (result.total, result.coverage.estimated_models) == (1, {})
    assert result.coverage.matched_rates == {"gpt-4o-2024-08-06": "gpt-4o"}


@pytest.mark.parametrize("timestamp", ["2025-09-01", "2026-12-01", None])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"service_tier": "default"}, "0.225"),
        ({"service_tier": "Flex"}, "0.1125"),
        ({"service_tier": "priority"}, "0.45"),
        ({"service_tier": "batch"}, "0.1125"),
        ({"batch": True}, "0.1125"),
    ],
)
def test_cost_prices_service_tier(timestamp, change, expected):
    call = {"model": "gpt-5", "timestamp": timestamp} | change
    listed = compute_cost(call)
    assert (listed.total, listed.at_least) == (Decimal(expected), False)
    doubled = compute_cost(call, rates={"gpt-5": {"input": 2.5, "output": 20}})
    assert (doubled.total, doubled.at_least) == (2 * Decimal(expected), False)


@pytest.mark.parametrize(
    ("change", "total", "gap"),
    [
        ({"model": "gpt-5", "service_tier": "scale"}, "0.225", (Gap.SERVICE_TIER, "scale")),
        ({"service_tier": "priority"}, "0.3", (Gap.SERVICE_TIER, "priority")),
        ({"service_tier": "flex"}, "0.15", (Gap.SERVICE_TIER, "flex")),
        (
            {"cache_write_tokens": 100, "cache_write_1h_tokens": 9},
            "0.30005",
            (Gap.CACHE_LIFETIME, ""),
        ),
        ({"audio_tokens": 7}, "0.3", (Gap.UNPRICED_COLUMN, "audio_tokens")),
        ({"total_tokens": 120_000}, "0.3", (Gap.UNPRICED_COLUMN, "total_tokens")),
    ],
)
def test_cost_is_lower_bound_with_unpriced_charge(change, total, gap):
    result = compute_cost(change)
    assert (result.total, list_gaps(result)) == (Decimal(total), [gap])
    assert any(gap[1] in note for note in result.summary().notes)


def test_cost_is_lower_bound_with_unlisted_batch_price():
    result = compute_cost({"model": "deepseek-chat", "batch": True})
    assert (result.total, list_gaps(result)) == (result.savings.batch, [(Gap.BATCH, "")])


def test_cost_ignores_token_columns_that_are_not_charges():
    result = compute_cost({"max_tokens": 4096, "audio_tokens": 0, "tokens_per_second": 50})
    assert (result.total, result.at_least) == (Decimal("0.3"), False)


def test_cost_prices_one_hour_cache_writes():
    call = {"output_tokens": 0, "cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000}
    listed = compute_cost(call | {"model": "claude-haiku-4-5"})
    assert (listed.total, listed.at_least) == (Decimal("0.2"), False)
    own = compute_cost(call, rates={"m": RATES["m"] | {"cache_write_1h": 4}})
    assert (own.total, own.at_least) == (Decimal("0.4"), False)


def test_cost_reads_aggregated_rows_without_role():
    result = compute_csv_cost(
        "project_id,num_model_requests,model,input_tokens,output_tokens,input_cached_tokens\n"
        "evals,500,m,1000000,10000,800000\n"
    )
    assert (result.total, result.at_least, result.activity.calls) == (Decimal("0.66"), False, 500)


def test_cost_reads_openai_export():
    result = compute_csv_cost(
        f"{OPENAI_HEADER}{OPENAI_TIMES}{',' * 20}\n"
        f"{OPENAI_TIMES},p,40.0,,,gpt-5-2025-08-07,False,flex,100000.0,10000.0,0.0,100000.0,"
        "100000.0,10000.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0\n"
        f"{OPENAI_TIMES},p,2.0,,,m,True,default,1000.0,100.0,800.0,200.0,"
        "200.0,100.0,800.0,0.0,0.0,0.0,0.0,0.0,0.0\n"
    )
    assert (result.total, result.at_least) == (Decimal("0.1125") + Decimal("0.00078"), False)
    assert (result.activity.calls, result.unpriced_models) == (42, ())
    assert str(result.by_week["start"][0]) == "2026-12-01"


def test_cost_does_not_price_aggregated_row_as_one_long_call():
    call = {"model": "gpt-5.5", "input_tokens": 10**6, "output_tokens": 0}
    single, aggregated = (compute_cost(call | {"num_model_requests": n}) for n in (1, 500))
    assert (single.total, list_gaps(single)) == (10, [])
    assert (aggregated.total, list_gaps(aggregated)) == (5, [(Gap.CALL_SIZE, "")])


@pytest.mark.parametrize(
    ("row", "total", "gaps"),
    [
        ("standard,≤ 200k,1000000,100000,100000,1000000,10000,0,global,", "4.425", []),
        ("batch,≤ 200k,1000000,0,0,0,0,0,not_available,standard", "1.5", []),
        ("standard,> 200k,1000000,0,0,0,0,0,global,", "6", []),
        ("standard,≤ 200k,1000,0,0,0,0,3,global,", "0.003", ["web_search_count"]),
        ("standard,≤ 200k,1000,0,0,0,0,0,us,", "0.003", ["inference_geo"]),
    ],
)
def test_cost_reads_anthropic_export(row, total, gaps):
    result = compute_csv_cost(
        f"{ANTHROPIC_HEADER}2025-12-04,claude-sonnet-4-5-20250929,k,w,{row}\n"
    )
    assert (result.total, [detail for _, detail in list_gaps(result)]) == (Decimal(total), gaps)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-haiku-4-5-20251001", 4096),
        ("anthropic/claude-opus-4.5", 4096),
        ("claude-opus-4-20250514", 1024),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", 2048),
        ("claude-sonnet-5", 1024),
        ("claude-sonnet-5-5", 512),
        ("gemini-2.5-pro", 2048),
        ("gpt-4.1-mini", 1024),
        ("large", None),
    ],
)
def test_get_min_cache_prefix_matches_model_family(model, expected):
    assert get_min_cache_prefix(model) == expected
