"""The responses are simulated, with the field names of each SDK's types."""

import enum
from decimal import Decimal
from types import SimpleNamespace

import pydantic.alias_generators
import pytest
from genai_prices import Usage, calc_price

import evalplan as ep
from evalplan.errors import InputError
from evalplan.recording import Call, Recorder, Tokens, extract_tokens

RATES = {"m": {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10}}
# Each usage has 1,000 input tokens, of which 700 are cache reads and 100 cache writes, and 500
# output tokens.
EXPECTED = Tokens(1000, 500, 700, 100)
EXPECTED_DOLLARS = Decimal("0.00579")
CACHE_DETAILS = {"cached_tokens": 700, "cache_write_tokens": 100}
CHAT = {
    "prompt_tokens": 1000, "prompt_tokens_details": CACHE_DETAILS, "total_tokens": 1500,
    "completion_tokens": 500,
    "completion_tokens_details": {"reasoning_tokens": 450, "audio_tokens": 0},
}  # fmt: skip
RESPONSES = {
    "input_tokens": 1000, "input_tokens_details": CACHE_DETAILS,
    "output_tokens": 500, "output_tokens_details": {"reasoning_tokens": 450},
}  # fmt: skip
ANTHROPIC = {
    "input_tokens": 200, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 100,
    "output_tokens": 500, "service_tier": "standard", "inference_geo": "global",
}  # fmt: skip
BEDROCK = {
    "inputTokens": 200, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 100,
    "outputTokens": 500, "totalTokens": 1500,
}  # fmt: skip
GEMINI = {
    "promptTokenCount": 900, "toolUsePromptTokenCount": 100, "cachedContentTokenCount": 700,
    "candidatesTokenCount": 50, "thoughtsTokenCount": 450, "totalTokenCount": 1500,
    "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 900}],
    "cacheTokensDetails": [{"modality": "TEXT", "tokenCount": 700}], "trafficType": "ON_DEMAND",
    "initialPromptTokenCount": 900,
}  # fmt: skip
TOTALS = {"input_tokens": 1000, "output_tokens": 500}
CHAT_TOTALS = {"prompt_tokens": 1000, "completion_tokens": 500}
PYDANTIC_AI = TOTALS | {"cache_read_tokens": 700, "cache_write_tokens": 100}
SHAPES = {
    "openai_chat": {"usage": CHAT, "service_tier": "default"},
    "openai_responses": {"usage": RESPONSES},
    "openai_stream": {"type": "response.completed", "response": {"usage": RESPONSES}},
    "openai_truncated_stream": {"type": "response.incomplete", "response": {"usage": RESPONSES}},
    "anthropic": {"usage": ANTHROPIC},
    "usage_only": ANTHROPIC,
    "bedrock": {"usage": BEDROCK},
    "bedrock_stream": {"metadata": {"usage": BEDROCK}},
    "langchain": {
        "usage_metadata": TOTALS
        | {"total_tokens": 1500, "input_token_details": {"cache_read": 700, "cache_creation": 100}}
    },
    "pydantic_ai": {"usage": PYDANTIC_AI | {"details": ANTHROPIC, "cache_hit_ratio": 0.7}},
    "litellm": {
        "usage": CHAT_TOTALS | {"cache_read_input_tokens": 700, "cache_creation_input_tokens": 100}
    },
    "usage_table": TOTALS | {"cached_input_tokens": 700, "cache_write_tokens": 100},
}
BATCH_LINES = {
    "openai": {"custom_id": "a", "response": {"status_code": 200, "body": {"usage": CHAT}}},
    "anthropic": {
        "custom_id": "a",
        "result": {
            "type": "succeeded",
            "message": {"usage": ANTHROPIC | {"service_tier": "batch"}},
        },
    },
    "anthropic_message": {"usage": ANTHROPIC | {"service_tier": "batch"}},
    "bedrock": {"recordId": "a", "modelInput": {"a": 1}, "modelOutput": {"usage": ANTHROPIC}},
}


