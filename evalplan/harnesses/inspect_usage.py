"""The model calls in a sample of an Inspect AI log."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalplan.harnesses.base import Row
from evalplan.harnesses.inspect_log import get_judges, get_model_name
from evalplan.harnesses.rows import count_output_tokens

type Call = tuple[Row, dict[str, Any]]

_TOKEN_KEYS = (
    "input_tokens",
    "input_tokens_cache_read",
    "input_tokens_cache_write",
    "output_tokens",
    "reasoning_tokens",
    "total_tokens",
)
# Inspect's other providers ignore `batch=True`, and bill the full price.
_BATCH_PROVIDERS = ("openai", "anthropic", "google", "grok", "together", "mockllm")


def is_replayed(sample: dict[str, Any]) -> bool:
    """Return whether every call that produced the answer was a hit in Inspect's cache."""
    events = _list_model_events(sample.get("events") or ())
    hits = [event.get("cache") == "read" for role, event in events if role != "judge"]
    return bool(hits) and all(hits)


def list_calls(sample: dict[str, Any], header: dict[str, Any]) -> Iterator[Row]:
    """Yield each call in the transcript, then the remainder of the sample's totals."""
    spec = header["eval"]
    calls = list(_list_event_calls(sample.get("events") or ())) or _list_role_calls(sample, spec)
    calls += _list_remainders(calls, sample, spec)
    for attempt in sample.get("error_retries") or ():
        events = attempt.get("events") or ()
        calls += [(call | {"status": "error"}, usage) for call, usage in _list_event_calls(events)]
    for index, (call, usage) in enumerate(calls):
        row = _get_model_defaults(call["model"], header) | _convert_tokens(usage)
        row |= {name: value for name, value in call.items() if value is not None}
        if row.pop("cache_ttl") == "1h":
            row["cache_write_1h_tokens"] = row["cache_write_tokens"]
        row["batch"] = (row["batch"] and row["model"].partition("/")[0] in _BATCH_PROVIDERS) or None
        # A retry copies finished samples into its own log, with their ids.
        yield {"call_id": sample.get("uuid") and f"{sample['uuid']}:{index}"} | row


def _list_model_events(events: Sequence[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each model event with its role. A call inside a scorer is the judge's."""
    scorer_spans, is_in_scorer_step = set(), False
    for event in events:
        match event.get("event"):
            case "span_begin":
                if event.get("type") == "scorer" or event.get("parent_id") in scorer_spans:
                    scorer_spans.add(event["id"])
            case "step" if event.get("type") == "scorer":  # Older logs have no spans.
                is_in_scorer_step = event["action"] == "begin"
            case "model":
                is_judge = is_in_scorer_step or event.get("span_id") in scorer_spans
                yield "judge" if is_judge else _convert_role(event.get("role")), event


def _list_event_calls(events: Sequence[dict[str, Any]]) -> Iterator[Call]:
    for role, event in _list_model_events(events):
        if not (usage := (event.get("output") or {}).get("usage")):
            continue
        status = "error" if event.get("error") else "ok"
        response = (event.get("call") or {}).get("response") or {}
        response_usage, config = response.get("usage") or {}, event.get("config")
        cache_writes = response_usage.get("cache_creation") or {}
        call = {
            "role": role,
            "model": event["model"],
            "status": "cached" if event.get("cache") == "read" else status,
            "seconds": event.get("working_time"),
            "timestamp": event.get("timestamp"),
            "call_id": event.get("uuid"),
            "batch": None if config is None else bool(config.get("batch")),
            "service_tier": response.get("service_tier") or _get_service_tier(config or {}),
            "cache_write_1h_tokens": cache_writes.get("ephemeral_1h_input_tokens"),
        }
        yield call, usage


def _list_role_calls(sample: dict[str, Any], spec: dict[str, Any]) -> list[Call]:
    models = {
        role: get_model_name(model) for role, model in (spec.get("model_roles") or {}).items()
    }
    return [
        ({"role": _convert_role(role), "model": models.get(role) or spec["model"]}, usage)
        for role, usage in (sample.get("role_usage") or {}).items()
    ]


def _list_remainders(calls: list[Call], sample: dict[str, Any], spec: dict[str, Any]) -> list[Call]:
    remainders = []
    for model, total in (sample.get("model_usage") or {}).items():
        billed = [
            usage
            for call, usage in calls
            if call["model"] == model and call.get("status") != "cached"
        ]
        remainder = {
            key: max(0, (total.get(key) or 0) - sum(usage.get(key) or 0 for usage in billed))
            for key in _TOKEN_KEYS
        }
        if any(remainder.values()):
            is_judge = model != spec["model"] and model in get_judges(spec).values()
            remainders.append(
                ({"role": "judge" if is_judge else "answer", "model": model}, remainder)
            )
    return remainders


def _get_model_defaults(model: str, header: dict[str, Any]) -> Row:
    """Return the pricing options that the header sets for `model`."""
    spec = header["eval"]
    arguments: dict[str, Any] = {}
    config: dict[str, Any] = {}
    if model == spec["model"]:
        arguments = spec.get("model_args") or {}
        task_config = (header.get("plan") or {}).get("config") or {}
        config = (spec.get("model_generate_config") or {}) | task_config
    else:
        for role in (spec.get("model_roles") or {}).values():
            if isinstance(role, dict) and role.get("model") == model:
                arguments, config = role.get("args") or {}, role.get("config") or {}
    return {
        "batch": bool(config.get("batch")),
        "service_tier": arguments.get("service_tier") or _get_service_tier(config),
        "cache_ttl": arguments.get("cache_ttl"),
    }


def _get_service_tier(config: dict[str, Any]) -> str | None:
    return (config.get("extra_body") or {}).get("service_tier")


def _convert_role(role: str | None) -> str:
    return "judge" if role == "grader" else role or "answer"


def _convert_tokens(usage: dict[str, Any]) -> Row:
    uncached, read, written, output, reasoning, total = (usage.get(key) or 0 for key in _TOKEN_KEYS)
    if total and not (uncached or read or written or output):
        return {"input_tokens": None, "output_tokens": None, "cache_write_tokens": None}
    # Inspect excludes cached tokens from the input. Where an old log did not, its total shows it.
    is_included = total == uncached + output and uncached >= read + written
    prompt = uncached if is_included else uncached + read + written
    return {
        "input_tokens": prompt,
        "cached_input_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": count_output_tokens(prompt, output, reasoning, total),
    }
