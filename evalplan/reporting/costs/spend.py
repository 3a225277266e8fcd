"""Text and JSON for the cost report."""

import math
from decimal import Decimal
from typing import Any

import pandas as pd

from evalplan.costs.alerts import RetryStorm, TokenChange
from evalplan.costs.cost import Cost, Subtotal
from evalplan.costs.growth import Growth
from evalplan.costs.tariffs import Gap
from evalplan.errors import format_list
from evalplan.reporting.costs.spend_notes import format_alert, format_alerts, format_caveats
from evalplan.reporting.numbers import format_count, format_dollars, format_duration, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable

type Facts = list[tuple[str, str]]

# A table of more than twice this many rows is cut to this many.
_TOP_ROW_COUNT = 5
# A cause of growth below this fraction of the spend is a rounding error.
_MIN_CAUSE_FRACTION = 1e-6
_ATTRIBUTIONS = {
    "complete": "complete: every billed call names its case",
    "partial": "partial: some billed calls name no case, so the cost per case omits them",
    "aggregate_only": "aggregate_only: no billed call names its case",
}
# The label of each cause of growth for an increase, and for a decrease.
_CAUSE_LABELS = {
    "runs": ("More runs", "Fewer runs"),
    "cases_per_run": ("More cases per run", "Fewer cases per run"),
    "calls_per_case": ("More calls per case", "Fewer calls per case"),
    "retries": ("More retries", "Fewer retries"),
    "prompts": ("Longer prompts or fewer cache hits", "Shorter prompts or more cache hits"),
    "outputs": ("Longer answers", "Shorter answers"),
    "prices": ("Higher prices or costlier models", "Lower prices or cheaper models"),
}
_JSON_ATTRIBUTES = (
    "attribution", "attributed_case_cost", "unattributed_cost", "judge_overhead", "retry_cost",
    "failed_cost", "total", "fresh_cost", "at_least", "savings", "unpriced_models", "pass_rate",
    "pull_requests", "growth",
)  # fmt: skip


@serialize.register
def serialize_cost(cost: Cost) -> dict[str, Any]:
    """Return one flat object: the parts of `cost` do not appear as keys."""
    gaps, trends = cost.coverage.price_gaps, cost.trends
    return {
        **{name: getattr(cost, name) for name in _JSON_ATTRIBUTES},
        "push_cost": cost.subtotals.pushes.dollars,
        "other_run_cost": cost.subtotals.other_runs.dollars,
        **get_public_fields(cost.activity),
        **get_public_fields(cost.coverage),
        "undiscounted_batch_calls": sum(gap.calls for gap in gaps if gap.reason == Gap.BATCH),
        **get_public_fields(cost.source_notes),
        "alerts": [*(trends.token_changes or ()), *trends.retry_storms],
        "token_changes_checked": trends.token_changes is not None,
        **get_public_fields(cost.breakdowns),
    }


@serialize.register
def serialize_alert(alert: RetryStorm | TokenChange) -> dict[str, Any]:
    return {
        "kind": alert.kind,
        "run_id": alert.run_id,
        "value": alert.fraction if isinstance(alert, RetryStorm) else alert.recent,
        "usual": None if isinstance(alert, RetryStorm) else alert.baseline,
        "message": format_alert(alert),
    }


@summarize.register
def summarize_cost(cost: Cost) -> Summary:
    facts = [
        *format_attribution(cost),
        *format_run_type_totals(cost),
        *format_activity(cost),
        *format_savings(cost),
        *format_unit_costs(cost),
    ]
    if cost.growth:
        facts.append(("Growth", format_growth(cost.growth)))
    notes = [f"Alert: {text}" for text in format_alerts(cost)] + format_caveats(cost)
    return Summary(format_answer(cost), facts, format_breakdowns(cost), notes)


def format_answer(cost: Cost) -> str:
    scope = format_count(cost.activity.calls, "call")
    if run_count := cost.by_run["run_id"].count():
        scope += f" in {format_count(run_count, 'run')}"
    if (day_count := cost.by_week["days"].sum()) > 1:
        scope += f" over {day_count:,} days"
    if not cost.activity.calls:
        replays = format_count(cost.activity.replays, "call")
        text = f"Nothing was billed: {replays} came from a local cache."
    elif cost.at_least and not cost.total:
        text = f"The cost of {scope} is unknown."
    else:
        estimate = ", estimated from list prices" if cost.coverage.estimated_models else ""
        text = f"{'At least ' * cost.at_least}{format_dollars(cost.total)} for {scope}{estimate}."
    if cost.unpriced_models:
        text += f" There is no price for {format_list(cost.unpriced_models)}."
    alerts = format_alerts(cost)
    return text + (f" See {format_count(len(alerts), 'alert')} below." if alerts else "")


