"""The HTML reports of a calibration and of a drift check."""

from dataclasses import replace
from functools import partial

from evalplan.judges.calibration import Calibration
from evalplan.judges.drift import Drift
from evalplan.judges.systems import SystemComparison
from evalplan.parameters import Scale
from evalplan.plots import judges as plots
from evalplan.reporting.judges.advice import build_rater_table
from evalplan.reporting.judges.agreement import build_confusion_table, build_group_tables
from evalplan.reporting.judges.calibration import (
    build_agreement_table,
    build_power_table,
    list_model_judges,
)
from evalplan.reporting.judges.drift import build_flips_table, build_rates_table
from evalplan.reporting.judges.estimates import (
    SHORT_SENSITIVITY_LABEL,
    SPECIFICITY_LABEL,
    format_signed_points,
)
from evalplan.reporting.judges.fitness import format_fit
from evalplan.reporting.numbers import format_percent
from evalplan.reporting.page import Section, render_page
from evalplan.reporting.planning.judges import list_option_sections
from evalplan.reporting.summary import SummaryTable

MAX_PAGE_GROUPS = 6  # The JSON has every group.
MAX_PAGE_IDS = 8  # flipped.csv has every item.
CURVE_LEGEND = "The dashed line is the power that a gate needs. The dotted line is today's push."


def render_calibration_page(result: Calibration) -> str:
    sections = [
        *list_option_sections(result),
        Section(
            "How well the judges agree",
            "Kappa is agreement beyond chance: 1 is perfect, and 0 is no better than guessing.",
            [partial(plots.kappas, result)],
            tables=list(filter(None, (build_agreement_table(result), build_rater_table(result)))),
        ),
    ]
    if result.fitness:
        heading, curves = "What they catch", [partial(plots.power_curves, result)]
        if any(fitness.dollars_per_case for fitness in result.fitness.values()):
            heading += ", and what that costs"
            curves.append(partial(plots.cost_curves, result))
        text = (
            "A judge's errors hide part of a drop and add noise, so it needs more cases. These "
            "figures are for a fixed subset."
        )
        tables = [build_power_table(result)]
        sections.append(Section(heading, f"{text} {CURVE_LEGEND}", curves, tables=tables))
    sections += (_build_judge_section(result, judge) for judge in list_model_judges(result))
    return render_page("Judge calibration", replace(result.summary(), tables=()), sections)


def render_drift_page(result: Drift) -> str:
    sections = [
        Section(
            "What changed",
            "The new version holds when every interval lies inside its band.",
            [partial(plots.changes, result)],
            tables=[build_rates_table(result)],
        ),
        *list_option_sections(result),
    ]
    if result.old.cases_needed or result.new.cases_needed:
        curves = [partial(plots.power_curves, result)]
        if result.old.dollars_per_case:
            curves.append(partial(plots.cost_curves, result))
        sections.append(Section("What it does to the gate", CURVE_LEGEND, curves))
    if len(result.flipped):
        text = (
            "Read a few of each kind: they show what the new version does differently. "
            "flipped.csv, beside this page, lists them all."
        )
        tables = [build_flips_table(result, MAX_PAGE_IDS)]
        sections.append(Section("Which items changed", text, tables=tables))
    return render_page("Judge drift", replace(result.summary(), tables=()), sections)


def _build_judge_section(result: Calibration, judge: str) -> Section:
    agreement, fitness = result.agreements[judge], result.fitness.get(judge)
    summary = agreement.summary()
    text = (
        f"{format_fit(judge, fitness, result.scale)} {summary.answer}"
        if fitness
        else summary.answer
    )
    tables = [build_confusion_table(agreement), *build_group_tables(agreement, MAX_PAGE_GROUPS)]
    if fitness and fitness.systems:
        tables.append(_build_systems_table(fitness.systems, result.scale))
    return Section(judge, text, facts=summary.facts, tables=tables)


def _build_systems_table(systems: SystemComparison, scale: Scale | None) -> SummaryTable:
    if scale:
        biases = [
            (row.system, f"{row.items:,}", format_signed_points(row.bias, scale))
            for row in systems.rows
        ]
        return SummaryTable("By system", ("System", "Items", "Bias"), biases)
    header = ("System", "Items", SPECIFICITY_LABEL, SHORT_SENSITIVITY_LABEL, "Bias, points")
    rows = [
        (
            row.system,
            f"{row.items:,}",
            format_percent(row.specificity),
            format_percent(row.sensitivity),
            format_signed_points(row.bias),
        )
        for row in systems.rows
    ]
    return SummaryTable("By system", header, rows)
