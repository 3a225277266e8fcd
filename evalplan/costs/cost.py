"""The cost report: what recorded calls cost, and how the total breaks down."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from evalplan.config import Config, load_config
from evalplan.costs import alerts
from evalplan.costs.breakdowns import Breakdowns, tabulate_breakdowns
from evalplan.costs.coverage import PriceCoverage, assess_coverage
from evalplan.costs.growth import Growth, decompose_growth
from evalplan.costs.priced_usage import PricedUsage, price_usage
from evalplan.costs.pricing import UNPRICED
from evalplan.readers.usage import SourceNotes, Usage, read_usage
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.tables.sources import Paths
lazy from evalplan.readers.runs import read_runs

NO_MODEL = "(no model)"

type Attribution = Literal["complete", "partial", "aggregate_only"]


@dataclass(frozen=True)
class Subtotal:
    """The cost of some of the billed calls, and whether it is only a lower bound."""

    dollars: Decimal
    at_least: bool


@dataclass(frozen=True)
class Subtotals:
    """Parts of the total, which may overlap.

    `attributed` and `unattributed` add up to the total, and so do `pushes` and `other_runs`. A
    push is a run in which some call names a pull request.
    """

    attributed: Subtotal
    unattributed: Subtotal
    judge: Subtotal
    retries: Subtotal
    failed: Subtotal
    pull_requests: Subtotal
    pushes: Subtotal
    other_runs: Subtotal


@dataclass(frozen=True)
class Savings:
    """For each lever, the cost of the same calls without it, minus the actual cost."""

    prompt_cache: Decimal
    verdict_cache: Decimal
    batch: Decimal


@dataclass(frozen=True)
class Activity:
    """Call counts and throughput. `calls` are the billed attempts."""

    calls: int
    replays: int
    retries: int
    failed_calls: int
    retry_rate: float | None
    completed_cases_per_minute: float | None


@dataclass(frozen=True)
class PullRequests:
    """`dollars` covers all pull requests, so `dollars_per_merged` includes abandoned ones."""

    count: int
    merged: int
    dollars: Decimal
    dollars_per_merged: Decimal | None


@dataclass(frozen=True)
class Trends:
    """Changes over time. `token_changes` is None if no role and model has enough runs."""

    growth: Growth | None
    token_changes: tuple[alerts.TokenChange, ...] | None
    retry_storms: tuple[alerts.RetryStorm, ...]


@dataclass(frozen=True, repr=False, eq=False)
class Cost(Result):
    """The cost of recorded calls, as `cost` returns it. Money is Decimal.

    `attributed_case_cost` and `unattributed_cost` add up to `total`. `judge_overhead`,
    `retry_cost` and `failed_cost` are parts of it, and may overlap.

    Attributes:
        attribution: Whether all, some or none of the billed calls name a case: `complete`,
            `partial` or `aggregate_only`.
        unpriced_models: The models that have neither a rate nor a list price.
        subtotals: The parts of the total, each with its own `at_least`.
        savings: What each cache and batching saved.
        activity: The numbers of calls, replays, retries and failures, and the throughput.
        pull_requests: The spend on pull requests, or None if no call names one.
        trends: The causes of `growth`, and the alerts.
        breakdowns: The tables `by_role`, `by_model`, `by_criterion`, `by_week`, `by_run` and
            `by_case`, which are also attributes of the result.
        coverage: The sources of the prices, and each reason for `at_least`.
        source_notes: The files, rows and columns that were left out.
        has_mean_scores: Whether the `pass_rate` columns hold mean scores, mapped to 0–1.
        pass_rate: The mean over the runs that have results, or None without `runs`.

    Example:
        >>> result = ep.cost(ep.example_path("usage.parquet"), ep.example_path())
        >>> result.attribution, result.at_least, result.judge_overhead == result.total
        ('complete', False, True)
    """

    attribution: Attribution
    unpriced_models: tuple[str, ...]
    subtotals: Subtotals
    savings: Savings
    activity: Activity
    pull_requests: PullRequests | None
    trends: Trends
    breakdowns: Breakdowns
    coverage: PriceCoverage
    source_notes: SourceNotes
    has_mean_scores: bool
    pass_rate: float | None

    @property
    def total(self) -> Decimal:
        return self.attributed_case_cost + self.unattributed_cost

    @property
    def at_least(self) -> bool:
        """Whether `total` is only a lower bound."""
        return bool(self.coverage.price_gaps)

    @property
    def fresh_cost(self) -> Decimal:
        """The total if no call had been replayed."""
        return self.total + self.savings.verdict_cache

    attributed_case_cost = property(lambda self: self.subtotals.attributed.dollars)
    unattributed_cost = property(lambda self: self.subtotals.unattributed.dollars)
    judge_overhead = property(lambda self: self.subtotals.judge.dollars)
    retry_cost = property(lambda self: self.subtotals.retries.dollars)
    failed_cost = property(lambda self: self.subtotals.failed.dollars)
    growth = property(lambda self: self.trends.growth)
    by_role = property(lambda self: self.breakdowns.by_role)
    by_model = property(lambda self: self.breakdowns.by_model)
    by_criterion = property(lambda self: self.breakdowns.by_criterion)
    by_week = property(lambda self: self.breakdowns.by_week)
    by_run = property(lambda self: self.breakdowns.by_run)
    by_case = property(lambda self: self.breakdowns.by_case)

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of `by_run`."""
        return self.by_run.copy()


