import json
from decimal import Decimal

import pytest

import evalplan as ep
from evalplan.errors import InputError
from evalplan.readers.span_attributes import find_provider
from evalplan.readers.usage import read_usage

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.cache_read.input_tokens": 700,
    "gen_ai.usage.cache_creation.input_tokens": 100,
    "gen_ai.usage.output_tokens": 500,
    "gen_ai.usage.reasoning.output_tokens": 450,
}
NO_USAGE = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
AGENT = CHAT | {"gen_ai.operation.name": "invoke_agent"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
RATES = {"m": {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10}}
UNKNOWN = -1


def encode_attributes(attributes):
    kinds = {int: "intValue", str: "stringValue"}
    return [{"key": k, "value": {kinds[type(v)]: str(v)}} for k, v in attributes.items()]


def format_export(*spans):
    """Return one line of OTLP JSON, from tuples of span id, parent id and attributes."""
    encoded_spans = [
        {
            "traceId": "ab", "spanId": span_id, "parentSpanId": parent,
            "startTimeUnixNano": "1798000000000000000", "endTimeUnixNano": "1798000001500000000",
            "attributes": encode_attributes(attributes),
        }
        for span_id, parent, attributes in spans
    ]  # fmt: skip
    resource = {"attributes": encode_attributes({"evalplan.run_id": "r"})}
    return json.dumps(
        {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": encoded_spans}]}]}
    )


def test_read_usage_inherits_ids_from_ancestors_in_any_file(tmp_path):
    case = {"evalplan.case_id": "c", "evalplan.role": "judge"}
    (tmp_path / "a.jsonl").write_text((format_export(("2", "1", CHAT)) + "\n") * 2 + '{"resourceSp')
    (tmp_path / "b.json").write_text(format_export(("1", "", case)))
    usage = read_usage(tmp_path)
    (call,) = usage.to_frame().to_dict("records")
    expected = {
        "run_id": "r", "case_id": "c", "trace_id": "ab", "role": "judge", "model": "m",
        "input_tokens": 1000, "cached_input_tokens": 700, "cache_write_tokens": 100,
        "output_tokens": 500, "seconds": 1.5, "status": "ok",
    }  # fmt: skip
    assert {name: call[name] for name in expected} == expected
    assert call["timestamp"].isoformat() == "2026-12-23T04:26:40+00:00"


def make_call(model, input_tokens, output_tokens=0, operation="chat"):
    return {
        "gen_ai.operation.name": operation,
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": output_tokens,
    }


@pytest.fixture
def price_spans(tmp_path):
    """Return a function that prices spans, each of which is the parent of the next."""

    def price(*chain):
        spans = [(str(index + 1), str(index), each) for index, each in enumerate(chain)]
        (tmp_path / "a.json").write_text(format_export(*spans))
        return ep.cost(tmp_path, RATES)

    return price


SMALL_CALL = make_call("m", 10, 1)
UNCACHED_INPUT = make_call("m", 200, 500)


@pytest.mark.parametrize(
    ("chain", "expected_input"),
    [
        ([AGENT, CHAT], [1000]),
        ([CHAT, CHAT], [1000]),
        ([CHAT, CHAT, CHAT], [1000]),
        ([UNCACHED_INPUT, CHAT], [1000]),
        ([NO_USAGE, CHAT], [1000]),
        ([CHAT, NO_USAGE], [1000]),
        ([AGENT, {}], [1000]),
        ([NO_USAGE, NO_USAGE], [UNKNOWN]),
        ([CHAT, NO_USAGE | {"error.type": "timeout"}], [UNKNOWN, 1000]),
        ([CHAT, TOOL, CHAT], [1000, 1000]),
        ([CHAT, {"openinference.span.kind": "TOOL"}, {}, CHAT], [1000, 1000]),
        ([CHAT, SMALL_CALL], [10, 1000]),
        ([CHAT, TOOL, NO_USAGE], [UNKNOWN, 1000]),
        ([NO_USAGE, TOOL, CHAT], [UNKNOWN, 1000]),
        ([CHAT, TOOL, AGENT, CHAT], [1000, 1000]),
        ([AGENT, TOOL, CHAT], [1000]),
        ([AGENT, TOOL, SMALL_CALL], [10, 1000]),
        ([make_call("m", 1010, 501, "invoke_agent"), CHAT, TOOL, SMALL_CALL], [10, 1000]),
        ([AGENT, SMALL_CALL], [UNKNOWN, 10]),
        ([{"mlflow.chat.tokenUsage": "{}"}, CHAT], [1000]),
    ],
)
def test_read_usage_counts_each_nested_call_once(tmp_path, price_spans, chain, expected_input):
    assert price_spans(*chain).at_least == (UNKNOWN in expected_input)
    assert sorted(read_usage(tmp_path).to_frame()["input_tokens"].fillna(UNKNOWN)) == expected_input


def test_cost_bills_a_call_inside_the_tool_of_another(price_spans):
    cost = price_spans(make_call("gpt-4o", 100_000), TOOL, make_call("gpt-4o-mini", 1000))
    assert cost.total == Decimal("0.25015")


CONVENTIONS = {
    "opentelemetry": CHAT,
    "openinference": {
        "openinference.span.kind": "LLM", "llm.model_name": "m", "llm.token_count.total": 1500,
        "llm.token_count.prompt": 1000, "llm.token_count.completion": 500,
        "llm.token_count.prompt_details.cache_read": 700,
        "llm.token_count.prompt_details.cache_write": 100,
        "llm.token_count.completion_details.reasoning": 450,
    },
    "openllmetry": {
        "llm.request.type": "chat", "gen_ai.request.model": "m", "llm.usage.total_tokens": 1500,
        "gen_ai.usage.prompt_tokens": 1000, "gen_ai.usage.completion_tokens": 500,
        "gen_ai.usage.cache_read_input_tokens": 700, "gen_ai.usage.reasoning_tokens": 450,
        "gen_ai.usage.cache_creation_input_tokens": 100,
    },
    "ai_sdk": {
        "ai.operationId": "ai.generateText.doGenerate", "ai.model.id": "m",
        "ai.usage.inputTokens": 1000, "ai.usage.outputTokens": 500,
        "ai.usage.cachedInputTokens": 700, "ai.usage.reasoningTokens": 450,
        "ai.usage.inputTokenDetails.cacheWriteTokens": 100,
        "ai.usage.inputTokenDetails.noCacheTokens": 200,
    },
    "input_without_cache": CHAT | UNCACHED_INPUT | {"gen_ai.usage.total_tokens": 1500},
}  # fmt: skip


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_cost_reads_each_convention(price_spans, convention):
    cost = price_spans(CONVENTIONS[convention])
    assert (cost.total, cost.at_least) == (Decimal("0.00579"), False)


@pytest.mark.parametrize(("response_ids", "expected_calls"), [("a", 1), ("b", 2), ("aa", 2)])
def test_cost_merges_two_instrumentations_of_one_response(tmp_path, response_ids, expected_calls):
    spans = [("oi", "", CONVENTIONS["openinference"] | {"output.value": '{"id": "a"}'})]
    for index, response_id in enumerate(response_ids):
        spans.append((str(index), "", CHAT | {"gen_ai.response.id": response_id}))
    (tmp_path / "a.json").write_text(format_export(*spans))
    assert ep.cost(tmp_path, RATES).activity.calls == expected_calls


def test_cost_adds_calls_of_different_conventions(tmp_path):
    spans = [(name, "", attributes) for name, attributes in CONVENTIONS.items()]
    (tmp_path / "a.json").write_text(format_export(*spans))
    assert ep.cost(tmp_path, RATES).total == len(spans) * Decimal("0.00579")


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 1000},
        {"openinference.span.kind": "EMBEDDING", "llm.token_count.prompt": 1000},
        {"ai.operationId": "ai.embed.doEmbed", "ai.usage.tokens": 1000},
    ],
)
def test_cost_expects_no_output_from_an_embedding(price_spans, attributes):
    cost = price_spans(attributes | {"gen_ai.request.model": "m"})
    assert (cost.total, cost.at_least) == (Decimal("0.002"), False)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mlflow.chat.tokenUsage": '{"input_tokens": 5}'},
        {"langfuse.observation.usage_details": '{"input": 5}'},
        {"input_tokens": 5},
        CHAT | {"gen_ai.usage.search_tokens": 5},
        CHAT | {"gen_ai.usage.output_tokens": "many"},
        make_call("gpt-5", 10) | {"openai.response.service_tier": "reserved"},
    ],
)
def test_cost_is_a_lower_bound_with_usage_that_is_not_understood(price_spans, attributes):
    assert price_spans(CHAT, TOOL, attributes).at_least