def format_amount(dollars: Decimal | None, at_least: bool = False) -> str:
    """Format money that may be a lower bound. An unknown amount is never shown as zero."""
    if dollars is None or (at_least and not dollars):
        return "unknown"
    return f"at least {format_dollars(dollars)}" if at_least else format_dollars(dollars)


def _format_subtotal(subtotal: Subtotal) -> str:
    return format_amount(subtotal.dollars, subtotal.at_least)


def format_attribution(cost: Cost) -> Facts:
    judge = _format_subtotal(cost.subtotals.judge)
    if not (cost.by_role["role"] == "judge").any():
        judge = "none recorded: no billed call has the role judge"
    elif len(cost.by_role) == 1:
        judge += ", the whole total: only judge calls are recorded"
    else:
        judge += _format_fraction(cost.subtotals.judge, cost)
    return [
        ("Attributed case cost", _format_subtotal(cost.subtotals.attributed)),
        ("Unattributed run cost", _format_subtotal(cost.subtotals.unattributed)),
        ("Judge overhead", judge),
        ("Attribution", _ATTRIBUTIONS[cost.attribution]),
    ]


def format_run_type_totals(cost: Cost) -> Facts:
    """Return the totals of pushes and of other runs, if the usage identifies pushes."""
    if cost.pull_requests is None:
        return []
    facts = []
    for label, subtotal in (
        ("All pushes", cost.subtotals.pushes),
        ("Nightly and other runs", cost.subtotals.other_runs),
    ):
        facts.append((label, _format_subtotal(subtotal) + _format_fraction(subtotal, cost)))
    return facts


def _format_fraction(subtotal: Subtotal, cost: Cost) -> str:
    if cost.at_least or not cost.total:
        return ""
    return f", {format_percent(float(subtotal.dollars / cost.total))} of the total"


def format_activity(cost: Cost) -> Facts:
    activity, subtotals = cost.activity, cost.subtotals
    retries = "none recorded"
    if activity.retries:
        retries = f"{activity.retries:,}, costing {_format_subtotal(subtotals.retries)}"
        if activity.retry_rate is not None:
            retries += f"; the retry rate is {format_percent(activity.retry_rate, 1)}"
    facts = [("Retries", retries)]
    if count := activity.failed_calls:
        facts.append(("Failed calls", f"{count:,}, costing {_format_subtotal(subtotals.failed)}"))
    throughput = "unknown: it needs a timestamp and a case_id on each call"
    if (speed := activity.completed_cases_per_minute) is not None:
        number = f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}"
        duration = format_duration(cost.by_run["seconds"].median())
        throughput = f"{number} cases completed per minute; a typical run takes {duration}"
    return [*facts, ("Throughput", throughput)]


def format_savings(cost: Cost) -> Facts:
    facts, savings = [], cost.savings
    if savings.prompt_cache > 0:
        facts.append(("Prompt cache", f"saved {format_dollars(savings.prompt_cache)}"))
    elif savings.prompt_cache:
        loss = format_dollars(-savings.prompt_cache)
        facts.append(("Prompt cache", f"cost an extra {loss}: few cached prompts were reused"))
    if cost.activity.replays:
        at_least = bool(cost.coverage.replays_without_cost)
        text = f"replayed {format_count(cost.activity.replays, 'call')}"
        if savings.verdict_cache or not at_least:
            saving = format_amount(savings.verdict_cache, at_least)
            fresh_cost = format_amount(cost.fresh_cost, at_least or cost.at_least)
            text += f" and saved {saving}; without it, the total would be {fresh_cost}"
        else:
            text += "; the saving is unknown"
        facts.append(("Verdict cache", text))
    if savings.batch:
        facts.append(("Batching", f"saved {format_dollars(savings.batch)}"))
    return facts


