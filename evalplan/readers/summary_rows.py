"""Detecting a spreadsheet's row of totals or averages, which is not a case or an item."""

import re

import numpy as np
import pandas as pd

_SUFFIX = r"( (score|cases|items|passed))?( ?\(.*\))?:?"
_TOTAL = re.compile(rf"((grand |sub-?)?totals?|pass rate|gesamt|summe){_SUFFIX}", re.IGNORECASE)
# These are also plausible names of cases, so only their values can show that they are summaries.
_STATISTIC = re.compile(
    rf"(sum|mean|average|avg\.?|median|overall|summary|all){_SUFFIX}", re.IGNORECASE
)
# A summary that was rounded to one decimal is at most this far from the exact value.
_ROUNDING_ERROR = 0.05


def is_summary_name(name: str) -> bool:
    return bool(_TOTAL.fullmatch(name) or _STATISTIC.fullmatch(name))


def find_summary_row(ids: pd.Series, values: pd.Series, groups: pd.DataFrame) -> int | None:
    """Return the index label of a row that is named like a summary and has the value of one.

    Args:
        ids: The categorical id of each row.
        values: The verdict or score of each row.
        groups: The columns within which a summary is computed, such as the run and the criterion.
    """
    names = ids.cat.categories
    pattern = f"{_TOTAL.pattern}|{_STATISTIC.pattern}"
    summary_names = names[names.str.fullmatch(f"(?:{pattern})", case=False)]
    if summary_names.empty:
        return None
    is_named = ids.isin(summary_names)
    group_ids = groups.groupby(list(groups), observed=True, dropna=False).ngroup()
    statistics = values[~is_named].groupby(group_ids).agg(["sum", "mean", "median", "min", "max"])
    others = statistics.reindex(group_ids[is_named]).set_axis(ids.index[is_named])
    value = values[is_named]
    is_total = ids[is_named].astype(str).str.fullmatch(_TOTAL).astype(bool)
    errors = others[["sum", "mean", "median"]].sub(value, axis="index").abs()
    is_close = (errors <= _ROUNDING_ERROR + 1e-9).any(axis="columns")
    is_binary = value.isin([0, 1])
    has_binary_peers = values[~is_named].dropna().isin([0, 1]).all()
    is_foreign = value.notna() & ~is_binary & (has_binary_peers | (value > others["max"]))
    # A case named "sum" keeps its name if, in most runs, its value is not that of a summary.
    looks_like_summary = np.where(
        is_total,
        value.isna() | is_foreign | (is_close & (~is_binary | (errors["sum"] == 0))),
        (is_close & ~is_binary) | (is_foreign & has_binary_peers),
    )
    # A 0 or 1 that equals the statistic is no evidence either way.
    votes = pd.Series(looks_like_summary, value.index, float)
    votes = votes.mask((votes == 0) & is_binary & is_close)
    is_summary = (votes == 1) & (
        votes.groupby(ids[is_named], observed=True).transform("mean") > 0.5
    )
    return is_summary.idxmax() if is_summary.any() else None
