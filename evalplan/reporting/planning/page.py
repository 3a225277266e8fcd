"""The plan as a page for a manager to read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from evalplan.costs.forecast import Forecast
from evalplan.planning.plan import Plan
from evalplan.plots import costs
from evalplan.plots.plan import cost_curve, power_curves, wall_clock
from evalplan.regression.baseline import Baseline
from evalplan.reporting.costs import forecast as forecast_text
from evalplan.reporting.numbers import format_dollars, format_duration, format_percent
from evalplan.reporting.page import Section, render_page
from evalplan.reporting.planning import captions
from evalplan.reporting.planning.assumptions import build_actual_table, build_assumption_table
from evalplan.reporting.planning.plan import build_plan_ladder_table
from evalplan.reporting.regression.baseline import build_flaky_case_table
from evalplan.reporting.regression.designs import format_detection
from evalplan.reporting.summary import SummaryTable
from evalplan.reporting.units import format_difference, get_metric_name
from evalplan.stats.power import rule_of_thumb


def render_plan_report(plan: Plan) -> str:
    summary = plan.summary()
    sections = [_build_power_section(plan), _build_resolution_section(plan)]
    if plan.forecast:
        sections += [
            _build_bill_section(plan, plan.forecast),
            _build_ladder_section(plan, plan.forecast),
        ]
    if plan.options[0].seconds is not None:
        sections.append(_build_wait_section(plan))
    if plan.baseline:
        sections.append(_build_baseline_section(plan.baseline, summary.notes))
    sections.append(Section("Assumptions", tables=[build_assumption_table(plan)]))
    return render_page(
        "evalplan: what to run on each push", replace(summary, tables=summary.tables[:1]), sections
    )


def _build_power_section(plan: Plan) -> Section:
    goal, suite, scale = plan.goal, plan.suite, plan.suite.scale
    header, notes = ["Cases in the suite", "Drop that a full run catches"], []
    rows = [
        [f"{cases:,}", "none" if math.isnan(drop) else format_difference(drop, scale)]
        for cases, drop in plan.cuts.itertuples(index=False)
    ]
    if scale is None:
        header.append("Rule of thumb")
        for row, cases in zip(rows, plan.cuts["cases"], strict=True):
            row.append(format_difference(rule_of_thumb(suite.pass_rate, cases), scale))
        notes.append(
            "The rule of thumb is 1.96 × √2 × the standard error. It ignores that both runs use "
            "the same cases, and a test by that rule catches such a drop only half the time."
        )
    if (error := suite.clustered_standard_error) is not None:
        notes.append(
            "Some cases are related. As an estimate for other cases like these, the "
            f"{get_metric_name(scale)} has a standard error of {format_difference(error, scale)}."
        )
    return Section(
        "What a push can catch",
        f"A gate blocks at least {format_detection(goal.power, goal.regression, scale)}, and at "
        f"most {format_percent(goal.alpha)} of harmless changes. With fewer trials, a push is "
        "only a smoke test: it shows a collapse, but often misses that drop. A trial is one "
        f"execution of one case. {captions.describe_power_curves(plan)}",
        [partial(power_curves, plan)],
        tables=[SummaryTable("A smaller suite catches only larger drops", header, rows, labels=0)],
        notes=notes,
    )


def _build_resolution_section(plan: Plan) -> Section:
    text = captions.describe_cost_curve(plan)
    return Section("What catching smaller drops costs", text, [partial(cost_curve, plan)])


def _build_bill_section(plan: Plan, forecast: Forecast) -> Section:
    actual = build_actual_table(plan)
    return Section(
        "The bill for the whole suite on every push",
        plots=[partial(costs.tokens_and_dollars, forecast)] if forecast.call_parts else [],
        facts=forecast_text.list_bill_facts(forecast),
        tables=[actual] if actual else [],
    )


def _build_ladder_section(plan: Plan, forecast: Forecast) -> Section:
    plotted = forecast
    if plan.cheap_judge and plan.cheap_judge.status != "proven":
        plotted = replace(forecast, ladder=forecast.ladder[:-1])
    tradeoffs = [
        (forecast_text.LEVER_NAMES[rung.lever], forecast_text.format_tradeoff(forecast, rung.lever))
        for rung in forecast.ladder[1:]
    ]
    return Section(
        "The levers, and what each gives up",
        captions.describe_ladder(plan),
        [partial(costs.ladder, plotted)],
        tables=[
            build_plan_ladder_table(plan, forecast),
            SummaryTable("The trade-offs", ("Lever", "Gives up"), tradeoffs, labels=2),
        ],
        notes=forecast_text.list_forecast_advice(forecast),
    )


def _build_wait_section(plan: Plan) -> Section:
    tables = []
    if forecast := plan.forecast:
        rows = [
            (
                forecast_text.format_retry_scenario(forecast, each),
                f"+{format_percent(each.retries_per_call)}",
                format_dollars(each.dollars_per_run),
                format_duration(each.seconds or 0),
            )
            for each in forecast.retries
        ]
        tables.append(
            SummaryTable(
                "Retries on a full run with no levers", ("When", "Calls", "Cost", "Wait"), rows
            )
        )
    text = captions.describe_wall_clock(plan)
    return Section("How long a push waits", text, [partial(wall_clock, plan)], tables=tables)


def _build_baseline_section(main: Baseline, shown_notes: Sequence[str]) -> Section:
    summary, table = replace(main, judge_scale=None).summary(), build_flaky_case_table(main)
    return Section(
        "The baseline, and its flakiest cases",
        summary.answer
        + " Fixing a flaky case makes every later push cheaper to decide." * bool(table.rows),
        tables=[table] if table.rows else [],
        notes=[note for note in summary.notes if note not in shown_notes],
    )
