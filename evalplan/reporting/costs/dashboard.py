"""The spend dashboard."""

import pandas as pd

from evalplan.costs.alerts import MIN_HISTORY_RUN_COUNT, RECENT_RUN_COUNT
from evalplan.costs.cost import Cost
from evalplan.plots import spend as plots
from evalplan.reporting.costs import spend
from evalplan.reporting.costs.narrative import PUSH_TOTALS_HINT, describe_growth
from evalplan.reporting.costs.spend_notes import format_alerts, format_caveats
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.page import Plot, Section, render_page
from evalplan.reporting.summary import Summary, SummaryTable

_MAX_LISTED_WEEKS = 12


def render_dashboard(cost: Cost) -> str:
    """Return one self-contained HTML page."""
    totals = [*spend.format_attribution(cost), *spend.format_run_type_totals(cost)]
    summary = Summary(spend.format_answer(cost), totals, notes=format_caveats(cost))
    facts = [*spend.format_activity(cost), *spend.format_savings(cost)]
    sections = [
        _build_alert_section(cost),
        _build_run_section(cost),
        _build_week_section(cost),
        _build_growth_section(cost),
        Section("Retries and savings", facts=facts),
    ]
    if tables := spend.format_breakdowns(cost):
        sections.append(Section("Where the money went", tables=tables))
    return render_page("Eval spend", summary, sections)


def _build_alert_section(cost: Cost) -> Section:
    sentences = [] if cost.trends.retry_storms else ["No retry storm is recorded."]
    if cost.trends.token_changes is None:
        sentences.append(
            "Alerts on the length of prompts and answers start once a model has "
            f"{MIN_HISTORY_RUN_COUNT + RECENT_RUN_COUNT} runs in one role."
        )
    elif not cost.trends.token_changes:
        sentences.append("The length of prompts and answers is within its normal variation.")
    return Section("Alerts", " ".join(sentences), notes=format_alerts(cost))


def _build_run_section(cost: Cost) -> Section:
    figures: list[Plot] = []
    sentences = [] if cost.pull_requests else [PUSH_TOTALS_HINT]
    if len(plots.select_priced_runs(cost)):
        figures.append(lambda ax: plots.dollars_per_run(cost, ax))
    if cost.by_run["pass_rate"].notna().any():
        figures.append(lambda ax: plots.pass_rate(cost, ax))
    else:
        sentences.append("To see the pass rate beside the cost, give --runs with the same run ids.")
    return Section("What a run costs", " ".join(sentences), figures, spend.format_unit_costs(cost))


def _build_week_section(cost: Cost) -> Section:
    if cost.by_week.empty:
        return Section("Week by week", "This needs a timestamp on the calls.")
    figures: list[Plot] = []
    text = "Weeks are counted back from the last day with a call."
    if len(plots.select_whole_weeks(cost, "dollars_per_merged")):
        figures.append(lambda ax: plots.dollars_per_merged(cost, ax))
    elif not cost.by_week["merged"].any():
        text += " For the cost of a merged pull request, record pull_request and merged."
    if plots.select_whole_weeks(cost, "judge_tokens")["judge_tokens"].any():
        figures.append(lambda ax: plots.judge_tokens(cost, ax))
    rows = [
        (
            f"{week.start.day} {week.start:%b}"
            + (
                f" ({format_count(week.days, 'day')})".replace(" d", "\u00a0d")
                if week.days < 7
                else ""
            ),
            f"{week.runs:,}",
            spend.format_amount(week.dollars, week.at_least),
            spend.format_amount(week.dollars_per_merged, week.at_least) if week.merged else "–",
            spend.format_tokens(week.judge_tokens) if week.judge_tokens else "–",
            "–" if pd.isna(week.pass_rate) else format_percent(week.pass_rate, 1),
        )
        for week in cost.by_week.tail(_MAX_LISTED_WEEKS).itertuples()
    ]
    header = (
        "Week from",
        "Runs",
        "Cost",
        "Per merge",
        "Judge tokens",
        spend.get_metric_label(cost),
    )
    used_columns = [
        column for column in zip(header, *rows, strict=True) if set(column[1:]) != {"–"}
    ]
    names, *lines = zip(*used_columns, strict=True)
    return Section(
        "Week by week", text, figures, tables=[SummaryTable("The latest weeks", names, lines)]
    )


def _build_growth_section(cost: Cost) -> Section:
    has_causes = cost.growth and spend.label_causes(cost.growth)
    figures: list[Plot] = [lambda ax: plots.growth(cost, ax)] if has_causes else []
    text = describe_growth(cost) + (" The bars add up to the change." if has_causes else "")
    return Section("Why the bill changed", text, figures)