def to_sdk_object(value):
    """Convert JSON to attributes in snake case, as the SDKs' types have them."""
    if isinstance(value, dict):
        to_snake = pydantic.alias_generators.to_snake
        names = {key: key if "_" in key else to_snake(key) for key in value}
        return SimpleNamespace(**{names[key]: to_sdk_object(v) for key, v in value.items()})
    return [to_sdk_object(item) for item in value] if isinstance(value, list) else value


@pytest.fixture
def price_response(tmp_path):
    def price(response, model="m", rates=RATES, **options):
        with Recorder(tmp_path).call("answer", model, **options) as call:
            call.read(response)
        return ep.cost(tmp_path, rates)

    return price


@pytest.mark.parametrize("shape", SHAPES)
def test_extract_tokens_reads_every_token_of_each_shape(shape, price_response):
    assert extract_tokens(SHAPES[shape]) == extract_tokens(to_sdk_object(SHAPES[shape])) == EXPECTED
    cost = price_response(SHAPES[shape])
    assert (cost.total, cost.at_least) == (EXPECTED_DOLLARS, False)


@pytest.mark.parametrize("convert", [dict, to_sdk_object])
def test_extract_tokens_adds_gemini_thoughts_and_tool_prompts(convert):
    assert extract_tokens(convert({"usageMetadata": GEMINI})) == Tokens(1000, 500, 700)


@pytest.mark.parametrize("name", ["prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens"])
def test_extract_tokens_reads_cache_hits_of_compatible_servers(name):
    usage = CHAT_TOTALS | {name: 700, "prompt_cache_miss_tokens": 300, "queue_time": 0.2}
    assert extract_tokens({"usage": usage}) == Tokens(1000, 500, 700)


def test_extract_tokens_reads_enums_and_extra_fields_of_pydantic_models():
    class ChatUsage(pydantic.BaseModel, extra="allow"):
        prompt_tokens: int
        completion_tokens: int
        prompt_tokens_details: None = None
        traffic_type: enum.Enum

    traffic_type = enum.Enum("TrafficType", {"FLEX": "ON_DEMAND_FLEX"}).FLEX
    usage = ChatUsage(**CHAT_TOTALS, prompt_cache_hit_tokens=700, traffic_type=traffic_type)
    assert extract_tokens(usage) == Tokens(1000, 500, 700, service_tier="flex")


@pytest.mark.parametrize("provider", BATCH_LINES)
def test_record_bills_a_batch_line_as_a_batch(provider, price_response):
    assert extract_tokens(to_sdk_object(BATCH_LINES[provider])).batch
    cost = price_response(BATCH_LINES[provider])
    assert (cost.total, cost.at_least) == (EXPECTED_DOLLARS / 2, False)


@pytest.mark.parametrize("fields", [{"key": "a"}, {"processed_time": "2026", "status": ""}, {}])
def test_record_bills_a_gemini_batch_line_as_a_batch(fields, price_response):
    line = fields | {"response": {"usageMetadata": GEMINI}}
    assert price_response(line).total == Decimal("0.00574") / 2


def test_extract_tokens_does_not_take_another_wrapper_for_a_batch():
    wrapper = {"response": {"usageMetadata": GEMINI}, "traceId": "a"}
    assert extract_tokens(wrapper) == Tokens(1000, 500, 700, batch=False)


@pytest.mark.parametrize(
    "line",
    [
        {"custom_id": "a", "response": None, "error": {"code": "batch_expired"}},
        {"custom_id": "a", "response": {"status_code": 400, "body": {"error": {"code": "x"}}}},
        {"custom_id": "a", "result": {"type": "errored", "error": {}}},
        {"key": "a", "error": {"code": 3}},
        {"type": "response.failed", "response": {"usage": None}},
    ],
)
def test_record_marks_a_failed_request_as_an_error(line, price_response):
    assert price_response(line).activity.failed_calls == 1


