"""Extraction of usage from the responses of providers and frameworks."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from functools import cache
from numbers import Real
from typing import Any

lazy from genai_prices.data_snapshot import get_snapshot
lazy from genai_prices.types import UsageExtractor

from evalplan.recording.counts import interpret_counts, parse_count, to_snake_case
from evalplan.recording.providers import normalize_tiers, resolve_provider
from evalplan.recording.tokens import COUNT_FIELDS, Tokens

# The deepest known count is `iterations[0].cache_creation.ephemeral_1h_input_tokens`.
_MAX_USAGE_DEPTH = 5
# The attributes to read from an SDK's usage object. Reading every one could run arbitrary code.
_USAGE_ATTRIBUTE = re.compile(
    r"(?!_).*(token|cach|details|audio).*|iterations|type|model|modality|ttl|unmeasured_requests"
    r"|service_tier|traffic_type|speed|inference_geo"
)
# The fields that accompany `response` in a line of batch output: OpenAI, Gemini API, Vertex AI.
_BATCH_LINE_FIELDS = ("custom_id", "key", "processed_time")
# The types of iteration that Anthropic's top-level counts omit.
_UNCOUNTED_ITERATIONS = ("compaction", "advisor_message")


def extract_tokens(response: Any) -> Tokens:
    """Extract the token counts, service tier and provider from a response.

    Args:
        response: An SDK object or decoded JSON from OpenAI, Anthropic, Gemini, Bedrock, LangChain
            or Pydantic AI: a whole response, its usage, a line of batch output, or the stream
            event that carries the usage.

    Returns:
        The `Tokens`. A count that is absent or malformed is None. One that is not understood,
        or has a price of its own, is in `unpriced_tokens`.

    Example:
        >>> from evalplan import recording
        >>> usage = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 50}
        >>> tokens = recording.extract_tokens({"usage": usage})
        >>> tokens.input_tokens, tokens.cached_input_tokens, tokens.output_tokens
        (1000, 800, 50)
    """
    if isinstance(response, Tokens):
        return response
    body, is_batch_line = _unwrap_response(response)
    usage = _find_usage(body)
    tiers = [tier for tier in _find_tiers(body, usage) if tier]
    service_tier, is_batch_tier = normalize_tiers(*tiers)
    return replace(
        _sum_iterations(usage) if usage.get("iterations") else _convert_usage(usage),
        provider=_find_provider(body),
        service_tier=service_tier,
        reports_tier=bool(tiers),
        batch=is_batch_line or is_batch_tier,
    )


def infer_status(response: Any) -> str:
    """Return `error` for a failed request, `cached` for a local replay, and otherwise `ok`."""
    body, is_batch_line = _unwrap_response(response)
    if is_batch_line and (body is None or _get_field(body, "error")):
        return "error"
    if _get_field(response, "type") == "response.failed":
        return "error"
    # LangChain adds this field to the messages that it serves from its own cache.
    return "cached" if _get_field(body, "usage_metadata", "total_cost") == 0 else "ok"


def _unwrap_response(response: Any) -> tuple[Any, bool]:
    """Return the object that holds the usage, and whether `response` is a line of batch output."""
    if _get_field(response, "usage") is not None:
        return response, False
    if _get_field(response, "custom_id") and (result := _get_field(response, "result")):
        return _get_field(result, "message"), True  # Anthropic
    if _get_field(response, "record_id") and _get_field(response, "model_input"):
        return _get_field(response, "model_output"), True  # Bedrock
    inner = _get_field(response, "response")
    if str(_get_field(response, "type")).startswith("response."):  # An OpenAI stream event
        return inner, False
    has_batch_field = any(_get_field(response, name) is not None for name in _BATCH_LINE_FIELDS)
    if _get_field(inner, "usage_metadata") is not None:
        return inner, has_batch_field or _is_inlined_batch_result(response)
    if has_batch_field and (inner is not None or _get_field(response, "error")):
        return _get_field(inner, "body") or inner, True
    if (metadata := _get_field(response, "metadata")) and _get_field(metadata, "usage"):
        return metadata, False  # The last event of a Bedrock stream
    return response, False


def _is_inlined_batch_result(response: Any) -> bool:
    """Return whether `response` is Gemini's `InlinedResponse`, and not some other wrapper."""
    names = response.keys() if isinstance(response, Mapping) else getattr(response, "__dict__", ())
    prompt_tokens = _get_field(response, "response", "usage_metadata", "prompt_token_count")
    return prompt_tokens is not None and set(names) <= {"response", "metadata", "error"}


def _find_usage(body: Any) -> dict[str, Any]:
    # LangChain's own counts omit Anthropic's iterations, but it keeps the original usage.
    if _get_field(original := _get_field(body, "response_metadata", "usage"), "iterations"):
        usage = original
    else:
        usage = _get_field(body, "usage") or _get_field(body, "usage_metadata") or body
    converted = _to_builtin(usage, _MAX_USAGE_DEPTH)
    return converted if isinstance(converted, dict) else {}


def _find_tiers(body: Any, usage: Mapping[str, Any]) -> Iterator[Any]:
    metadata = _get_field(body, "response_metadata") or _get_field(body, "provider_details")
    for holder in (body, usage, metadata, _get_field(metadata, "usage")):
        for name in ("service_tier", "traffic_type", "speed"):
            value = _get_field(holder, name)
            yield _to_builtin(_get_field(value, "type") or value, 0)  # Bedrock nests its tier.
        if _get_field(holder, "inference_geo") == "us":  # Anthropic charges a premium for it.
            yield "us_only"
    for tier in ("flex", "priority"):  # LangChain
        if _get_field(usage, "input_token_details", tier) is not None:
            yield tier


