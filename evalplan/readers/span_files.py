"""Parsing of exported OpenTelemetry traces: OTLP JSON, and the Python console exporter's output."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from evalplan.errors import InputError
from evalplan.tables import documents, limits
from evalplan.tables.sources import JSON_LINES_SUFFIXES
lazy from evalplan.tables.json_lines import find_complete_size

_SIGNATURE = re.compile(
    rb'"resourceSpans"\s*:|"context"\s*:\s*\{\s*"(trace_id".*?"span_id|span_id".*?"trace_id)"',
    re.DOTALL,
)
# Both formats name themselves in the first object's leading keys.
_SIGNATURE_BYTES = 2048
_WHITESPACE = re.compile(r"\s*")
_OTLP_ERROR_CODES = (2, "STATUS_CODE_ERROR")


@dataclass(frozen=True, eq=False)
class Span:
    """One exported span, with the attributes of its resource."""

    trace_id: str
    span_id: str
    parent_id: str
    start_time: datetime
    end_time: datetime
    has_error_status: bool
    attributes: dict[str, Any]
    resource: dict[str, Any]


def is_span_export(path: Path) -> bool:
    """Return whether `path` holds spans in a supported format."""
    if path.suffix.lower() not in (".json", *JSON_LINES_SUFFIXES) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURE.search(file.read(_SIGNATURE_BYTES)))


def read_spans(path: Path) -> Iterator[Span]:
    """Yield every span in `path`."""
    for document in _read_documents(path):
        try:
            for item in document if isinstance(document, list) else [document]:
                if "context" in item:
                    yield _parse_console_span(item)
                for group in item.get("resourceSpans") or ():
                    resource = _parse_otlp_attributes(group.get("resource") or {})
                    for scope in group.get("scopeSpans") or ():
                        for span in scope.get("spans") or ():
                            yield _parse_otlp_span(span, resource)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{path}: not a valid export of spans ({cause}).") from None


def _read_documents(path: Path) -> Iterator[Any]:
    """Yield concatenated JSON values, each of which can span several lines."""
    documents.check_size(path, limits.DOCUMENT_BYTES)
    content = path.read_bytes()
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        content = content[: find_complete_size(path)]
    try:
        text = content.decode("utf-8-sig")
        decoder, position = json.JSONDecoder(), 0
        while (whitespace := _WHITESPACE.match(text, position)) and whitespace.end() < len(text):
            document, position = decoder.raw_decode(text, whitespace.end())
            yield document
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from None


def _parse_otlp_span(span: dict[str, Any], resource: dict[str, Any]) -> Span:
    return Span(
        trace_id=_check_id(span["traceId"]),
        span_id=_check_id(span["spanId"]),
        parent_id=str(span.get("parentSpanId") or ""),
        start_time=_parse_unix_nanoseconds(span["startTimeUnixNano"]),
        end_time=_parse_unix_nanoseconds(span["endTimeUnixNano"]),
        has_error_status=(span.get("status") or {}).get("code") in _OTLP_ERROR_CODES,
        attributes=_parse_otlp_attributes(span),
        resource=resource,
    )


def _parse_unix_nanoseconds(value: int | str) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(value) // 1000)


def _parse_otlp_attributes(holder: dict[str, Any]) -> dict[str, Any]:
    """OTLP wraps each value in its type, as in `{"intValue": "12"}`."""
    pairs = holder.get("attributes") or ()
    return {str(p["key"]): next(iter((p.get("value") or {}).values()), None) for p in pairs}


def _parse_console_span(span: dict[str, Any]) -> Span:
    return Span(
        trace_id=_check_id(span["context"]["trace_id"]).removeprefix("0x"),
        span_id=_check_id(span["context"]["span_id"]).removeprefix("0x"),
        parent_id=(span.get("parent_id") or "").removeprefix("0x"),
        start_time=datetime.fromisoformat(span["start_time"]),
        end_time=datetime.fromisoformat(span["end_time"]),
        has_error_status=(span.get("status") or {}).get("status_code") == "ERROR",
        attributes=dict(span.get("attributes") or {}),
        resource=dict((span.get("resource") or {}).get("attributes") or {}),
    )


def _check_id(value: Any) -> str:
    """Spans without ids would all be taken for copies of one span."""
    if not isinstance(value, str) or not value:
        raise ValueError(f"a trace or span id is {value!r}")
    return value
