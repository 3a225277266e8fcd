"""The text of an agreement."""

import math

import numpy as np

from evalplan.judges.agreement import MAX_GROUPS, MIN_CLUSTERS, Agreement, GroupAgreement
from evalplan.reporting.judges.estimates import (
    SENSITIVITY_LABEL,
    SPECIFICITY_LABEL,
    format_change,
    format_coefficient,
    format_kappa,
    format_rate,
)
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import summarize
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.stats.confusion import Estimate


@summarize.register
def summarize_agreement(result: Agreement) -> Summary:
    same_label = "Same label, after rounding" if result.is_rounded else "Same label"
    facts = [(same_label, format_rate(result.agreement)), *list_rate_facts(result)]
    if result.shift:
        facts.append(("Shift in pass rate", format_change(result.shift)))
    gwet_name = "Gwet's AC1" if result.scheme == "unweighted" else "Gwet's AC2"
    facts.append((gwet_name, format_kappa(result.ac1)))
    tables = [build_confusion_table(result), *build_group_tables(result)]
    return Summary(_format_answer(result), facts, tables, list_agreement_notes(result))


def format_kappa_name(result: Agreement) -> str:
    return "Kappa" if result.scheme == "unweighted" else f"{result.scheme.title()} kappa"


def format_kappa_on_items(result: Agreement) -> str:
    kappa = format_kappa(Estimate(result.kappa, result.interval))
    return f"{kappa} on {format_count(result.items, 'item')}"


def list_rate_facts(result: Agreement) -> list[tuple[str, str]]:
    rates = {SPECIFICITY_LABEL: result.specificity, SENSITIVITY_LABEL: result.sensitivity}
    return [(label, format_rate(rate)) for label, rate in rates.items() if rate]


def build_confusion_table(result: Agreement) -> SummaryTable:
    title = "Items by rounded score" if result.is_rounded else "Items by label"
    title += " (before weighting)" * result.weighted
    header = ("Reference", *(f"Judge: {level}" for level in result.levels))
    rows = [
        (level, *(f"{count:,}" for count in counts))
        for level, counts in zip(result.levels, result.confusion, strict=True)
    ]
    return SummaryTable(title, header, rows)


def build_group_tables(result: Agreement, max_rows: int = MAX_GROUPS) -> list[SummaryTable]:
    """Return a table for each breakdown, of its `max_rows` groups with the lowest kappa."""
    header = (SPECIFICITY_LABEL, SENSITIVITY_LABEL) if result.shift else ("Items", "Same label")
    ranked = sorted(result.groups, key=lambda group: np.nan_to_num(group.kappa.value, nan=np.inf))
    tables = []
    for column in dict.fromkeys(group.column for group in result.groups):
        rows = [_format_group(group) for group in ranked if group.column == column]
        title = f"By {column}, lowest kappa first"
        if len(rows) > max_rows:
            title = f"By {column}, the {max_rows} of {len(rows)} with the lowest kappa"
        tables.append(SummaryTable(title, (column.capitalize(), "Kappa", *header), rows[:max_rows]))
    return tables


def list_agreement_notes(result: Agreement) -> list[str]:
    notes = []
    if result.missing_verdicts:
        notes.append(
            f"Left out: {format_count(result.missing_verdicts, 'item')} without a verdict."
        )
    notes += list_sampling_notes(result)
    if result.is_imbalanced:
        notes.append(
            "Most items have the same label, which lowers kappa. Gwet's coefficient allows for "
            f"that, and is {result.ac1.value:.2f}."
        )
    return notes


def list_sampling_notes(result: Agreement) -> list[str]:
    """Return the notes that concern the reference's sample, and not the judge."""
    notes = []
    if result.missing_references:
        items = format_count(result.missing_references, "item")
        notes.append(f"Left out: {items} without a reference label.")
    if result.clusters:
        clusters = format_count(result.clusters, "cluster")
        notes.append(
            f"The items come from {clusters}, which is too few to trust the intervals. Label "
            f"items from {MIN_CLUSTERS} clusters or more."
            if result.has_few_clusters
            else f"The items come from {clusters}, and the intervals allow for that."
        )
    return notes


def _format_answer(result: Agreement) -> str:
    name = format_kappa_name(result)
    if math.isnan(result.kappa):
        return (
            f"{name} is undefined: both judges gave all {format_count(result.items, 'item')} the "
            "same label, so agreement cannot be distinguished from chance. Add items that have "
            "another label."
        )
    return f"{name} is {format_kappa_on_items(result)}."


def _format_group(group: GroupAgreement) -> tuple[str, ...]:
    if group.failures is None or not group.specificity or not group.sensitivity:
        kappa = format_kappa(group.kappa)
        return group.name, kappa, f"{group.items:,}", format_percent(group.agreement)
    rates = (group.specificity, group.failures), (group.sensitivity, group.items - group.failures)
    cells = (f"{format_percent(rate.value)} of {n:,}" if n else "none" for rate, n in rates)
    return group.name, format_coefficient(group.kappa.value), *cells