def _find_provider(body: Any) -> str | None:
    def get_text(*path: str) -> str | None:
        return value if isinstance(value := _get_field(body, *path), str) else None

    if _get_field(body, "x_groq"):
        return "groq"
    name = get_text("provider_name") or get_text("response_metadata", "model_provider")
    return get_text("pricing_provider") or resolve_provider(name, get_text("provider_url"))


def _sum_iterations(usage: Mapping[str, Any]) -> Tokens:
    """Return the tokens of all of Anthropic's `iterations`, and of each one."""
    entries = usage["iterations"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return _convert_usage(usage)
    has_message = any(entry.get("type") not in _UNCOUNTED_ITERATIONS for entry in entries)
    if not has_message and (usage.get("input_tokens") or usage.get("output_tokens")):
        entries = [*entries, usage]
    iterations = [(str(entry.get("model", "")) or None, _convert_usage(entry)) for entry in entries]
    sums: dict[str, Any] = {}
    for name in COUNT_FIELDS:
        counts = [getattr(tokens, name) for _, tokens in iterations]
        sums[name] = None if None in counts else sum(counts)
    if sums["input_tokens"] is None:
        sums = {"output_tokens": sums["output_tokens"]}
    return Tokens(**sums, iterations=tuple(iterations))


def _convert_usage(usage: Mapping[str, Any]) -> Tokens:
    if usage.get("unmeasured_requests"):  # Pydantic AI
        return Tokens()
    values = dict(_flatten_usage(usage))
    try:
        if api := _detect_api(usage):
            values = _apply_extractor(_get_extractor(*api), usage, values)
        tokens = interpret_counts(values, output_includes_reasoning=False)
    except ValueError:  # A required count is missing, or the counts contradict each other.
        return Tokens()
    # Frameworks fill in zeros when the provider reports nothing.
    return Tokens() if tokens == Tokens(0, 0) else tokens


def _detect_api(usage: Mapping[str, Any]) -> tuple[str, str] | None:
    """Return the genai-prices provider and API flavor of `usage`, if that package can read it."""
    if "prompt_token_count" in usage:
        return "google", "default"
    if "prompt_tokens" in usage:
        return ("openai", "chat") if "completion_tokens" in usage else None
    if "input_tokens" not in usage:
        return None
    if "input_tokens_details" in usage:
        return "openai", "responses"
    if usage.keys() & {"cache_write_input_tokens", "cache_details"}:
        return "aws", "default"
    if usage.keys() & {"cache_read_input_tokens", "cache_creation_input_tokens"}:
        return "anthropic", "default"
    return None


@cache
def _get_extractor(provider_id: str, api_flavor: str) -> UsageExtractor:
    extractors = get_snapshot().find_provider(None, provider_id, None).extractors or ()
    return next(extractor for extractor in extractors if extractor.api_flavor == api_flavor)


def _apply_extractor(
    extractor: UsageExtractor, usage: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Replace the `values` that `extractor` reads with its results, and keep the others."""
    paths = [[m.path] if isinstance(m.path, str) else m.path for m in extractor.mappings]
    steps = {step for path in paths for step in path if isinstance(step, str)}
    spellings = {to_snake_case(step): step for step in steps}
    _, extracted = extractor.extract({extractor.root: _rename_keys(usage, spellings)})
    consumed = {to_snake_case(".".join(map(str, path))) for path in paths}
    remaining = {}
    for name, value in values.items():
        if name not in consumed:
            remaining[name] = value
        elif isinstance(value, str) or parse_count(value) is None:
            raise ValueError(f"{name} is not a count.")  # The extractor would skip it silently.
    return remaining | {"output_tokens": 0} | vars(extracted)  # Gemini omits counts of zero.


def _rename_keys(value: Any, spellings: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {spellings.get(key, key): _rename_keys(v, spellings) for key, v in value.items()}
    return [_rename_keys(item, spellings) for item in value] if isinstance(value, list) else value


def _flatten_usage(usage: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in usage.items():
        if isinstance(value, dict):
            yield from _flatten_usage(value, f"{prefix}{name}.")
        elif isinstance(value, list):  # Gemini lists its counts by modality.
            for item in value:
                if modality := _get_field(item, "modality"):
                    count = item.get("token_count", item.get("tokens"))
                    yield f"{prefix}{name}.{str(modality).lower()}", count
        else:
            yield prefix + name, value


def _to_builtin(value: Any, depth: int) -> Any:
    """Convert an SDK object to dicts with snake-case keys, lists and scalars, omitting None."""
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if value is None or isinstance(value, str | Real):
        return value
    if not depth or inspect.isroutine(value):
        return None
    if isinstance(value, Mapping):
        fields = value
    elif isinstance(value, Sequence) and not hasattr(value, "_fields"):
        return [_to_builtin(item, depth - 1) for item in value]
    else:
        names = [*dir(value), *(getattr(value, "model_extra", None) or ())]
        fields = {name: getattr(value, name, None) for name in filter(_is_usage_attribute, names)}
    converted = {to_snake_case(str(key)): _to_builtin(v, depth - 1) for key, v in fields.items()}
    return {key: item for key, item in converted.items() if item is not None}


@cache
def _is_usage_attribute(name: str) -> bool:
    return bool(_USAGE_ATTRIBUTE.fullmatch(name))


def _get_field(holder: Any, *path: str) -> Any:
    """Return a nested key or attribute, spelled in snake case or camel case, or None."""
    for name in path:
        if isinstance(holder, Mapping):
            holder = holder.get(name, holder.get(_to_camel_case(name)))
        else:
            holder = getattr(holder, name, None)
    return holder


@cache
def _to_camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)