def test_record_marks_a_langchain_cache_hit_as_free(price_response):
    cost = price_response({"usage_metadata": TOTALS | {"total_cost": 0}})
    assert (cost.total, cost.fresh_cost) == (0, Decimal("0.007"))


@pytest.mark.parametrize("messages", [[ANTHROPIC | {"type": "message"}], []])
def test_record_bills_compaction_iterations(messages, price_response):
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}
    response = {"usage": ANTHROPIC | {"iterations": [compaction, *messages]}}
    assert extract_tokens(to_sdk_object(response)) == Tokens(181_000, 4000, 700, 100)
    assert price_response(response).total == Decimal("0.395") + EXPECTED_DOLLARS


def test_record_prices_each_iteration_in_its_own_size_tier(price_response):
    iteration = {"type": "message", "input_tokens": 150_000, "output_tokens": 0}
    response = {"usage": iteration | {"iterations": [iteration, iteration]}}
    assert price_response(response, "claude-sonnet-4-5").total == Decimal("0.9")


def test_record_prices_an_advisor_on_its_own_model(price_response):
    advisor = TOTALS | {"type": "advisor_message", "model": "large"}
    response = {"usage": TOTALS | {"iterations": [TOTALS | {"model": "m"}, advisor]}}
    cost = price_response(response, rates=RATES | {"large": {"input": 20, "output": 100}})
    assert cost.total == Decimal("0.077")


ONE_HOUR = {"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 0}
WRITE_TOTALS = {"input_tokens": 100_000, "output_tokens": 0}


@pytest.mark.parametrize(
    "usage",
    [
        {
            "input_tokens": 0, "output_tokens": 0,
            "cache_creation_input_tokens": 100_000, "cache_creation": ONE_HOUR,
        },
        {
            "inputTokens": 0, "outputTokens": 0, "cacheWriteInputTokens": 100_000,
            "cacheDetails": [{"ttl": "1h", "inputTokens": 100_000}],
        },
        WRITE_TOTALS | {"input_token_details": ONE_HOUR | {"cache_creation": 0}},
        WRITE_TOTALS | {"cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000},
    ],
    ids=["anthropic", "bedrock", "langchain", "pydantic_ai"],
)  # fmt: skip
def test_record_prices_one_hour_cache_writes(usage, price_response):
    assert extract_tokens(usage) == Tokens(100_000, 0, 0, 100_000, 100_000)
    assert price_response({"usage": usage}, "claude-haiku-4-5").total == Decimal("0.20")


LARGE_CALL = {"input_tokens": 100_000, "output_tokens": 10_000}


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ({"usage": LARGE_CALL, "service_tier": "flex"}, {}),
        ({"usage": LARGE_CALL}, {"service_tier": "Flex"}),
        ({"usage": LARGE_CALL, "serviceTier": {"type": "flex"}}, {}),
        ({"usage": LARGE_CALL, "provider_details": {"service_tier": "flex"}}, {}),
        ({"usage_metadata": LARGE_CALL | {"input_token_details": {"flex": 100_000}}}, {}),
    ],
)
def test_record_prices_the_service_tier(response, options, price_response):
    cost = price_response(response, "gpt-5", **options)
    assert (cost.total, cost.at_least) == (Decimal("0.1125"), False)


def test_record_prefers_the_served_tier_to_the_requested_one(price_response):
    response = {"usage": LARGE_CALL, "service_tier": "default"}
    assert price_response(response, "gpt-5", service_tier="priority").total == Decimal("0.225")


