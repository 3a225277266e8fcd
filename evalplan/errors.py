"""The exceptions that users see, and the argument checks that raise them.

A message names a Python parameter in backticks, alone or with a value: `threshold`,
`scale=(1, 5)`. The command line replaces it with the option of the running command.
"""

from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """A file or an argument cannot be used. The message names the location and the cause.

    Example:
        >>> ep.required_cases(8)
        Traceback (most recent call last):
        evalplan.errors.InputError: `regression` must be between 0 and 1, not 8. For 8%, write 0.08.
    """


class HarnessError(RuntimeError):
    """The harness crashed, timed out or returned results other than the requested ones.

    Example:
        >>> issubclass(ep.HarnessError, RuntimeError)
        True
    """


def check_fraction(name: str, value: float, *, closed: bool = False) -> float:
    """Return `value` if it is in (0, 1), or in [0, 1] with `closed`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{_quote_name(name)} must be a number between 0 and 1, not {value!r}.")
    if 0 < value < 1 or (closed and value in (0, 1)):
        return float(value)
    hint = f" For {value:g}%, write {value / 100:g}." if 1 <= value <= 100 else ""
    raise InputError(f"{_quote_name(name)} must be between 0 and 1, not {value:g}.{hint}")


def check_count(name: str, value: int, *, min_value: int = 1) -> int:
    """Return `value` if it is an integer of at least `min_value`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < min_value:
        raise InputError(
            f"{_quote_name(name)} must be a whole number of at least {min_value}, not {value!r}."
        )
    return int(value)


def format_list(values: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` values for a message: `a, b, c and 4 more`."""
    names = [repr(name) if "`" in name else name for name in map(str, values)]
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def _quote_name(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else name
