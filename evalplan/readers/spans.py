"""The model calls in exported OpenTelemetry traces, each counted once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evalplan.errors import InputError
from evalplan.readers import span_attributes, span_files
from evalplan.readers.span_attributes import SpanKind
from evalplan.readers.span_files import Span
from evalplan.recording.context import ATTRIBUTE_PREFIX
from evalplan.recording.tokens import Tokens
from evalplan.tables import limits

# The columns that an `evalplan.` attribute of the span, an ancestor or the resource can set.
_INHERITED_COLUMNS = (
    *("run_id", "case_id", "role", "criterion", "pull_request", "merged", "attempt"),
    *("batch", "provider", "service_tier"),
)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A span that may be a call. `tokens` is None if it reports no usage."""

    span: Span
    ancestors: list[Span]  # Nearest first.
    kind: SpanKind
    tokens: Tokens | None


class _NestedCall(NamedTuple):
    tokens: Tokens | None
    is_inside_tool: bool


def read_span_calls(paths: Sequence[Path]) -> pd.DataFrame:
    """Return the usage table of the spans in `paths`, indexed by `span ID`.

    An agent's span repeats the usage of the calls inside it, and a client that is instrumented
    twice reports one call in two nested spans. Such outer spans are left out.
    """
    spans = {(s.trace_id, s.span_id): s for path in paths for s in span_files.read_spans(path)}
    candidates = {
        span: candidate for span in spans.values() if (candidate := _build_candidate(span, spans))
    }
    for span in list(_find_parallel_copies(candidates.values())):
        del candidates[span]
    tokens_by_span = _select_calls(candidates)
    labels, rows = [], []
    for span, candidate in candidates.items():
        for row in _build_rows(candidate, tokens_by_span[span]) if span in tokens_by_span else ():
            labels.append(f"span {span.span_id}")
            rows.append(row)
    return pd.DataFrame(rows, labels, dtype=object)


def _build_candidate(span: Span, spans: Mapping[tuple[str, str], Span]) -> _Candidate | None:
    kind = span_attributes.classify_span(span.attributes)
    try:
        tokens = span_attributes.extract_span_tokens(span.attributes)
    except InputError as error:
        raise InputError(f"trace {span.trace_id}, span {span.span_id}: {error}") from None
    is_call = tokens is not None or kind is SpanKind.CALL
    if not (is_call or span_attributes.has_unrecognized_usage(span.attributes)):
        return None
    ancestors, child = list[Span](), span
    while parent := spans.get((span.trace_id, child.parent_id)):
        ancestors.append(child := parent)
        limits.check_limit(f"trace {span.trace_id}", len(ancestors), limits.NESTING, "nested spans")
    return _Candidate(span, ancestors, kind, tokens)


def _find_parallel_copies(candidates: Iterable[_Candidate]) -> Iterator[Span]:
    """Yield each GenAI span whose call is also an OpenInference span, possibly in another trace.

    The spans must overlap in time as well, because mock servers reuse response ids.
    """
    originals, copies = defaultdict[str, list[Span]](list), []
    calls = [c.span for c in candidates if c.kind is SpanKind.CALL and c.tokens is not None]
    for span in sorted(calls, key=lambda span: span.start_time):
        stored_id, attribute_id = span_attributes.get_response_ids(span.attributes)
        if stored_id:
            originals[stored_id].append(span)
        elif attribute_id:
            copies.append((attribute_id, span))
    for response_id, span in copies:
        for original in originals[response_id]:
            if original.start_time <= span.end_time and span.start_time <= original.end_time:
                originals[response_id].remove(original)
                yield span
                break


def _select_calls(candidates: Mapping[Span, _Candidate]) -> dict[Span, Tokens]:
    """Return the spans to count, deciding on each after all of its descendants."""
    selected: dict[Span, Tokens] = {}
    nested_calls = defaultdict[Span, list[_NestedCall]](list)
    for candidate in sorted(candidates.values(), key=lambda c: -len(c.ancestors)):
        if _is_reported_by_ancestor(candidate, candidates):
            continue
        if (tokens := _find_own_tokens(candidate, nested_calls[candidate.span])) is None:
            continue
        selected[candidate.span] = tokens
        for ancestor, is_inside_tool in _walk_ancestors(candidate):
            nested_calls[ancestor].append(_NestedCall(candidate.tokens and tokens, is_inside_tool))
    return selected


def _walk_ancestors(candidate: _Candidate) -> Iterator[tuple[Span, bool]]:
    """Yield each ancestor, and whether a tool's span lies between it and `candidate`."""
    is_inside_tool = candidate.kind is SpanKind.TOOL
    for ancestor in candidate.ancestors:
        yield ancestor, is_inside_tool
        is_inside_tool |= span_attributes.classify_span(ancestor.attributes) is SpanKind.TOOL


