"""The ledger: one line of JSON for each model call, with no price and no prompt."""

import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from evalplan.errors import InputError, check_count
from evalplan.recording.context import get_context
from evalplan.recording.providers import normalize_tiers
from evalplan.recording.responses import extract_tokens, infer_status
from evalplan.recording.tokens import Tokens

# Version 2 adds columns that change a call's price, so a reader of version 1 must refuse it.
LEDGER_VERSION = 2
STATUSES = ("ok", "error", "cached")
CURRENT_ATTEMPT: ContextVar[int] = ContextVar("evalplan.attempt", default=1)

_file_by_directory: dict[Path, Path] = {}
_write_lock = threading.Lock()


@dataclass
class Call:
    """A call in progress, as `Recorder.call` yields it.

    Attributes:
        tokens: The usage, which is unknown until `read` receives a response that reports it.
        status: The status to record unless the `with` block raises an exception.

    Example:
        >>> from evalplan import recording
        >>> call = recording.Call()
        >>> response = call.read({"usage": {"input_tokens": 1900, "output_tokens": 190}})
        >>> call.tokens.output_tokens
        190
    """

    tokens: Tokens = field(default_factory=Tokens)
    status: str = "ok"

    def read[T](self, response: T) -> T:
        """Extract the usage from `response`. A stream chunk without usage changes nothing.

        Args:
            response: Any value that `extract_tokens` accepts.

        Returns:
            `response`, unchanged.
        """
        tokens = extract_tokens(response)
        if self.tokens.is_unknown or not tokens.is_unknown:
            self.tokens, self.status = tokens, infer_status(response)
        return response


class Recorder:
    """Appends calls to a ledger, which is a directory of JSON Lines files.

    Each process writes its own file, so ledgers from several machines merge by copying. A line
    has reached the operating system when `record` returns, so killing the process cannot lose it.

    Args:
        directory: The ledger. It is created if it does not exist.
        merged: Marks the pull request in scope as merged. Set it for the run after a merge.

    Example:
        >>> from evalplan import recording
        >>> recorder = recording.Recorder("ledger")
        >>> with recorder.call("judge", "large") as call:
        ...     response = call.read({"usage": {"input_tokens": 1000, "output_tokens": 100}})
        >>> float(ep.cost("ledger", {"large": {"input": 2, "output": 10}}).total)
        0.003
    """

    def __init__(self, directory: str | Path, *, merged: bool = False) -> None:
        self.directory, self.merged = Path(directory).absolute(), merged
        if self.directory.suffix == ".jsonl" or self.directory.is_file():
            raise InputError(f"{directory}: a ledger is a directory, such as 'ledger', not a file.")
        self.directory.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def call(
        self,
        role: str,
        model: str,
        *,
        criterion: str | None = None,
        batch: bool = False,
        provider: str | None = None,
        service_tier: str | None = None,
    ) -> Iterator[Call]:
        """Time a `with` block and record it as one call, which is an error if the block raises.

        Args:
            role: `"judge"`, or a function of the system under test, such as `"answer"`.
            model: The name by which the call is priced.
            criterion: The criterion that a judge call grades.
            batch: Whether the call is billed as part of a batch.
            provider: The provider that bills the call. It overrides the response's.
            service_tier: The requested tier, for a response that does not report its own.

        Yields:
            A `Call`. Pass the response to its `read` method.
        """
        _check_names(role=role, model=model)
        _check_optional_names(provider=provider, service_tier=service_tier)
        call, status, start_time = Call(), "error", time.perf_counter()
        try:
            yield call
            status = call.status
        finally:
            self.record(
                role,
                model,
                call.tokens,
                criterion=criterion,
                status=status,
                batch=batch,
                provider=provider,
                service_tier=service_tier,
                seconds=time.perf_counter() - start_time,
            )

    def record(
        self,
        role: str,
        model: str,
        usage: Any = None,
        *,
        criterion: str | None = None,
        status: str | None = None,
        attempt: int | None = None,
        batch: bool = False,
        provider: str | None = None,
        service_tier: str | None = None,
        seconds: float | None = None,
    ) -> None:
        """Record a call that has ended.

        Args:
            role: `"judge"`, or a function of the system under test, such as `"answer"`.
            model: The name by which the call is priced.
            usage: `Tokens`, or any value that `extract_tokens` accepts.
            criterion: The criterion that a judge call grades.
            status: `"ok"`, `"error"` or `"cached"`. The default is inferred from `usage`.
            attempt: The attempt number, from 1. The default is that of the enclosing `Retries`.
            batch: Whether the call is billed as part of a batch. A line of batch output always is.
            provider: The provider that bills the call. It overrides the response's.
            service_tier: The requested tier, for a response that does not report its own.
            seconds: The duration of the call.
        """
        _check_names(role=role, model=model)
        _check_optional_names(provider=provider, service_tier=service_tier)
        if status not in (None, *STATUSES):
            raise InputError(f"`status` must be ok, error or cached, not {status!r}.")
        if seconds is not None and not 0 <= seconds < float("inf"):
            raise InputError(f"`seconds` must be finite and at least 0, not {seconds!r}.")
        tokens = extract_tokens(usage)
        service_tier, is_batch_tier = normalize_tiers(tokens.resolve_tier(service_tier))
        attempt = check_count("attempt", CURRENT_ATTEMPT.get() if attempt is None else attempt)
        start_time = datetime.now(UTC) - timedelta(seconds=seconds or 0)
        shared_columns = {
            "ledger_version": LEDGER_VERSION,
            "timestamp": start_time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            **vars(get_context()),
            "merged": True if self.merged else None,
            "role": role,
            "criterion": criterion,
            "attempt": attempt,
            "status": status or infer_status(usage),
            "provider": provider or tokens.provider,
            "service_tier": service_tier,
            "batch": bool(batch or tokens.batch or is_batch_tier),
            "seconds": None if seconds is None else round(seconds, 4),
        }
        # Each iteration has its own line: its model, or its size tier, can differ from the sum's.
        lines = [
            _format_line(shared_columns, iteration_model, iteration_tokens)
            for iteration_model, iteration_tokens in tokens.list_iterations(model)
        ]
        self._append_text("".join(lines))

    def _append_text(self, text: str) -> None:
        with _write_lock:
            # The path is restored only after a complete write, so no line follows a truncated one.
            path = _file_by_directory.pop(self.directory, None)
            path = path or self.directory / _generate_file_name()
            with path.open("ab") as file:
                file.write(text.encode())
            _file_by_directory[self.directory] = path


def _format_line(shared_columns: dict[str, Any], model: str | None, tokens: Tokens) -> str:
    counts = {name: v for name, v in tokens.to_columns().items() if name not in shared_columns}
    event = shared_columns | {"call_id": uuid.uuid4().hex, "model": model} | counts
    known_values = {name: value for name, value in event.items() if value is not None}
    return json.dumps(known_values, separators=(",", ":")) + "\n"


def _generate_file_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:16]}.jsonl"


def _reset_after_fork() -> None:
    """Keep a forked child from sharing its parent's files, or a lock that another thread held."""
    global _write_lock
    _write_lock = threading.Lock()
    _file_by_directory.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def _check_names(**names: object) -> None:
    for parameter, value in names.items():
        if not isinstance(value, str) or not value.strip():
            raise InputError(f"`{parameter}` must be a nonempty string, not {value!r}.")


def _check_optional_names(**names: object) -> None:
    _check_names(**{parameter: value for parameter, value in names.items() if value is not None})
