"""Text and JSON for several candidates against one baseline."""

import math
from typing import Any

from evalplan.errors import format_list
from evalplan.regression.candidates import Candidate, Ranking
from evalplan.reporting.numbers import format_count, format_dollars, format_duration, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.regression.baseline import format_baseline_notes
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_change, format_difference, format_level, get_metric_name


def _format_answer(ranking: Ranking) -> str:
    top, *others = ranking.candidates
    rivals = [each.system for each in others if each.may_be_best]
    if math.isnan(top.drop):
        return "Undecided: no candidate has a score."
    change = format_change(top.drop, ranking.baseline.scale)
    answer = f"{top.system} has the highest {get_metric_name(ranking.baseline.scale)} ({change})"
    if rivals:
        answer += f", but {format_list(rivals)} cannot be told from it."
    else:
        answer += ", and is the best candidate." if top.may_be_best else "."
    decisions = [each.decision for each in ranking.candidates]
    counts = (
        f"{decisions.count('clear')} clear, {decisions.count('undecided')} undecided, "
        f"{format_count(decisions.count('regression'), 'regression')}"
    )
    return f"{answer} Against the baseline: {counts}."


def _build_table(ranking: Ranking) -> SummaryTable:
    scale, rows = ranking.baseline.scale, []

    def format_gain(drop: float) -> str:
        text = format_difference(-drop, scale).removesuffix("s").removesuffix(" point")
        return f"+{text}" if text[0].isdigit() and text != "0" else text

    for each in ranking.candidates:
        interval = " to ".join(map(format_gain, each.interval[::-1]))
        dollars, seconds = each.dollars_per_run, each.seconds_per_trial
        rows.append({
            "System": each.system,
            "Decision": each.decision,
            "Best": "maybe" if each.may_be_best else "no",
            "Change (95% interval)": f"{format_gain(each.drop)} ({interval})",
            "A full run": "" if dollars is None else format_dollars(dollars),
            "A trial": "" if seconds is None else format_duration(seconds),
            "No score": f"{each.missing:,}" if each.missing else "",
        })  # fmt: skip
    if sum(each.may_be_best for each in ranking.candidates) == 1:
        rows = [row | {"Best": row["Best"].replace("maybe", "yes")} for row in rows]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    title = "The candidates, in points" if scale is None else "The candidates"
    return SummaryTable(title, header, [[row[name] for name in header] for row in rows], 3)


@summarize.register
def summarize_ranking(ranking: Ranking) -> Summary:
    main, parameters = ranking.baseline, ranking.parameters
    level = format_level(main.mean_score, main.scale, 1)
    fact = f"{get_metric_name(main.scale)} {level} on {format_count(len(main.ids), 'case')}"
    if main.dollars is not None:
        fact += f"; {format_dollars(main.dollars.sum())} a full run"
    notes = [
        f"Decisions are corrected for {format_count(len(ranking.candidates), 'test')}: the chance "
        f"of any false alarm is at most {format_percent(parameters.alpha)}, and that of clearing "
        f"any drop of {format_difference(parameters.regression, main.scale)} at most "
        f"{format_percent(1 - parameters.power)}. The intervals are not corrected, and the highest "
        "of several estimates tends to be too high."
    ]
    notes += [
        f"{each.system} is down in {format_list(each.comparison.category_falls['category'])}."
        for each in ranking.candidates
        if each.comparison.has_warning
    ]
    notes += [
        f"{each.system}: the rule for {format_list(rule.name for rule in failed)} is not clear."
        for each in ranking.candidates
        if (failed := [rule for rule in each.comparison.rule_results if rule.decision != "clear"])
    ]
    if any(each.missing for each in ranking.candidates):
        notes.append(
            "Each change is over the cases with a score. 'Clear' counts the rest as failed."
        )
    return Summary(
        _format_answer(ranking),
        [("Baseline", fact)],
        [_build_table(ranking)],
        notes + format_baseline_notes(main),
    )


@serialize.register
def serialize_candidate(candidate: Candidate) -> dict[str, Any]:
    fields = get_public_fields(candidate)
    comparison = fields.pop("comparison")
    return fields | {"broke": comparison.broke, "fixed": comparison.fixed}


@serialize.register
def serialize_ranking(ranking: Ranking) -> dict[str, Any]:
    return {
        "decision": ranking.decision,
        "candidates": ranking.candidates,
        "baseline": ranking.baseline,
    }
