"""Numbers as text: rounded, with their unit."""

import math
from decimal import Decimal


def format_percent(fraction: float, digits: int = 0) -> str:
    """Return `0.853` as `85%`. A fraction strictly between 0 and 1 is never rounded to either."""
    if math.isnan(fraction):
        return "unknown"
    step = 10.0 ** -(digits + 2)
    if 1 - step / 2 <= fraction < 1:
        return f">{1 - step:.{digits}%}"
    if 0 < fraction <= step / 2:
        return f"<{step:.{digits}%}"
    return f"{fraction:.{digits}%}"


def format_points(difference: float) -> str:
    """Return `0.08` as `8 points`, and `0.0355` as `3.6 points`."""
    if math.isnan(difference):
        return "unknown"
    rounded = round(100 * difference, 1) + 0.0
    return f"{rounded:g} point{'' if rounded == 1 else 's'}"


def format_dollars(amount: Decimal | float) -> str:
    """Return whole dollars from $100, cents from 10 cents, and three digits below that."""
    size = abs(float(amount))
    if size >= 100:
        text = f"{math.floor(size + 0.5):,}"
    elif size >= 0.1 or size == 0:
        text = f"{size:.2f}"
    else:
        text = f"{size:.{2 - math.floor(math.log10(size))}f}".rstrip("0").ljust(4, "0")
    return f"-${text}" if amount < 0 else f"${text}"


def format_duration(seconds: float) -> str:
    """Return `100` as `100 s`, and `3200` as `53 min`."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_count(number: float, noun: str, plural: str = "") -> str:
    """Return `(1200, "case")` as `1,200 cases`."""
    return f"{number:,.0f} {noun if round(number) == 1 else plural or noun + 's'}"
