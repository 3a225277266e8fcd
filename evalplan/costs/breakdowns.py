"""Tables of cost by role, model, criterion, case, run and week."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from evalplan.costs.priced_usage import PricedUsage, select_billed
from evalplan.costs.pricing import GroupPricer
from evalplan.runs import Runs


@dataclass(frozen=True, eq=False)
class Breakdowns:
    """Each table has `dollars`, which is None where nothing has a price, and `at_least`."""

    by_role: pd.DataFrame
    by_model: pd.DataFrame
    by_criterion: pd.DataFrame
    by_week: pd.DataFrame
    by_run: pd.DataFrame
    by_case: pd.DataFrame


def tabulate_breakdowns(usage: PricedUsage, runs: Runs | None) -> Breakdowns:
    """Tabulate `usage`, with the pass rates of `runs` beside the costs."""
    billed = usage.billed

    def tabulate(groups: pd.DataFrame, column: str) -> pd.DataFrame:
        return _reset_text_index(usage.pricer.tabulate_costs(groups, column))

    by_run = _sum_costs(usage.pricer, billed, "run_id", usage.runs.index).join(usage.runs)
    by_run = _reset_text_index(by_run.assign(pass_rate=_compute_pass_rates(runs)))
    return Breakdowns(
        by_role=tabulate(billed, "role"),
        by_model=tabulate(billed, "model"),
        by_criterion=tabulate(billed[billed["criterion"] != ""], "criterion"),
        by_week=_tabulate_weeks(usage, by_run),
        by_run=by_run,
        by_case=tabulate(usage.case_groups, "case_id"),
    )


def _reset_text_index(table: pd.DataFrame) -> pd.DataFrame:
    """Move the index to the first column, with NaN in place of ""."""
    return table.set_axis(table.index.where(table.index != "")).reset_index()


def _compute_pass_rates(runs: Runs | None) -> pd.Series:
    """Return each run's mean, over its cases, of the mean score of a case's trials."""
    if runs is None:
        return pd.Series(dtype=float)
    by_run = runs.trials.groupby(["run", "case"])["score"].mean().groupby("run").mean()
    return by_run.set_axis(runs.run_ids[by_run.index]).astype(float)


def _sum_costs(
    pricer: GroupPricer, billed: pd.DataFrame, column: str, keys: pd.Index
) -> pd.DataFrame:
    """Return the cost for each of `keys`. A key without a billed call costs zero."""
    costs = pricer.tabulate_costs(billed, column)
    return pd.DataFrame({
        "dollars": costs["dollars"].reindex(keys, fill_value=Decimal(0)),
        "at_least": costs["at_least"].reindex(keys, fill_value=False),
    })  # fmt: skip


def _tabulate_weeks(usage: PricedUsage, by_run: pd.DataFrame) -> pd.DataFrame:
    """Count weeks back from the last day, so that only the first has fewer than 7 `days`."""
    first_day, last_day = usage.groups["day"].min(), usage.groups["day"].max()

    def get_week_start(day: pd.Series) -> pd.Series:
        return last_day - 6 - (last_day - day) // 7 * 7

    groups = usage.groups.assign(week=get_week_start(usage.groups["day"])).dropna(subset="week")
    billed = select_billed(groups)
    weeks = pd.Index(np.arange(groups["week"].min(), last_day + 1, 7) if len(groups) else [], float)
    table = _sum_costs(usage.pricer, billed, "week", weeks)

    run_weeks = get_week_start((by_run["started"] - pd.Timestamp(0, tz="UTC")).dt.days)
    table["runs"] = run_weeks[by_run["run_id"].notna()].value_counts().reindex(weeks, fill_value=0)
    judge_tokens = (billed["input_tokens"] + billed["output_tokens"]) * billed["is_judge"]
    table["judge_tokens"] = judge_tokens.groupby(billed["week"]).sum().reindex(weeks, fill_value=0)

    # A pull request is merged in the week of its last call that has the flag.
    merges = groups[groups["merged"] & (groups["pull_request"] != "")]
    merge_counts = merges.groupby("pull_request")["week"].max().value_counts()
    dollars = usage.pricer.sum_dollars_by(billed[billed["pull_request"] != ""], "week")
    table["merged"] = merge_counts.reindex(weeks, fill_value=0)
    table["dollars_per_merged"] = [
        dollars[week] / int(count) if count and week in dollars else None
        for week, count in table["merged"].items()
    ]
    table["pass_rate"] = by_run["pass_rate"].groupby(run_weeks).mean()
    start_days = np.maximum(weeks.to_numpy(), first_day)
    table.insert(0, "days", (weeks + 7 - start_days).astype(int))
    table.insert(0, "start", pd.to_datetime(start_days, unit="D").date)
    return table.reset_index(drop=True)
