"""Retries of one call at a time, with backoff and a cap for each run."""

import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import tenacity

from evalplan.errors import check_count, check_fraction
from evalplan.recording.context import get_context
from evalplan.recording.recorder import CURRENT_ATTEMPT

# Rate limits reset each minute, so a longer backoff gains nothing.
_MAX_WAIT_SECONDS = 60


def is_transient(error: BaseException) -> bool:
    """Return whether a retry could succeed.

    Client libraries share no base class, so errors are recognized by status code or class name.

    Args:
        error: The exception that a call raised.

    Returns:
        True for a timeout, a lost connection, or HTTP 408, 429 or 5xx.

    Example:
        >>> from evalplan import recording
        >>> recording.is_transient(TimeoutError()), recording.is_transient(KeyError())
        (True, False)
    """
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(response, "status_code", None)
    for name in ("status_code", "status", "code"):
        status = status if isinstance(status, int) else getattr(error, name, None)
    if isinstance(status, int):
        return status in (408, 429) or status >= 500
    if isinstance(reason := getattr(error, "reason", None), BaseException):  # urllib
        return is_transient(reason)
    names = " ".join(base.__name__ for base in type(error).__mro__)
    return any(word in names for word in ("Timeout", "Connect", "NetworkError", "RemoteProtocol"))


class Retries:
    """Retries a call with exponential backoff and full jitter, within a budget for each run.

    When the budget or `max_attempts` is exhausted, the original exception is raised. The budget
    is counted for each run id, across the threads and tasks of one process.

    Args:
        calls: The number of calls that a run plans to make.
        cap: The retries that a run may make, as a fraction of `calls`, rounded down.
        max_attempts: The maximum number of attempts of one call.
        first_wait: The maximum wait before the first retry, in seconds. It doubles each time.
        when: Takes an exception, and returns whether to retry it.

    Attributes:
        max_retries: The budget of each run.

    Example:
        >>> from evalplan import recording
        >>> retries = recording.Retries(calls=1200, cap=0.1)
        >>> retries.call(len, "abc"), retries.retry_count, retries.max_retries
        (3, 0, 120)
    """

    def __init__(
        self,
        calls: int,
        *,
        cap: float = 0.1,
        max_attempts: int = 4,
        first_wait: float = 1.0,
        when: Callable[[BaseException], bool] = is_transient,
    ) -> None:
        cap_fraction = Decimal(str(check_fraction("cap", cap, closed=True)))
        self.max_retries = int(cap_fraction * check_count("calls", calls))
        self.max_attempts = check_count("max_attempts", max_attempts)
        self._retry_counts: Counter[str | None] = Counter()
        self._lock = threading.Lock()
        self._policy: dict[str, Any] = {
            "retry": tenacity.retry_if_exception(when),
            "stop": self._should_stop,
            "wait": tenacity.wait_random_exponential(first_wait, _MAX_WAIT_SECONDS),
            "reraise": True,
        }

    @property
    def retry_count(self) -> int:
        """The number of retries that the run in scope has made."""
        return self._retry_counts[get_context().run_id]

    def call[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call a function, and retry it after a transient error.

        Args:
            function: Makes and records one model call.
            *args: Positional arguments for `function`.
            **kwargs: Keyword arguments for `function`.

        Returns:
            The result of the first attempt that succeeds.
        """
        for attempt in tenacity.Retrying(**self._policy):
            with attempt, _set_attempt_number(attempt):
                result = function(*args, **kwargs)
        return result

    async def call_async[T](
        self, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> T:
        """Await a coroutine function, and retry it after a transient error.

        Args:
            function: Makes and records one model call.
            *args: Positional arguments for `function`.
            **kwargs: Keyword arguments for `function`.

        Returns:
            The result of the first attempt that succeeds.
        """
        async for attempt in tenacity.AsyncRetrying(**self._policy):
            with attempt, _set_attempt_number(attempt):
                result = await function(*args, **kwargs)
        return result

    def _should_stop(self, state: tenacity.RetryCallState) -> bool:
        run_id = get_context().run_id
        with self._lock:
            is_exhausted = self._retry_counts[run_id] >= self.max_retries
            if is_exhausted or state.attempt_number >= self.max_attempts:
                return True
            self._retry_counts[run_id] += 1
            return False


@contextmanager
def _set_attempt_number(attempt: tenacity.AttemptManager) -> Iterator[None]:
    token = CURRENT_ATTEMPT.set(attempt.retry_state.attempt_number)
    try:
        yield
    finally:
        CURRENT_ATTEMPT.reset(token)