def split_runs_by_type(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Separate pushes from nightly and other runs, which are often many times as large."""
    is_push = runs["on_pull_request"]
    if is_push.all() or not is_push.any():
        return {"A run": runs}
    return {"A push": runs[is_push], "Any other run": runs[~is_push]}


def format_mean_cost(runs: pd.DataFrame) -> str:
    total = sum(runs["dollars"].dropna(), Decimal(0))
    return format_amount(total / len(runs), runs["at_least"].any())


def get_metric_label(cost: Cost) -> str:
    return "Mean score (% of scale)" if cost.has_mean_scores else "Pass rate"


def format_unit_costs(cost: Cost) -> Facts:
    facts = []
    named_runs = cost.by_run[cost.by_run["run_id"].notna()]
    for label, runs in split_runs_by_type(named_runs).items() if len(named_runs) > 1 else ():
        run_count = format_count(len(runs), "run")
        facts.append((label, f"{format_mean_cost(runs)} on average ({run_count})"))
    if pulls := cost.pull_requests:
        at_least = cost.subtotals.pull_requests.at_least
        if pulls.merged:
            text = format_amount(pulls.dollars_per_merged, at_least)
            if pulls.merged < pulls.count:
                text += (
                    f": the cost of all {pulls.count:,} pull requests, divided by the "
                    f"{pulls.merged:,} merged"
                )
            facts.append(("A merged pull request", text))
        else:
            mean = format_amount(pulls.dollars / pulls.count, at_least)
            facts.append(("A pull request", f"{mean} on average (none is marked as merged)"))
    if cost.pass_rate is not None and not math.isnan(cost.pass_rate):
        run_count = format_count(cost.by_run["pass_rate"].count(), "run")
        text = f"{format_percent(cost.pass_rate, 1)} on average ({run_count})"
        facts.append((get_metric_label(cost), text))
    return facts


def label_causes(growth: Growth) -> list[tuple[str, float]]:
    """Return the label and the size of each cause that is more than a rounding error."""
    min_size = _MIN_CAUSE_FRACTION * float(growth.before + growth.after)
    return [
        (_CAUSE_LABELS[cause][size < 0], size)
        for cause, size in growth.causes.items()
        if abs(size) > min_size
    ]


def format_tokens(count: float) -> str:
    """Format `47_701_930` as `47.7M`."""
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= unit:
            return f"{count / unit:.1f}".removesuffix(".0") + suffix
    return f"{count:.0f}"


def format_signed_dollars(dollars: float) -> str:
    return ("+" if dollars > 0 else "") + format_dollars(dollars)


def format_spend_change(growth: Growth) -> str:
    before, after = format_dollars(growth.before), format_dollars(growth.after)
    if before == after:
        return f"Spend held at {after} a week"
    verb = "rose" if growth.after > growth.before else "fell"
    return f"Spend {verb} from {before} to {after} a week"


def format_growth(growth: Growth) -> str:
    change, causes = format_spend_change(growth), label_causes(growth)
    if format_dollars(growth.before) == format_dollars(growth.after) or not causes:
        return f"{change}."
    select = max if growth.after > growth.before else min
    label, size = select(causes, key=lambda cause: cause[1])
    return f"{change}. The main cause was {label.lower()} ({format_signed_dollars(size)})."


def format_breakdowns(cost: Cost) -> list[SummaryTable]:
    """Return the most expensive rows of each breakdown. One row would only repeat the total."""
    frames = {
        ("role", "roles"): cost.by_role,
        ("model", "models"): cost.by_model,
        ("criterion", "criteria"): cost.by_criterion,
        ("run", "runs"): cost.by_run.sort_values("dollars", ascending=False, kind="stable"),
        ("case", "cases"): cost.by_case,
    }
    tables = []
    for (noun, plural), frame in frames.items():
        if len(frame) < 2:
            continue
        title = f"By {noun}"
        if len(frame) > 2 * _TOP_ROW_COUNT:
            title = f"The {_TOP_ROW_COUNT} most expensive of {len(frame):,} {plural}"
            frame = frame.head(_TOP_ROW_COUNT)
        rows = [
            (
                f"(no {noun})" if pd.isna(row[0]) else row[0],
                f"{row.calls:,}",
                format_amount(row.dollars, row.at_least),
            )
            for row in frame.itertuples(index=False)
        ]
        tables.append(SummaryTable(title, (noun.title(), "Calls", "Cost"), rows))
    return tables
