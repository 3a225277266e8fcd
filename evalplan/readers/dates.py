"""Recognizing dates in run ids, file names and columns that are not declared as times."""

import contextlib
import re
from collections.abc import Iterator
from datetime import date

import pandas as pd

from evalplan.tables import cells

MONTH_PATTERN = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
# The year of a date that has none. It is a leap year, so that every day exists.
PLACEHOLDER_YEAR = 2000
# A date in a cell is no longer than this. Longer text, such as an answer, only mentions one.
_MAX_DATE_LENGTH = 40

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR_FIRST = re.compile(
    r"""
    (?<!\d)(?P<year>20\d\d)
    (?: (?P<mark>[-/._])(?P<month>0?[1-9]|1[0-2])(?P=mark)(?P<day>[0-2]?\d|3[01])
      | (?P<digits>(?!023)(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])) )
    (?: [T\ _-]?(?P<hour>[01]\d|2[0-3])[:.h_-]?(?P<minute>[0-5]\d)
        (?:[:.m_-]?(?P<second>[0-5]\d))? )?
    (?!\d)(?P<zone>(?:\.\d+)?[-+]\d\d:\d\d)?
    """,
    re.VERBOSE,
)
# A two-digit year needs two-digit days and months, or slashes, to differ from a version number.
_YEAR_LAST = re.compile(
    r"(?<![\d.])(?:\d\d?([-/._])\d\d?\1(?:20\d\d|(?<=/)\d\d)"
    r"|(?<!v)(?<!\d-)[0-3]\d([-.])[0-3]\d\2[23]\d(?![-.]\d))"
    rf"(?!\d)(?: {_CLOCK})?"
)
_NAMED_MONTH = re.compile(
    rf"(?<![a-z\d])(?:{_DAY}[ _-]*{MONTH_PATTERN}|{MONTH_PATTERN}[ _-]*{_DAY})"
    rf"(?P<year>(?: {_CLOCK}(?: [a-z]{{3}})?)?,?[ _-]?20\d\d)?(?![a-z\d])",
    re.IGNORECASE,
)
_PERIOD = re.compile(
    r"(?<![a-z\d])(?:(?P<year>20\d\d)-(?:W(?P<week>0[1-9]|[1-4]\d|5[0-3])|0[1-9]|1[0-2])"
    rf"|{MONTH_PATTERN}[ _-]?20\d\d)(?![a-z\d])",
    re.IGNORECASE,
)
_UNIX_TIME = re.compile(r"(?<![\w.])1[5-9]\d{8}(?:\.\d+|(?:\d{3}){0,3})(?!\w)")
_PATTERNS = (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH, _PERIOD, _UNIX_TIME)
_SPREADSHEET_DAY = re.compile(r"4\d{4}(?:[.,]\d+)?")
_WEEKDAY_PREFIX = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_HASH = re.compile(r"(?<![a-z\d])(?=\d*[a-f])[a-f\d]{9,}(?![a-z\d])")


def is_date(text: str, *, named_time: bool = False, named_date: bool = False) -> bool:
    """Return whether a cell is a date. The flags say what the column's name suggests.

    A bare number is a date only under such a name, and so is a date that lacks its year or its day.
    """
    if len(text) > _MAX_DATE_LENGTH:
        return False
    if named_date and _SPREADSHEET_DAY.fullmatch(text):
        return True
    if named_time or named_date:
        return any(pattern.search(text) for pattern in _PATTERNS)
    text = _WEEKDAY_PREFIX.sub("", text)
    if match := _NAMED_MONTH.match(text):
        return bool(match["year"])
    return not text.isdigit() and bool(_YEAR_FIRST.match(text) or _YEAR_LAST.match(text))


def is_time_of_day(text: str) -> bool:
    return bool(re.fullmatch(_CLOCK, text, re.IGNORECASE))


def extract_dates(name: str) -> Iterator[str]:
    """Yield the dates in `name`, the most reliable format first, and within it the last first."""
    name = _HASH.sub(" ", name)
    for pattern in _PATTERNS:
        yield from reversed([match[0] for match in pattern.finditer(name)])
        name = pattern.sub(" ", name)


def parse_readings(texts: list[str]) -> list[pd.DatetimeIndex]:
    """Return the times of `texts`, or two sets of times if the day or the month may come first.

    Raises:
        CellError: A text is not a date.
    """
    normalized = [_normalize_date(text) for text in texts]
    readings = []
    # One more value, which can be read in only one way, selects each reading.
    for selector in ("13/01/2000", "01/13/2000"):
        with contextlib.suppress(cells.CellError):
            readings.append(cells.parse_times([*normalized, selector])[:-1])
    if len(readings) == 2 and not readings[0].equals(readings[1]):
        return readings
    times = readings[0] if readings else cells.parse_times(normalized)
    if times.max().year == PLACEHOLDER_YEAR:
        # Dates without a year may span the new year. The longest gap comes before the first one.
        days = times.dropna().unique().sort_values()
        gaps = days.diff().fillna(days[0] + pd.DateOffset(years=1) - days[-1])
        return [times.where(times >= days[gaps.argmax()], times + pd.DateOffset(years=1))]
    return [times]


def _normalize_date(text: str) -> str:
    """Return a date from a file name or a heading in a form that `cells.parse_times` reads."""
    if match := _YEAR_FIRST.fullmatch(text):
        digits = match["digits"]
        month, day = (digits[:2], digits[2:]) if digits else match.group("month", "day")
        clock = ":".join(match[name] or "00" for name in ("hour", "minute", "second"))
        return f"{match['year']}-{month:0>2}-{day:0>2}T{clock}{match['zone'] or ''}"
    if match := _PERIOD.fullmatch(text):
        if match["week"]:
            monday = date.fromisocalendar(int(match["year"]), 1, 1)
            return str(pd.Timestamp(monday) + pd.Timedelta(weeks=int(match["week"]) - 1))
        return f"{text}-01" if match["year"] else f"1 {text[:3]} {text[-4:]}"
    if (match := _NAMED_MONTH.fullmatch(text)) and ":" not in text:
        words = " ".join(re.findall(rf"\d+|{MONTH_PATTERN}", text, re.IGNORECASE))
        return words if match["year"] else f"{words} {PLACEHOLDER_YEAR}"
    return "" if text.casefold() in cells.NO_VERDICT else text.replace("_", "-")