def _is_reported_by_ancestor(candidate: _Candidate, candidates: Mapping[Span, _Candidate]) -> bool:
    """Return whether a successful span without usage is the inner half of a call that has it."""
    if candidate.tokens is not None or _has_failed(candidate.span):
        return False
    return any(
        outer.tokens is not None and outer.kind in (SpanKind.CALL, SpanKind.UNSPECIFIED)
        for ancestor, is_inside_tool in _walk_ancestors(candidate)
        if not is_inside_tool and (outer := candidates.get(ancestor))
    )


def _find_own_tokens(candidate: _Candidate, nested_calls: list[_NestedCall]) -> Tokens | None:
    """Return the usage that the calls inside a span do not already report, or None."""
    tokens = candidate.tokens
    if tokens is None:
        is_wrapper = any(not call.is_inside_tool for call in nested_calls)
        return None if is_wrapper else Tokens()
    every = [call.tokens for call in nested_calls if call.tokens]
    direct = [call.tokens for call in nested_calls if call.tokens and not call.is_inside_tool]
    if candidate.kind is SpanKind.CALL:
        # A wrapper reports the sum of the calls inside it or, if it retries, one of them.
        groups = [direct, *([each] for each in direct)] if direct else []
        return None if any(_is_sum_of(tokens, group) for group in groups) else tokens
    if every and _is_sum_of(tokens, every):
        return None
    if not direct:
        return tokens
    # A larger sum shows calls that were not exported, and whose model is unknown.
    return Tokens() if _exceeds_sum(tokens, every) else None


def _is_sum_of(outer: Tokens, inner: list[Tokens]) -> bool:
    """Compare by input, which some instrumentations report without the prompt cache."""
    if outer.input_tokens is None or any(each.input_tokens is None for each in inner):
        return outer.output_tokens in (None, sum(each.output_tokens or 0 for each in inner))
    inner_input = sum(each.input_tokens or 0 for each in inner)
    cache_tokens = sum(each.cache_tokens for each in inner)
    return outer.input_tokens - inner_input in (0, outer.cache_tokens, -cache_tokens)


def _exceeds_sum(outer: Tokens, inner: list[Tokens]) -> bool:
    return (outer.input_tokens or 0) > sum(each.input_tokens or 0 for each in inner)


def _has_failed(span: Span) -> bool:
    return span.has_error_status or "error.type" in span.attributes


def _resolve_cache_lifetime(
    tokens: Tokens, model: str | None, declared_lifetime: str | None
) -> dict[str, Any]:
    """Return the columns that describe cache writes whose lifetime the usage does not give.

    A request to Claude selects the lifetime, and instrumentations drop that `cache_control` field
    from the messages that they store, so its absence is no evidence of the five-minute default.
    """
    if tokens.reports_lifetime or not tokens.cache_write_tokens:
        return {}
    if "claude" not in (model or "").lower() and declared_lifetime is None:
        return {}
    if declared_lifetime == "1h":
        return {"cache_write_1h_tokens": tokens.cache_write_tokens}
    return {"is_lifetime_unknown": declared_lifetime is None}


def _build_rows(candidate: _Candidate, tokens: Tokens) -> Iterator[dict[str, Any]]:
    span = candidate.span
    sources = [span.resource, *(s.attributes for s in [*reversed(candidate.ancestors), span])]
    inherited = {
        name: source[ATTRIBUTE_PREFIX + name]
        for source in sources
        for name in (*_INHERITED_COLUMNS, "cache_lifetime")
        if source.get(ATTRIBUTE_PREFIX + name) not in (None, "")
    }
    if (lifetime := inherited.pop("cache_lifetime", None)) not in (None, "5m", "1h"):
        raise InputError(
            f"trace {span.trace_id}, span {span.span_id}: {ATTRIBUTE_PREFIX}cache_lifetime must "
            f"be 5m or 1h, not {lifetime!r:.80}."
        )
    model = span_attributes.get_model(span.attributes)
    for index, (iteration_model, iteration_tokens) in enumerate(tokens.list_iterations(model)):
        yield {
            **dict.fromkeys(_INHERITED_COLUMNS),
            **iteration_tokens.to_columns(),
            **_resolve_cache_lifetime(iteration_tokens, iteration_model, lifetime),
            "role": "unknown",
            "provider": span_attributes.find_provider(span.attributes),
            "service_tier": tokens.service_tier,
            "batch": tokens.batch,
            **inherited,
            "model": iteration_model,
            "call_id": f"{span.trace_id}-{span.span_id}-{index}",
            "trace_id": span.trace_id,
            "status": "error" if _has_failed(span) else "ok",
            "timestamp": span.start_time,
            "seconds": (span.end_time - span.start_time).total_seconds(),
        }
