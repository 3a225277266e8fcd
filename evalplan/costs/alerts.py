"""Alerts on retry storms and on changes in token counts. An alert never fails a build."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from evalplan.costs.priced_usage import PricedUsage

# The default retry cap is a tenth of a run's calls. Fewer than 10 failures may be chance.
MIN_STORM_FRACTION, MIN_STORM_CALLS = 0.1, 10
# The median of 5 runs ignores two outliers. 10 runs is the minimum for estimating the spread.
RECENT_RUN_COUNT, MIN_HISTORY_RUN_COUNT = 5, 10
HISTORY_DAYS = 28  # Whole weeks, so that a weekly cycle cancels.
MAX_IDLE_DAYS = 7  # A role and model without a call for longer is retired.
# The conventional control limit, and the smallest relative change that matters to a bill.
CONTROL_LIMIT_SIGMAS, MIN_RELATIVE_CHANGE = 3, 0.1
# The median of |a - b| for two independent normal values, in standard deviations.
_MEDIAN_MOVING_RANGE = 0.9539

type TokenColumn = Literal["input_tokens", "output_tokens"]
_MONITORED_COLUMNS: tuple[TokenColumn, ...] = ("input_tokens", "output_tokens")


@dataclass(frozen=True)
class RetryStorm:
    """A run in which a large `fraction` of the attempts failed or were retries."""

    kind: ClassVar[str] = "retry_storm"
    run_id: str
    fraction: float
    attempt_count: int
    failure_count: int
    retry_count: int


@dataclass(frozen=True)
class TokenChange:
    """A shift in the mean tokens of a call, from `baseline` to `recent`, up to `run_id`."""

    kind: TokenColumn
    run_id: str
    role: str
    model: str
    recent: float
    baseline: float


def find_retry_storms(runs: pd.DataFrame) -> list[RetryStorm]:
    """Return the retry storms in `PricedUsage.runs`, newest first."""
    failed = (runs["failed"] / runs["calls"]).where(runs["failed"] >= MIN_STORM_CALLS, 0)
    retried = runs["retries"] / (runs["calls"] - runs["retries"]).clip(lower=1)
    fraction = np.maximum(failed, retried.where(runs["retries"] >= MIN_STORM_CALLS, 0))
    storms = runs.assign(fraction=fraction)[fraction >= MIN_STORM_FRACTION]
    return [
        RetryStorm(run.Index, run.fraction, run.calls, run.failed, run.retries)
        for run in storms.iloc[::-1].itertuples()
    ]


def compute_token_series(usage: PricedUsage) -> dict[tuple[str, str], pd.DataFrame]:
    """Return the mean tokens of a call in each run, for the roles and models that are monitored.

    These are still in use, and have enough runs for `find_token_changes`.
    """
    groups, runs, columns = usage.groups, usage.runs, list(_MONITORED_COLUMNS)
    groups = groups[
        (groups["status"] == "ok") & groups["has_token_counts"] & (groups["run_id"] != "")
    ]
    groups = groups.assign(run_index=runs.index.get_indexer(groups["run_id"]))
    sums = groups.groupby(["role", "model", "run_index"])[["calls", *columns]].sum()
    means = sums[columns].div(sums["calls"], axis="index").reset_index()
    means["run_id"] = runs.index[means["run_index"]]
    means["started"] = runs["started"].array[means["run_index"].to_numpy()]
    cutoff = runs["started"].max() - pd.Timedelta(days=MAX_IDLE_DAYS)
    return {
        key: series
        for key, series in means.groupby(["role", "model"])
        if len(series) >= MIN_HISTORY_RUN_COUNT + RECENT_RUN_COUNT
        and not series["started"].max() < cutoff
    }


def find_token_changes(series: dict[tuple[str, str], pd.DataFrame]) -> list[TokenChange]:
    changes = []
    for (role, model), runs in series.items():
        earlier, recent = runs.iloc[:-RECENT_RUN_COUNT], runs.iloc[-RECENT_RUN_COUNT:]
        is_old = earlier["started"] < recent["started"].min() - pd.Timedelta(days=HISTORY_DAYS)
        history = earlier.tail(max(int((~is_old).sum()), MIN_HISTORY_RUN_COUNT))
        for column in _MONITORED_COLUMNS:
            if detect_shift(history[column].to_numpy(), recent[column].to_numpy()):
                medians = recent[column].median(), history[column].median()
                changes.append(
                    TokenChange(column, recent["run_id"].iloc[-1], role, model, *medians)
                )
    return changes


def detect_shift(history: np.ndarray, recent: np.ndarray) -> bool:
    """Return whether the recent median is outside the limits of an individuals control chart.

    The spread is estimated from the median moving range, which a slow trend does not inflate.
    """
    center = np.median(history)
    sigma = np.median(np.abs(np.diff(history))) / _MEDIAN_MOVING_RANGE
    limit = max(CONTROL_LIMIT_SIGMAS * sigma, MIN_RELATIVE_CHANGE * center)
    return bool(abs(np.median(recent) - center) > limit)
