"""The text of a label count and of a chosen slice."""

from typing import Any

from evalplan.errors import format_list
from evalplan.judges.sample_size import LabelsNeeded
from evalplan.judges.slices import Slice
from evalplan.reporting.judges.estimates import serialize_fields
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable


@summarize.register
def summarize_labels_needed(result: LabelsNeeded) -> Summary:
    goals = []
    if result.floor is not None:
        power = format_percent(result.power)
        goals.append(f"show that kappa is above {result.floor:g} ({power} chance of success)")
    if result.width is not None:
        goals.append(f"get a 95% interval about {result.width:g} wide")
    cost = "" if result.dollars is None else f" ({format_dollars(result.dollars)})"
    pass_rate = format_percent(result.pass_rate)
    facts = [
        ("True kappa, assumed", f"{result.kappa:g}"),
        ("Pass rate, assumed", f"{pass_rate}, so about {result.failures:,} fail"),
    ]
    if result.by_formula:
        sizes = (f"{size:,} ({name})" for name, size in result.by_formula.items())
        facts.append(("Textbook formulas give", ", ".join(sizes)))
    note = (
        "This is for independent items drawn at random. With verdicts already paid for, "
        "`evalplan slice` usually gets the same precision from fewer."
    )
    answer = f"Label {format_count(result.labels, 'item')}{cost} to {' and to '.join(goals)}."
    return Summary(answer, facts, notes=[note])


@serialize.register
def serialize_slice(subset: Slice) -> dict[str, Any]:
    return serialize_fields(subset, exclude=("rows",))


@summarize.register
def summarize_slice(subset: Slice) -> Summary:
    strata = subset.to_frame().groupby("stratum")["weight"].agg(["sum", "size"])
    rows = [
        (name, f"{pool_size:,.0f}", f"{sample_size:,}")
        for name, pool_size, sample_size in strata.itertuples()
    ]
    notes = ["Disputed items are oversampled. The slice's weights undo that in the analysis."]
    if subset.text_columns:
        notes.append(f"The sheet shows {format_list(subset.text_columns, 20)}, and no verdicts.")
    elif subset.rows is not None:
        notes.append(
            "The sheet shows only ids, because no column is named like a question or an answer. To "
            "add the text that a labeller needs, name its columns with --show."
        )
    return Summary(
        f"Label these {len(subset.ids):,} of {format_count(sum(subset.weights), 'item')}.",
        tables=[SummaryTable("Labels by stratum", ("Verdicts so far", "Items", "To label"), rows)],
        notes=notes,
    )
