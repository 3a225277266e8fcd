"""Priced usage, with the views of it that the cost report and the plan share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from evalplan.config import Rate
from evalplan.costs.aggregation import PAUSE_MICROSECONDS, aggregate_usage
from evalplan.costs.pricing import GroupPricer
from evalplan.readers.usage import Usage
from evalplan.tables.sources import make_natural_sort_key


@dataclass(frozen=True)
class PricedUsage:
    """The tables of a `UsageSums` with their tariffs. `groups` also has the flag `is_judge`."""

    groups: pd.DataFrame
    case_groups: pd.DataFrame
    case_counts: pd.DataFrame
    pricer: GroupPricer

    @cached_property
    def billed(self) -> pd.DataFrame:
        """The groups of calls that reached a provider."""
        return select_billed(self.groups)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each run, oldest first. Calls without a run id are under ""."""
        groups = self.groups
        billed_calls = groups["calls"] * (groups["status"] != "cached")
        by_run = groups.assign(
            calls=billed_calls,
            replays=groups["calls"] - billed_calls,
            retries=billed_calls * groups["is_retry"],
            failed=billed_calls * (groups["status"] == "error"),
            on_pull_request=groups["pull_request"] != "",
        ).groupby("run_id")
        runs = by_run[["calls", "replays", "retries", "failed"]].sum()
        starts = by_run["first_start"].min()
        runs["started"] = pd.to_datetime(starts, unit="us", utc=True)
        runs["seconds"] = _sum_active_seconds(groups)
        runs["on_pull_request"] = by_run["on_pull_request"].any()
        runs[["cases", "completed"]] = self.case_counts.reindex(runs.index, fill_value=0)
        runs = runs.loc[sorted(runs.index, key=make_natural_sort_key)]
        order = starts if starts.notna().any() else by_run["first_row"].min()
        return runs.loc[order[runs.index].sort_values(kind="stable").index]

    def count_cases(self, groups: pd.DataFrame) -> pd.Series:
        """Return the number of cases in each run that `groups` belong to."""
        return self.runs.loc[groups["run_id"].unique(), "cases"]


def price_usage(usage: Usage, rates: Mapping[str, Rate]) -> PricedUsage:
    """Sum `usage` in one pass, and assign a tariff to each group."""
    sums, pricer = aggregate_usage(usage.iterate_events(), rates), GroupPricer(rates)
    codes, names = sums.groups["role"].factorize()
    roles = names.str.normalize("NFKC").str.lower().str.rstrip(".")[codes]
    groups = pricer.assign_tariffs(sums.groups).assign(role=roles, is_judge=roles == "judge")
    return PricedUsage(groups, pricer.assign_tariffs(sums.case_groups), sums.case_counts, pricer)


def select_billed(groups: pd.DataFrame) -> pd.DataFrame:
    return groups[groups["status"] != "cached"]


def count_calls(groups: pd.DataFrame, mask: pd.Series) -> int:
    return int(groups.loc[mask, "calls"].sum())


def _sum_active_seconds(groups: pd.DataFrame) -> pd.Series:
    """Return the duration of each run without its pauses, such as before it was resumed."""
    bounds = {"first_start": "min", "last_start": "max", "last_end": "max"}
    times = groups[["run_id", *bounds]].dropna().sort_values(["run_id", "first_start"])
    previous_end = times.groupby("run_id")["last_end"].cummax().shift()
    segment = (times["first_start"] - previous_end > PAUSE_MICROSECONDS).cumsum().rename("segment")
    segments = times.groupby(["run_id", segment]).agg(bounds)
    # If all calls have one timestamp, it is the run's, and gives no duration.
    segments = segments[segments["last_start"] > segments["first_start"]]
    return (segments["last_end"] - segments["first_start"]).groupby("run_id").sum() / 1e6