def test_cost_ignores_a_token_limit_on_another_span(price_spans):
    assert not price_spans(CHAT, TOOL, {"request.max_output_tokens": 5}).at_least


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.provider.name": "groq"},
        {"gen_ai.system": "Groq"},
        {"llm.provider": "groq", "llm.system": "openai"},
        {"ai.model.provider": "groq.chat"},
        {"gen_ai.provider.name": "openai", "server.address": "api.groq.com", "server.port": 443},
        {"gen_ai.provider.name": "openai", "evalplan.provider": "groq"},
    ],
)
def test_cost_uses_the_price_of_the_provider(price_spans, attributes):
    cost = price_spans(make_call("openai/gpt-oss-120b", 100_000, 10_000) | attributes)
    assert (cost.total, cost.at_least) == (Decimal("0.0401"), False)  # Groq, December 2026


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("azure.ai.openai", "azure"), ("aws.bedrock", "aws"), ("gcp.gen_ai", "google"),
        ("gcp.vertex_ai", "google"), ("x_ai", "x-ai"), ("mistral_ai", "mistral"),
        ("ibm.watsonx.ai", "ibm.watsonx.ai"), ("Langchain", None),
    ],
)  # fmt: skip
def test_find_provider_maps_names_to_the_price_list(name, expected):
    assert find_provider({"gen_ai.provider.name": name}) == expected


