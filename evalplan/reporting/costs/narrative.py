"""Sentences for the spend notebook and dashboard. Each describes a result or its missing input."""

import pandas as pd

from evalplan.costs.cost import Cost
from evalplan.errors import format_list
from evalplan.reporting.costs import spend
from evalplan.reporting.costs.spend_notes import format_alerts
from evalplan.reporting.numbers import format_count, format_percent

PUSH_TOTALS_HINT = "To separate pushes from nightly runs, record pull_request on each push's calls."
_RATES_EXAMPLE = '`RATES = {"MODEL": {"input": 3, "output": 15}}`, in dollars per million tokens'
_MAX_LISTED_RUN_IDS = 3


def describe_run_costs(cost: Cost) -> str:
    """Return the totals of pushes and of other runs, or what is needed to separate them."""
    runs = cost.by_run.dropna(subset="run_id")
    if runs.empty:
        return "No call has a run_id, so there is no cost per run. Record one with each call."
    if runs["dollars"].isna().all():
        return f"No run has a price. Set {_RATES_EXAMPLE}."
    if totals := spend.format_run_type_totals(cost):
        return " ".join(f"{label}: {text}." for label, text in totals)
    return f"The mean cost of a run is {spend.format_mean_cost(runs)}. {PUSH_TOTALS_HINT}"


def describe_pass_rate(cost: Cost) -> str:
    """Return the pass rate over the periods of `cost.growth`, or why there is none."""
    if cost.pass_rate is None:
        return "No results were read. To see the pass rate beside the cost, set `RUNS`."
    runs = cost.by_run.dropna(subset="pass_rate")
    if runs.empty:
        run_ids = format_list(cost.by_run["run_id"].dropna(), _MAX_LISTED_RUN_IDS) or "none"
        return (
            "The results and the usage have no run id in common, so there is no pass rate. "
            f"Set `RUNS` to results with the run ids of the usage: {run_ids}."
        )
    label = "mean score" if cost.has_mean_scores else "pass rate"
    text = (
        f"The {label} was {format_percent(cost.pass_rate, 1)} on average, in the "
        f"{format_count(len(runs), 'run')} with results."
    )
    if not cost.growth:
        return text
    day_count = 7 * cost.growth.weeks
    periods = (runs["started"] - pd.Timestamp(cost.growth.since, tz="UTC")).dt.days // day_count
    means = runs["pass_rate"].groupby(periods).mean()
    if -1 in means and 0 in means:
        text += (
            f" It was {format_percent(means[0], 1)} in the last {day_count} days, and "
            f"{format_percent(means[-1], 1)} in the {day_count} days before. "
            "`ep.analyze_history` tests whether a change is more than noise."
        )
    return text


def describe_growth(cost: Cost) -> str:
    """Return the change in weekly spend and its largest cause, or what that needs."""
    if not (growth := cost.growth):
        return "This needs priced calls with timestamps in each of the last two weeks."
    day_count = 7 * growth.weeks
    return (
        f"{spend.format_growth(growth)} This compares the {day_count} days from {growth.since} "
        f"with the {day_count} days before."
    )


def list_actions(cost: Cost) -> list[str]:
    """Return what the usage alone suggests doing, most urgent first."""
    actions = []
    if cost.unpriced_models:
        actions.append(
            f"Add prices for {format_list(cost.unpriced_models)}, which every amount leaves out. "
            f"Set {_RATES_EXAMPLE}."
        )
    elif cost.at_least:
        actions.append("The total is a lower bound. The notes under the first table say why.")
    actions += format_alerts(cost)
    if cost.growth and cost.growth.after > cost.growth.before:
        actions.append(spend.format_growth(cost.growth))
    return actions or ["The usage shows no alert and no rise in weekly spend."]