def cost(
    usage: Paths | pd.DataFrame | Usage,
    rates: Mapping[str, Any] | Config | str | os.PathLike[str] | None = None,
    *,
    runs: Paths | pd.DataFrame | Runs | None = None,
) -> Cost:
    """Price recorded usage.

    Args:
        usage: Anything that `read_usage` accepts.
        rates: A TOML file, a configuration, or dollars per million tokens by model, such as
            `{"large": {"input": 3, "output": 15}}`. Other models are estimated from genai-prices.
        runs: Results with the same run ids, for the pass rate beside the cost.

    Returns:
        The `total`, its parts, and tables such as `by_case`. If `at_least` is true, some billed
        call could not be fully priced.

    Example:
        >>> import pandas as pd
        >>> calls = pd.DataFrame([{"model": "m", "input_tokens": 1000, "output_tokens": 100}])
        >>> float(ep.cost(calls, {"m": {"input": 2, "output": 10}}).total)
        0.003
    """
    if isinstance(rates, str | os.PathLike):
        rates = load_config(Path(rates))
    config = rates if isinstance(rates, Config) else Config().replace(rates=rates)
    usage = read_usage(usage)
    runs = runs if runs is None or isinstance(runs, Runs) else read_runs(runs)
    priced = price_usage(usage, config.rates)
    groups, subtotals = priced.groups, _sum_subtotals(priced)
    breakdowns = tabulate_breakdowns(priced, runs)
    unpriced_models = groups.loc[groups["tariff"] == UNPRICED, "model"].unique()
    return Cost(
        attribution=_classify_attribution(priced.billed if len(priced.billed) else groups),
        unpriced_models=tuple(sorted(model or NO_MODEL for model in unpriced_models)),
        subtotals=subtotals,
        savings=_compute_savings(priced),
        activity=_count_activity(priced.runs),
        pull_requests=_summarize_pull_requests(groups, subtotals.pull_requests.dollars),
        trends=_analyze_trends(priced),
        breakdowns=breakdowns,
        coverage=assess_coverage(priced),
        source_notes=usage.notes,
        has_mean_scores=runs is not None and runs.scale is not None,
        pass_rate=None if runs is None else float(breakdowns.by_run["pass_rate"].mean()),
    )


def _classify_attribution(groups: pd.DataFrame) -> Attribution:
    if groups["has_case"].all():
        return "complete"
    return "partial" if groups["has_case"].any() else "aggregate_only"


def _sum_subtotals(usage: PricedUsage) -> Subtotals:
    billed = usage.billed

    def sum_rows(mask: pd.Series) -> Subtotal:
        dollars = usage.pricer.sum_dollars_by(billed.assign(is_selected=mask), "is_selected")
        return Subtotal(dollars.get(True, Decimal(0)), bool(billed["at_least"][mask].any()))

    push_ids = usage.runs.index[usage.runs["on_pull_request"]].drop("", errors="ignore")
    is_push = (billed["pull_request"] != "") | billed["run_id"].isin(push_ids)
    return Subtotals(
        attributed=sum_rows(billed["has_case"]),
        unattributed=sum_rows(~billed["has_case"]),
        judge=sum_rows(billed["is_judge"]),
        retries=sum_rows(billed["is_retry"]),
        failed=sum_rows(billed["status"] == "error"),
        pull_requests=sum_rows(billed["pull_request"] != ""),
        pushes=sum_rows(is_push),
        other_runs=sum_rows(~is_push),
    )


def _compute_savings(usage: PricedUsage) -> Savings:
    billed, sum_dollars = usage.billed, usage.pricer.sum_dollars
    uncached = billed.assign(cached_input_tokens=0, cache_write_tokens=0, cache_write_1h_tokens=0)
    batched = billed[billed["batch"]]
    unbatched = usage.pricer.assign_tariffs(batched.assign(batch=False))
    return Savings(
        prompt_cache=sum_dollars(uncached) - sum_dollars(billed),
        verdict_cache=sum_dollars(usage.groups[usage.groups["status"] == "cached"]),
        batch=sum_dollars(unbatched) - sum_dollars(batched),
    )


def _count_activity(runs: pd.DataFrame) -> Activity:
    calls, replays, retries, failed = map(
        int, runs[["calls", "replays", "retries", "failed"]].sum()
    )
    timed = runs[(runs["seconds"] > 0) & (runs["cases"] > 0) & (runs.index != "")]
    throughput = (
        float((60 * timed["completed"] / timed["seconds"]).median()) if len(timed) else None
    )
    retry_rate = retries / (calls - retries) if calls > retries else None
    return Activity(calls, replays, retries, failed, retry_rate, throughput)


def _summarize_pull_requests(groups: pd.DataFrame, dollars: Decimal) -> PullRequests | None:
    is_merged = groups["merged"].groupby(groups["pull_request"]).any().drop("", errors="ignore")
    if is_merged.empty:
        return None
    merged = int(is_merged.sum())
    return PullRequests(len(is_merged), merged, dollars, dollars / merged if merged else None)


def _analyze_trends(usage: PricedUsage) -> Trends:
    series = alerts.compute_token_series(usage)
    return Trends(
        growth=decompose_growth(usage),
        token_changes=tuple(alerts.find_token_changes(series)) if series else None,
        retry_storms=tuple(alerts.find_retry_storms(usage.runs)),
    )