@pytest.mark.parametrize(
    "attributes",
    [{"gen_ai.provider.name": "ollama"}, {"server.address": "localhost", "server.port": 11434}],
)
def test_cost_leaves_a_local_model_unpriced(price_spans, attributes):
    cost = price_spans(make_call("deepseek-r1", 1000) | attributes)
    assert (cost.total, cost.at_least) == (0, True)


@pytest.mark.parametrize(
    "attributes",
    [
        {"openai.response.service_tier": "flex", "openai.request.service_tier": "auto"},
        {"gen_ai.openai.request.service_tier": "flex"},
        {"llm.invocation_parameters": '{"service_tier": "flex"}'},
        {"output.value": '{"service_tier": "flex"}'},
        {"evalplan.service_tier": "flex"},
    ],
)
def test_cost_uses_the_service_tier(price_spans, attributes):
    assert price_spans(make_call("gpt-5", 100_000, 10_000) | attributes).total == Decimal("0.1125")


def test_cost_reads_one_hour_writes_from_a_stored_response(price_spans):
    usage = {
        "input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
    }  # fmt: skip
    span = make_call("claude-haiku-4-5", 100_000) | {"output.value": json.dumps({"usage": usage})}
    assert price_spans(span).total == Decimal("0.20")


OPENLLMETRY_WRITE = make_call("claude-haiku-4-5", 100_000) | {
    "gen_ai.usage.cache_creation.input_tokens": 100_000
}
SHORT_WRITE_USAGE = {
    "input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_5m_input_tokens": 100_000, "ephemeral_1h_input_tokens": 0},
}  # fmt: skip


@pytest.mark.parametrize(
    ("parent", "attributes", "expected_total", "expected_gaps"),
    [
        ({}, {}, "0.125", ["unknown_lifetime"]),
        ({"evalplan.cache_lifetime": "5m"}, {}, "0.125", []),
        ({"evalplan.cache_lifetime": "1h"}, {}, "0.2", []),
        ({}, {"gen_ai.usage.cache_creation.input_tokens": 0}, "0.1", []),
        ({}, {"output.value": json.dumps({"usage": SHORT_WRITE_USAGE})}, "0.125", []),
        (
            {"evalplan.cache_lifetime": "1h"},
            {"gen_ai.usage.cache_creation.ephemeral_5m_input_tokens": 100_000},
            "0.125",
            [],
        ),
    ],
)
def test_cost_is_exact_only_with_a_known_cache_lifetime(
    price_spans, parent, attributes, expected_total, expected_gaps
):
    cost = price_spans(parent, OPENLLMETRY_WRITE | attributes)
    assert cost.total == Decimal(expected_total)
    assert [gap.reason for gap in cost.coverage.price_gaps] == expected_gaps


def test_cost_rejects_an_invalid_cache_lifetime(price_spans):
    with pytest.raises(InputError, match="5m or 1h"):
        price_spans(OPENLLMETRY_WRITE | {"evalplan.cache_lifetime": "60"})


def test_read_usage_reads_console_exporter_output(tmp_path):
    spans = [
        {
            "name": "chat m", "context": {"trace_id": "0xab", "span_id": f"0x{number}"},
            "parent_id": None, "status": {"status_code": status}, "attributes": CHAT,
            "start_time": "2026-03-04T01:00:00.000000Z", "end_time": "2026-03-04T01:00:02.000000Z",
        }
        for number, status in enumerate(["UNSET", "ERROR"])
    ]  # fmt: skip
    (tmp_path / "a.json").write_text("\n".join(json.dumps(span, indent=4) for span in spans))
    events = read_usage(tmp_path).to_frame()
    assert events["status"].tolist() == ["ok", "error"]
    assert events["role"].tolist() == ["unknown", "unknown"]
    assert events["run_id"].isna().all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_export(("1", "", {})), "no model calls"),
        (format_export(("1", "1", CHAT)), "nested spans"),
        (
            format_export(("1", "", CHAT | {"gen_ai.usage.input_tokens": 5})),
            "span 1: `input_tokens`",
        ),
        (format_export(("", "", CHAT)), "span id"),
        ('{"resourceSpans": [3]}', "not a valid export"),
        ('{"resourceSpans": [', "not valid JSON"),
    ],
)
def test_read_usage_rejects_invalid_exports(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_usage(tmp_path)
