"""The ids that attribute a call to a run and a case, propagated as W3C baggage."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry import context as otel
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from evalplan.errors import InputError

ATTRIBUTE_PREFIX = "evalplan."
# Four ids of this size still fit the 8,192 bytes of a baggage header when percent-encoded.
MAX_ID_BYTES = 512
_BAGGAGE_VARIABLE = "BAGGAGE"
_IN_SCOPE_KEY = otel.create_key("evalplan")
_PROPAGATOR = W3CBaggagePropagator()


@dataclass(frozen=True)
class Context:
    """The ids that are recorded with each call. An unknown id is None.

    Attributes:
        run_id: The run of the suite.
        case_id: The case.
        trace_id: The trace.
        pull_request: The pull request that the run tests.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(run_id="push-1") as context:
        ...     context
        Context(run_id='push-1', case_id=None, trace_id=None, pull_request=None)
    """

    run_id: str | None = None
    case_id: str | None = None
    trace_id: str | None = None
    pull_request: str | None = None


_ID_NAMES = tuple(field.name for field in fields(Context))


def get_context() -> Context:
    """Return the ids in scope.

    Returns:
        The `Context`. If no scope sets `trace_id`, it is that of the active OpenTelemetry span.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(case_id=7):
        ...     recording.get_context().case_id
        '7'
    """
    ids = _get_active_ids()
    span_context = trace.get_current_span().get_span_context()
    if span_context.is_valid:
        ids.setdefault("trace_id", trace.format_trace_id(span_context.trace_id))
    return Context(**ids)


def scope(
    *,
    run_id: str | int | None = None,
    case_id: str | int | None = None,
    trace_id: str | None = None,
    pull_request: str | int | None = None,
) -> AbstractContextManager[Context]:
    """Set ids for the duration of a `with` block. Nested scopes and asyncio tasks inherit them.

    Args:
        run_id: The run of the suite.
        case_id: The case.
        trace_id: The trace.
        pull_request: The pull request that the run tests.

    Returns:
        A context manager that yields the resulting `Context`.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(run_id="push-1"), recording.scope(case_id="a") as context:
        ...     context.run_id, context.case_id
        ('push-1', 'a')
    """
    arguments = zip(_ID_NAMES, (run_id, case_id, trace_id, pull_request), strict=True)
    ids = {name: str(value) for name, value in arguments if value not in (None, "")}
    for name, value in ids.items():
        if len(value.encode()) > MAX_ID_BYTES:
            raise InputError(f"`{name}` is longer than {MAX_ID_BYTES} bytes: {value[:40]!r}...")
    return _attach_ids(_get_active_ids() | ids)


def carry[T](function: Callable[..., T]) -> Callable[..., T]:
    """Bind a function to the ids in scope, for a thread or a process pool.

    Args:
        function: Any callable.

    Returns:
        A callable that runs `function` with those ids. It can be pickled if `function` can.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(run_id="push-1"):
        ...     bound = recording.carry(recording.get_context)
        >>> bound().run_id
        'push-1'
    """
    return partial(_call_with_ids, _get_active_ids(), function)


def headers() -> dict[str, str]:
    """Return the HTTP headers that propagate the ids in scope to a service of your own.

    Returns:
        The `baggage` header, or an empty dict if there is nothing to propagate.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(run_id="push-1"):
        ...     recording.headers()
        {'baggage': 'evalplan.run_id=push-1'}
    """
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier, _get_otel_context())
    return carrier


def received(headers: Mapping[str, str]) -> AbstractContextManager[Context]:
    """In a server, replace the ids in scope with those of a request, for a `with` block.

    Args:
        headers: The request's HTTP headers.

    Returns:
        A context manager that yields the request's `Context`.

    Example:
        >>> from evalplan import recording
        >>> with recording.received({"Baggage": "evalplan.case_id=a"}) as context:
        ...     context.case_id
        'a'
    """
    header = ",".join(value for name, value in headers.items() if name.lower() == "baggage")
    return _attach_ids(_extract_ids(_parse_baggage(header)))


def environment() -> dict[str, str]:
    """Return the environment that propagates the ids in scope to a subprocess.

    Returns:
        This process's environment with `BAGGAGE` set, for the `env` argument of `subprocess.run`.

    Example:
        >>> from evalplan import recording
        >>> with recording.scope(run_id="push-1"):
        ...     recording.environment()["BAGGAGE"]
        'evalplan.run_id=push-1'
    """
    return {**os.environ, _BAGGAGE_VARIABLE: headers().get("baggage", "")}


def _get_otel_context() -> otel.Context:
    """Return OpenTelemetry's context. Outside any scope, add the ids from the environment."""
    context = otel.get_current()
    if otel.get_value(_IN_SCOPE_KEY, context) or _extract_ids(context):
        return context
    return _build_otel_context(_extract_ids(_parse_baggage(os.environ.get(_BAGGAGE_VARIABLE, ""))))


def _get_active_ids() -> dict[str, str]:
    return _extract_ids(_get_otel_context())


def _parse_baggage(header: str) -> otel.Context:
    return _PROPAGATOR.extract({"baggage": header} if header else {}, otel.Context())


def _extract_ids(context: otel.Context) -> dict[str, str]:
    entries = baggage.get_all(context)
    values = {name: entries.get(ATTRIBUTE_PREFIX + name) for name in _ID_NAMES}
    return {name: str(value) for name, value in values.items() if value}


def _build_otel_context(ids: Mapping[str, str]) -> otel.Context:
    context = otel.set_value(_IN_SCOPE_KEY, True)
    for name in _ID_NAMES:
        if name in ids:
            context = baggage.set_baggage(ATTRIBUTE_PREFIX + name, ids[name], context)
        else:
            context = baggage.remove_baggage(ATTRIBUTE_PREFIX + name, context)
    return context


@contextmanager
def _attach_ids(ids: Mapping[str, str]) -> Iterator[Context]:
    token = otel.attach(_build_otel_context(ids))
    try:
        yield get_context()
    finally:
        otel.detach(token)


def _call_with_ids[T](
    ids: Mapping[str, str], function: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    with _attach_ids(ids):
        return function(*args, **kwargs)
