"""Decomposition of a change in spend by the logarithmic mean Divisia index (LMDI).

The cost of one token type is a product: runs × cases per run × calls per case × attempts per
call × tokens per attempt × price. Each factor gets a part of the change in proportion to its log
ratio, so the parts add up exactly and do not depend on the order of the factors.
"""

import math
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pandas as pd

from evalplan.costs.priced_usage import PricedUsage, count_calls
from evalplan.costs.pricing import UNPRICED
from evalplan.costs.tariffs import to_datetime

MAX_PERIOD_WEEKS = 4  # A longer period would hide a recent change.
VOLUME_CAUSES = ("runs", "cases_per_run", "calls_per_case", "retries")
CAUSES = (*VOLUME_CAUSES, "prompts", "outputs", "prices")
_MIN_LOG_RATIO = 1e-9  # Below it, the logarithmic mean is replaced by its limit.


@dataclass(frozen=True)
class Growth:
    """The `weeks` from `since`, compared with as many before them. Dollars are per week."""

    weeks: int
    since: date
    before: Decimal
    after: Decimal
    causes: dict[str, float]


def decompose_growth(usage: PricedUsage) -> Growth | None:
    """Return None unless two periods of at least a week both have priced calls."""
    last_day, first_day = usage.groups["day"].max(), usage.groups["day"].min()
    if pd.isna(last_day):
        return None
    if not (weeks := min(int(last_day - first_day + 1) // 14, MAX_PERIOD_WEEKS)):
        return None
    groups = usage.billed[usage.billed["tariff"] != UNPRICED]
    age = (last_day - groups["day"]) // (7 * weeks)
    periods = groups[age == 1], groups[age == 0]
    has_cases = all((usage.count_cases(period) > 0).all() for period in periods)
    volumes = [_count_volumes(usage, period, has_cases) for period in periods]
    if not all(volumes[0] + volumes[1]):
        return None
    old, new = (usage.pricer.sum_by_token_type(period) for period in periods)
    causes = dict.fromkeys(CAUSES, 0.0)
    for token_type in old:
        names = [*VOLUME_CAUSES, "outputs" if token_type == "output" else "prompts", "prices"]
        before = [*volumes[0], old[token_type][0], float(old[token_type][1])]
        after = [*volumes[1], new[token_type][0], float(new[token_type][1])]
        for name, change in zip(names, _compute_lmdi(before, after), strict=True):
            causes[name] += change / weeks
    dollars = [usage.pricer.sum_dollars(period) / weeks for period in periods]
    since = to_datetime(last_day - 7 * weeks + 1).date()
    return Growth(weeks, since, dollars[0], dollars[1], causes)


def _count_volumes(usage: PricedUsage, groups: pd.DataFrame, has_cases: bool) -> list[float]:
    """Return the numbers of runs, cases, calls, and attempts that used tokens."""
    case_counts = usage.count_cases(groups)
    return [
        len(case_counts),
        case_counts.sum() if has_cases else len(case_counts),
        count_calls(groups, ~groups["is_retry"]),
        count_calls(groups, groups["input_tokens"] + groups["output_tokens"] > 0),
    ]


def _compute_lmdi(before: list[float], after: list[float]) -> list[float]:
    """Split the change in the last of some cumulative products among their factors."""
    change = after[-1] - before[-1]
    if not (before[-1] and after[-1] and before[-2] and after[-2]):
        # A token type appeared or disappeared, or was free in one period.
        is_price_change = bool(before[-2] and after[-2])
        last_parts = [0.0, change] if is_price_change else [change, 0.0]
        return [0.0] * (len(before) - 2) + last_parts
    logs = [math.log(new / old) for old, new in zip(before, after, strict=True)]
    log_mean = change / logs[-1] if abs(logs[-1]) > _MIN_LOG_RATIO else after[-1]
    return [log_mean * (log - previous) for previous, log in zip([0.0, *logs], logs, strict=False)]
