"""Parsers for verdicts, numbers and dates in their common spellings.

The parsers take the distinct texts of one column, because its other values often determine what
`1,234` or `03/04/2026` means. They raise `CellError`, to which the caller adds the row.
"""

import math
import re
import warnings
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from evalplan.errors import InputError

PASS = {"pass", "passed", "true", "yes", "y", "t", "ok", "success", "correct", "✓", "✔", "✅"}
FAIL = {"fail", "failed", "false", "no", "n", "f", "failure", "incorrect", "✗", "✘", "❌"}
BLANK = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"}
NO_VERDICT = BLANK | {"none", "error", "errored", "skip", "skipped", "cancelled", "canceled"}
WORDS = dict.fromkeys(PASS, 1.0) | dict.fromkeys(FAIL, 0.0) | dict.fromkeys(NO_VERDICT, math.nan)
MIN_YEAR, MAX_YEAR = 1970, 2199  # A date outside these is a placeholder or a misread number.

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_PLAIN_INTEGER = re.compile(r"(-?[0-9]{1,15})?")
_PLAIN_DECIMAL = re.compile(r"(-?[0-9]{1,15}(\.[0-9]+)?(e-[0-9]+)?)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_AMBIGUOUS_MARK = "in which the mark may be for decimals or thousands."
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b,?(.*)")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)


class CellError(InputError):
    """`text` cannot be parsed. The caller puts `COLUMN is ` before the message."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(f"{text!r:.80}, {cause}")
        self.text = text


def to_text(value: object) -> str:
    """Return a cell of any type as the text that a CSV file would hold."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(re.sub(r"[\s,.'%]", "", text)))


def parse_numbers(
    texts: Sequence[str], *, whole: bool = False, semicolons: bool = False
) -> np.ndarray:
    """Return floats, with NaN for blanks. In `whole` numbers, `1,234` and `1.234` are both 1234.

    `semicolons` is true for a semicolon-delimited file, in which a point may group thousands.
    Elsewhere, a whole number such as `2.000` is refused unless another value shows what the
    point means.
    """
    is_plain = (_PLAIN_INTEGER if whole or semicolons else _PLAIN_DECIMAL).fullmatch
    if all(map(is_plain, texts)):
        return np.array([float(text or "nan") for text in texts])
    stripped = [re.sub(r"[\s'\u2019%]", "", text).replace("−", "-") for text in texts]
    decimal = _infer_decimal_mark(texts, stripped, whole, semicolons)
    numbers = np.full(len(texts), np.nan)
    for position, (text, digits) in enumerate(zip(texts, stripped, strict=True)):
        if text.casefold() in BLANK or text == "None":
            continue
        integer, point, fraction = digits.partition(decimal) if decimal else (digits, "", "")
        if any(pattern.fullmatch(integer) for pattern in _GROUPED.values()):
            integer = re.sub("[.,]", "", integer)
        elif decimal == "," and "." in integer and not point:
            integer, point, fraction = integer.partition(".")
        elif decimal == "." and "," in integer and not point:
            integer, point, fraction = integer.partition(",")
        plain = f"{integer}.{fraction}" if point else integer
        if not _NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
            raise CellError(text, "which is not a number.")
        numbers[position] = float(plain) / (100 if text.endswith("%") else 1)
        if whole and not numbers[position].is_integer():
            raise CellError(text, "which is not a whole number.")
    return numbers


def _infer_decimal_mark(
    texts: Sequence[str], stripped: list[str], whole: bool, semicolons: bool
) -> str:
    """Return the decimal mark that the values imply, or "" if all marks group thousands."""
    marks, ambiguous = set(), {}
    for text, digits in zip(texts, stripped, strict=True):
        if found := re.findall("[.,]", digits):
            if not _GROUPED[found[-1]].fullmatch(digits):
                marks.add(found[-1])
            elif len(found) > 1:
                marks.add("," if found[-1] == "." else ".")
            else:
                ambiguous[found[-1]] = text
    if len(marks) == 1:
        return marks.pop()
    if whole and not marks:
        with_point = [digits for digits in stripped if "." in digits]
        if with_point and not semicolons and all(each.endswith(".000") for each in with_point):
            raise CellError(ambiguous["."], f"{_AMBIGUOUS_MARK} Write it without a separator.")
        return ""
    if example := ambiguous.get(",") or ((semicolons or marks) and ambiguous.get(".")):
        raise CellError(example, f"{_AMBIGUOUS_MARK} Write 1234.5.")
    return "."


def parse_verdicts(texts: Sequence[str]) -> np.ndarray:
    """Return 1.0, 0.0 or NaN for no verdict."""
    verdicts = np.array([WORDS.get(text.casefold(), np.inf) for text in texts], dtype=float)
    indices = np.flatnonzero(np.isinf(verdicts))
    remaining = [texts[index] for index in indices.tolist()]
    numbers = parse_numbers([text if is_number(text) else "" for text in remaining])
    for text, number in zip(remaining, numbers, strict=True):
        if number not in (0, 1):
            raise CellError(text, "which is neither pass nor fail. Leave it empty for no verdict.")
    verdicts[indices] = numbers
    return verdicts


def parse_times(texts: Sequence[str] | pd.Index) -> pd.DatetimeIndex:
    """Return times in UTC, with NaT for blanks. A time without a zone is in UTC."""
    given = pd.Series(texts, dtype="string")
    iso = given.where(given.str.match(r"\d{4}-\d\d-\d\d"))
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    times = times.astype("datetime64[us, UTC]")
    rest = given[times.isna() & ~given.str.lower().isin(BLANK | {"none"})]
    if len(rest):
        day_first = _infer_day_first(rest.tolist())
        parsed = [_parse_time(text, day_first) for text in rest]
        times[rest.index] = pd.to_datetime(parsed, utc=True).as_unit("us")
    return pd.DatetimeIndex(times)


def looks_like_date(text: str) -> bool:
    return bool(re.match(r"\d{4}([-/.])\d\d?\1\d\d?", text) or _DAY_AND_MONTH.fullmatch(text))


def _infer_day_first(texts: list[str]) -> bool:
    dates = [match for text in texts if (match := _DAY_AND_MONTH.fullmatch(text))]
    day_first = [match[0] for match in dates if int(match[1]) > 12 or match[2] == "."]
    month_first = [match[0] for match in dates if int(match[3]) > 12]
    ambiguous = [match[0] for match in dates if int(match[1]) != int(match[3])]
    advice = "Write dates as YYYY-MM-DD."
    if day_first and month_first:
        cause = f"with the month first, but {day_first[0]!r} has the day first. {advice}"
        raise CellError(month_first[0], cause)
    if ambiguous and not day_first and not month_first:
        cause = f"which is ambiguous: the day or the month may come first. {advice}"
        raise CellError(ambiguous[0], cause)
    return bool(day_first)


def _parse_time(text: str, day_first: bool) -> pd.Timestamp:
    spelled = text
    try:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # A spreadsheet's count of days.
            days = pd.Timedelta(days=float(text.replace(",", ".")))
            return (pd.Timestamp("1899-12-30", tz="UTC") + days).round("s")
        if match := re.fullmatch(r"(\d{10})(?:[.,](\d+)|((?:\d{3}){0,3}))", text):  # Unix time.
            return pd.Timestamp(float(f"{match[1]}.{match[2] or match[3]}"), unit="s", tz="UTC")
        if match := _DAY_AND_MONTH.fullmatch(text):
            day, month = (match[1], match[3]) if day_first else (match[3], match[1])
            year = int(match[4]) + (2000 if len(match[4]) == 2 else 0)
            spelled = f"{date(year, int(month), int(day))} {match[5]}".strip()
        named = _MONTH_NAME.search(text) and len(re.findall(r"\d+", text.split(":")[0])) >= 2
        if named or looks_like_date(spelled) or re.match(r"\d{8}", text):
            with warnings.catch_warnings(action="error"):  # Such as a zone that would be ignored.
                # dateutil reads GMT+2 as POSIX does, two hours behind.
                time = pd.Timestamp(re.sub(r"(GMT|UTC)(?=[-+]\d)", "", spelled))
            if MIN_YEAR <= time.year <= MAX_YEAR:
                return time.tz_convert("UTC") if time.tzinfo else time.tz_localize("UTC")
    except ValueError, OverflowError, Warning:
        pass
    raise CellError(text, "which is not a date. Write it like 2026-03-04 or 2026-03-04T02:00Z.")
