"""The text of what a calibration advises about labels, thresholds and people."""

import math
from collections.abc import Iterator

from evalplan.errors import format_list
from evalplan.judges.calibration import Calibration
from evalplan.judges.columns import MAX_LISTED_JUDGES
from evalplan.judges.fitness import GATE_FITS
from evalplan.judges.outlook import FIT_ORDER
from evalplan.reporting.judges.estimates import format_kappa
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.summary import SummaryTable

USE_PHRASES = {
    "reported number": "the reported number",
    "gate": "a gate",
    "smoke test": "a smoke test",
}


def format_label_outlook(result: Calibration) -> str:
    """Return whether more labels could change the primary judge's tier."""
    if (outlook := result.label_outlook) is None or result.fit is None:
        return ""
    judge, rank = result.judge, FIT_ORDER.index(result.fit)
    if not outlook.could_change:
        text = (
            f"More labels are unlikely to change this: {judge} has the same tier at both ends of "
            "its 95% intervals."
        )
        if result.fit in GATE_FITS and result.fitness[judge or ""].systems:
            text += " They could still reveal a bias between systems."
        return text
    if math.isnan(result.fitness[judge or ""].youden_index.value):
        return "More labels could change this. Add items that have another reference label."
    sentences = ["More labels could change this."]
    if outlook.worst_fit == result.fit and not outlook.additional_labels:
        sentences = ["More labels will probably not change this."]
    if outlook.best_fit != result.fit:
        use = USE_PHRASES[FIT_ORDER[rank + 1]]
        sentences.append(
            f"If the estimates hold, about {outlook.additional_labels:,} more would show that "
            f"{judge} is fit for {use}."
            if outlook.additional_labels
            else f"Only at the better end of its intervals is {judge} fit for {use}."
        )
    if outlook.worst_fit != result.fit:
        sentences.append(
            f"At the worse end of its intervals, {judge} is too noisy for "
            f"{USE_PHRASES[result.fit]} on this suite."
        )
    if count := result.unlabelled_slice_items:
        sentences.append(f"The slice has {format_count(count, 'item')} left to label.")
    return " ".join(sentences)


def format_threshold_advice(result: Calibration, option: str = "--cheap-threshold") -> str:
    """Return the advice on the primary judge's threshold, which `option` sets, or ""."""
    if (advice := result.threshold_advice) is None:
        return ""
    method = f"by {advice.folds}-fold cross-validation"
    if advice.recommended == advice.current:
        return (
            f"Keep the threshold of {result.judge} at {advice.current:g}: {method}, no other makes "
            "a gate clearly cheaper."
        )
    gain = "shows more of a real drop, as a gate requires"
    if advice.relative_cost < 1:
        gain = f"makes a gate {format_percent(1 - advice.relative_cost)} cheaper"
    return (
        f"Let {result.judge} pass a score of {advice.best:g} or more, in place of "
        f"{advice.current:g}: {method}, that {gain}. To use it, calibrate again with "
        f"{option} {advice.best:g}, and give its runs that threshold."
    )


def build_rater_table(result: Calibration, judge: str | None = None) -> SummaryTable | None:
    """Return the people's kappa beside that of `judge`, or by default of every judge."""
    if (raters := result.rater_agreement) is None:
        return None
    rows = [("People with each other", format_kappa(raters.kappa))]
    rows += (
        (f"{name} with a person", format_kappa(kappa))
        for name, kappa in raters.judges.items()
        if judge in (name, None)
    )
    title = f"Against one person at a time, on {format_count(raters.items, 'item')}"
    return SummaryTable(title, ("Pair", "Kappa"), rows)


def list_rater_notes(result: Calibration) -> Iterator[str]:
    if (raters := result.rater_agreement) is None:
        return
    note = (
        f"Read as people: {format_list(raters.raters, MAX_LISTED_JUDGES)}. A judge that agrees "
        "with them as well as they agree with each other is as reliable as one person."
    )
    if result.reference not in raters.raters:
        note += (
            f" If {result.reference} is derived from their labels, their kappas against it are "
            "inflated."
        )
    yield note