@pytest.mark.parametrize("fields", [{"service_tier": "reserved"}, {"inference_geo": "us"}])
def test_record_makes_an_unpriced_tier_a_lower_bound(fields, price_response):
    assert price_response({"usage": ANTHROPIC | fields}, "claude-haiku-4-5").at_least


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"provider": "groq"}),
        ({"x_groq": {"id": "req_1"}}, {}),
        ({"response_metadata": {"model_provider": "groq"}}, {}),
        ({"provider_name": "openai", "provider_url": "https://api.groq.com/openai/v1"}, {}),
    ],
)
def test_record_prices_the_provider(fields, options, price_response):
    cost = price_response({"usage": LARGE_CALL} | fields, "openai/gpt-oss-120b", **options)
    expected = calc_price(Usage(**LARGE_CALL), "openai/gpt-oss-120b", provider_id="groq")
    assert (cost.total, cost.at_least) == (expected.total_price, False)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 600}, Tokens(100, 500)),
        ({"input_tokens": 100, "output_tokens": 50, "reasoning_tokens": 450}, Tokens(100, 500)),
        ({"prompt_tokens": 8, "total_tokens": 8}, Tokens(8, 0)),
        ({"prompt_token_count": 9, "candidates_token_count": None}, Tokens(9, 0)),
        (
            {
                "total_input_tokens": 100, "total_output_tokens": 300,
                "total_thought_tokens": 200, "total_tokens": 600,
            },
            Tokens(100, 500),
        ),
    ],
)  # fmt: skip
def test_extract_tokens_derives_output_that_is_reported_separately(usage, expected):
    assert extract_tokens(usage) == expected


WITH_UNPRICED = Tokens(1000, 500, unpriced_tokens=30)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"citation_tokens": 30}, WITH_UNPRICED),
        ({"disk_cache_tokens": 30}, Tokens(None, 500)),
        ({"draft_output_tokens": 30}, WITH_UNPRICED),
        ({"reasoning_tokens": 30}, WITH_UNPRICED),
        ({"prompt_tokens_details": {"audio_tokens": 30}}, WITH_UNPRICED),
        ({"cache_audio_read_tokens": 30}, Tokens(None, 500)),
        ({"completion_tokens_details": {"audio_tokens": 30}}, WITH_UNPRICED),
        ({"prompt_tokens_details": {"disk_cache_tokens": 30}}, Tokens(None, 500)),
        (
            {"prompt_tokens_details": CACHE_DETAILS | {"details": {"ttl_12h_tokens": 100}}},
            Tokens(1000, 500, 700, 100, unpriced_tokens=100),
        ),
        ({"prompt_tokens_details": {"cached_tokens": "many"}}, Tokens()),
        ({"prompt_tokens_details": {"cached_tokens": 2000}}, Tokens()),
        ({"prompt_tokens": -1}, Tokens()),
        ({"completion_tokens": float("nan")}, Tokens()),
        ({"unmeasured_requests": 1}, Tokens()),
    ],
)
def test_extract_tokens_makes_an_unpriced_count_a_lower_bound(extra, expected, price_response):
    assert extract_tokens(CHAT_TOTALS | extra) == expected
    assert price_response({"usage": CHAT_TOTALS | extra}).at_least


def test_cost_keeps_the_text_tokens_of_a_call_with_audio(tmp_path):
    recorder = Recorder(tmp_path)
    for details in ({}, {"prompt_tokens_details": {"audio_tokens": 30}}):
        recorder.record("judge", "m", {"usage": CHAT_TOTALS | details})
    cost = ep.cost(tmp_path, {"m": {"input": 2, "output": 10}})
    assert (cost.total, cost.at_least) == (Decimal("0.014"), True)


@pytest.mark.parametrize(
    "response",
    [None, {}, {"usage": None}, "text", [1], {"usage": {"input_tokens": 0, "output_tokens": 0}}],
)
def test_extract_tokens_reports_absent_usage_as_unknown(response):
    assert extract_tokens(response) == Tokens(None, None)


def test_call_read_keeps_usage_when_a_later_chunk_has_none():
    call = Call()
    for chunk in ({"choices": []}, {"usage": CHAT}, {"type": "message_stop"}):
        call.read(chunk)
    assert call.tokens == EXPECTED


@pytest.mark.parametrize(
    "counts", [(-1, 0), (1.5, 0), (10, 0, 11), (10, 0, None), (10, 0, 0, 1, 2)]
)
def test_tokens_rejects_impossible_counts(counts):
    with pytest.raises(InputError):
        Tokens(*counts)
