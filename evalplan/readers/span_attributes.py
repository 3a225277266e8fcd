"""Span conventions for model calls: OpenTelemetry GenAI, OpenInference, OpenLLMetry, AI SDK."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from evalplan.recording.counts import has_counts, interpret_counts, to_snake_case
from evalplan.recording.providers import normalize_tiers, resolve_provider
from evalplan.recording.responses import extract_tokens
from evalplan.recording.tokens import Tokens

type Attributes = Mapping[str, Any]


class SpanKind(Enum):
    """What a span's usage covers."""

    CALL = auto()  # One model call.
    TOOL = auto()  # A tool. Calls inside it are separate from the call that requested it.
    AGGREGATE = auto()  # An agent or a workflow, whose usage is the sum of the calls inside it.
    UNSPECIFIED = auto()


_OPERATION_KEYS = (
    "gen_ai.operation.name",
    "openinference.span.kind",
    "llm.request.type",
    "traceloop.span.kind",
    "ai.operationId",
)
_CALL_OPERATION = re.compile(
    r"chat|(text_)?completion|generate_content|llm|embeddings?|ai\..*\.do(generate|stream|embed)"
)
_TOOL_OPERATIONS = ("execute_tool", "tool", "ai.toolcall")
_MODEL_KEYS = (
    "gen_ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "embedding.model_name",
    "ai.response.model",
    "gen_ai.request.model",
    "llm.request.model_name",
    "ai.model.id",
)
_PROVIDER_KEYS = (
    "gen_ai.provider.name",
    "llm.provider",
    "ai.model.provider",
    "gen_ai.system",
    "llm.system",
)
_TIER_KEYS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "gen_ai.response.service_tier",
    "openai.request.service_tier",
    "gen_ai.openai.request.service_tier",
)
# For each prefix of usage attributes, the suffix that completes the name of a count.
_USAGE_PREFIXES = {
    "gen_ai.usage.": "",
    "gen_ai.aggregated_usage.": "",
    "llm.usage.": "",
    "ai.usage.": "",
    "llm.token_count.": "_tokens",
}
_OTHER_USAGE_KEY = re.compile(
    r"(?!.*(max|limit|remaining|per_|cost)).*"
    r"((input|output|prompt|completion|total)[._]tokens|token_(usage|count)|usage_details)"
)


def classify_span(attributes: Attributes) -> SpanKind:
    """Return the kind of span that `attributes` declare."""
    if not (operation := _get_operation(attributes)):
        return SpanKind.UNSPECIFIED
    if _CALL_OPERATION.fullmatch(operation):
        return SpanKind.CALL
    return SpanKind.TOOL if operation in _TOOL_OPERATIONS else SpanKind.AGGREGATE


def has_unrecognized_usage(attributes: Attributes) -> bool:
    """Return whether an attribute looks like a token count of an unsupported convention."""
    return any(_OTHER_USAGE_KEY.fullmatch(to_snake_case(key)) for key in attributes)


def get_model(attributes: Attributes) -> str | None:
    """Return the model of the response, or else that of the request."""
    return _get_text(attributes, *_MODEL_KEYS)


def get_response_ids(attributes: Attributes) -> tuple[str | None, str | None]:
    """Return the response's id as an OpenInference span stores it, and as a GenAI span does."""
    if "openinference.span.kind" in attributes:
        return _get_text(_parse_json(attributes.get("output.value")), "id"), None
    return None, _get_text(attributes, "gen_ai.response.id")


def extract_span_tokens(attributes: Attributes) -> Tokens | None:
    """Return the span's usage and billing terms, or None if it has no supported usage attribute."""
    values = {
        to_snake_case(key.removeprefix(prefix)) + suffix: value
        for key, value in attributes.items()
        for prefix, suffix in _USAGE_PREFIXES.items()
        if key.startswith(prefix) and value is not None
    }
    if not has_counts(values):
        return None
    if "embed" in _get_operation(attributes):
        values = {"output_tokens": 0, "input_tokens": values.pop("tokens", None)} | values
    tokens = interpret_counts(values, output_includes_reasoning=True)

    # OpenInference has no attribute for tiers or cache lifetimes, but it stores the response.
    response = _parse_json(attributes.get("output.value"))
    response_tokens = extract_tokens(response) if "usage" in response else Tokens()
    if classify_span(attributes) is SpanKind.CALL and not response_tokens.is_unknown:
        tokens = response_tokens
    request = _parse_json(attributes.get("llm.invocation_parameters"))
    service_tier, is_batch_tier = normalize_tiers(
        tokens.service_tier
        or _get_text(attributes, *_TIER_KEYS)
        or response.get("service_tier")
        or request.get("service_tier")
    )
    return replace(tokens, service_tier=service_tier, batch=tokens.batch or is_batch_tier)


def find_provider(attributes: Attributes) -> str | None:
    """Return the provider that bills the span's call, if an attribute identifies it."""
    url = _get_text(attributes, "gen_ai.openai.api_base")
    if address := _get_text(attributes, "server.address"):
        port = attributes.get("server.port")
        url = f"https://{address}" + ("" if port in (None, 443, "443") else f":{port}")
    return resolve_provider(_get_text(attributes, *_PROVIDER_KEYS), url)


def _get_operation(attributes: Attributes) -> str:
    return (_get_text(attributes, *_OPERATION_KEYS) or "").lower()


def _get_text(attributes: Attributes, *keys: str) -> str | None:
    return next((v for key in keys if (v := attributes.get(key)) and isinstance(v, str)), None)


def _parse_json(text: Any) -> dict[str, Any]:
    """Return the JSON object in an attribute. Instrumentations may truncate or redact it."""
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}
