"""Text and JSON for a comparison."""

import pandas as pd

from evalplan.errors import format_list
from evalplan.parameters import Scale
from evalplan.regression.comparison import Comparison
from evalplan.regression.outcomes import UndecidedReason
from evalplan.reporting.numbers import format_count
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.regression import decisions
from evalplan.reporting.regression.baseline import format_baseline_notes
from evalplan.reporting.regression.decisions import MAX_ROWS
from evalplan.reporting.regression.designs import format_trials
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_level

serialize.register(Comparison, decisions.serialize_decision)


def _build_group_table(
    groups: pd.DataFrame, scale: Scale | None, *, is_raw: bool = False
) -> SummaryTable:
    def format_mean(mean: float) -> str:
        return f"{mean:.3g}" if is_raw else format_level(mean, scale)

    name = groups.columns[0]
    rows = [
        (
            row[name] or "(none)",
            f"{row['cases']:,}",
            format_mean(row["before"]),
            format_mean(row["now"]),
        )
        for row in groups.head(MAX_ROWS).to_dict("records")
    ]
    title = f"By {name}, largest drop first" + f" ({MAX_ROWS} of {len(groups)})" * (
        len(groups) > MAX_ROWS
    )
    return SummaryTable(title, (name.capitalize(), "Cases", "Before", "Now"), rows)


def _list_notes(result: Comparison) -> list[str]:
    notes = decisions.format_small_drop_note(result, result.target_ruled_out)
    if result.replayed:
        notes.append(
            f"{format_count(result.replayed, 'answer')} came from the harness's cache, which says "
            "nothing about this push. Run it again with the cache switched off."
        )
    if result.absent:
        notes.append(
            f"The candidate has no row for {format_count(result.absent, 'case')}. If it ran a "
            "subset from `evalplan select`, give that manifest with `--subset`, and select again "
            "whenever the suite grows."
        )
    if result.new:
        notes.append(f"New or edited, so not compared: {format_list(result.new)}.")
    return notes + format_baseline_notes(result.baseline)


@summarize.register
def summarize_comparison(result: Comparison) -> Summary:
    scale, runs = result.scale, format_count(len(result.baseline.runs.run_ids), "baseline run")
    facts = [
        *decisions.list_change_facts(result),
        *decisions.format_missing(result.missing, "case", result),
        ("Evidence", f"{format_trials(result.trial_count, result.cases_compared)} against {runs}"),
    ]
    if result.reason is not UndecidedReason.UNCONFIRMED_FALL:
        p_value = "below 0.001" if result.p_value < 0.001 else f"{result.p_value:.2g}"
        facts.append(("p-value", f"{p_value} for the whole suite ({result.method}, one-sided)"))
    tables = [_build_group_table(result.by_category, scale)] if len(result.by_category) > 1 else []
    if len(criteria := result.by_criterion) > 1:
        is_raw = scale is not None and len(result.mean_scores) == len(criteria)
        criteria = criteria[["criterion"]].merge(result.mean_scores) if is_raw else criteria
        tables.append(_build_group_table(criteria, scale, is_raw=is_raw))
    sentences = [
        *decisions.format_category_falls(result),
        decisions.format_decision(result, 1 - result.power),
    ]
    answer = " ".join(sentences[::-1] if result.decision == "regression" else sentences)
    return Summary(answer, facts, tables, _list_notes(result))
