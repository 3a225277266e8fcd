"""Text and JSON for a gate's verdict."""

import shlex
from typing import Any

from evalplan.errors import format_list
from evalplan.regression.verdict import GateVerdict
from evalplan.reporting.numbers import format_count, format_dollars
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.regression import decisions
from evalplan.reporting.regression.baseline import format_baseline_notes
from evalplan.reporting.regression.decisions import MAX_ROWS, format_ids
from evalplan.reporting.regression.designs import format_trials
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_difference, format_level

_MAX_MESSAGE_LENGTH = 200


def _list_warnings(verdict: GateVerdict) -> list[str]:
    """Return what must be read before the decision."""
    warnings = []
    if verdict.base_drop is not None:
        warnings.append(
            "The base commit is about "
            f"{format_difference(verdict.base_drop, verdict.scale, names_scale=True)} below "
            "its history: main or the provider has fallen, and that is not charged to this push."
        )
    for verb, ids in (("removes", verdict.removed), ("edits", verdict.edited)):
        if lost := [each for each in verdict.must_pass if each in ids]:
            warnings.append(
                f"This push {verb} {format_count(len(lost), 'must-pass case')} "
                f"({format_list(lost)})."
            )
    return warnings


def _list_findings(verdict: GateVerdict) -> list[str]:
    findings = decisions.format_category_falls(verdict)
    if ids := verdict.unprotected:
        findings.append(
            f"{format_count(len(ids), 'must-pass case')} did not pass, and cannot block for lack "
            f"of passes on main ({format_list(ids)})."
        )
    if ids := verdict.failing_added:
        findings.append(
            f"Of {format_count(len(verdict.added), 'new case')}, {len(ids):,} "
            f"{'scored low' if verdict.scale else 'failed'}."
        )
    return findings


def list_broken_cases(verdict: GateVerdict) -> list[dict[str, Any]]:
    """Return each broken case with its record, and the details of its worst trial."""
    rows = []
    for case_id in verdict.broke:
        trial = verdict.get_failure(case_id)
        limit = 1 if verdict.scale is None else verdict.cases.loc[case_id, "before"]
        criteria = trial.criteria if trial else {}
        rows.append({
            "case_id": case_id,
            **verdict.cases.loc[case_id].to_dict(),
            "failed_criteria": [
                name for name, score in criteria.items() if score is not None and score < limit
            ],
            "message": trial and trial.message,
            "log_path": trial and trial.log_path,
        })  # fmt: skip
    return rows


def _build_broken_table(verdict: GateVerdict, cases: list[dict[str, Any]]) -> SummaryTable:
    def format_record(mean: float, count: float) -> str:
        if not count > 0:
            return "not run"
        if verdict.scale is None:
            return f"{mean * count:.0f} of {count:.0f} passed"
        return f"{format_level(mean, verdict.scale)} in {format_count(count, 'trial')}"

    columns = {
        "Case": [each["case_id"] for each in cases],
        "On main": [format_record(each["before"], each["before_count"]) for each in cases],
        "Now": [format_record(each["now"], each["trial_count"]) for each in cases],
        "Low criteria" if verdict.scale else "Failed criteria": [
            ", ".join(each["failed_criteria"]) for each in cases
        ],
        "Message": [(each["message"] or "")[:_MAX_MESSAGE_LENGTH] for each in cases],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    title = "Cases that broke" + f" ({len(cases)} of {len(verdict.broke):,})" * (
        len(cases) < len(verdict.broke)
    )
    return SummaryTable(
        title, list(columns), list(zip(*columns.values(), strict=True)), len(columns)
    )


def _list_facts(verdict: GateVerdict) -> list[tuple[str, str]]:
    facts = [
        fact
        for fact in decisions.list_change_facts(verdict)
        if fact[0] != "Broke" or not verdict.broke
    ]
    if verdict.must_pass:
        run_count = int(verdict.cases.index.isin(verdict.must_pass).sum())
        facts.append(("Must-pass", f"{format_count(run_count, 'case')} run"))
    groups = {
        "New": verdict.added,
        "New and failing": verdict.failing_added,
        "Edited, so new": verdict.edited,
        "Removed": verdict.removed,
    }
    facts += [(name, format_ids(ids)) for name, ids in groups.items() if ids]
    facts += decisions.format_missing(verdict.missing, "trial", verdict)
    size = (
        f"{format_trials(verdict.trial_count, verdict.cases_run, verdict.suite_cases)}, in "
        f"{format_count(verdict.waves, 'wave')}"
    )
    facts.append(
        (
            "Ran",
            size
            + f"; and {format_count(verdict.base_trial_count, 'trial')} on the base commit"
            * bool(verdict.base_trial_count),
        )
    )
    if verdict.dollars is not None and verdict.suite_dollars:
        spent, whole = format_dollars(verdict.dollars), format_dollars(verdict.suite_dollars)
        facts.append(("Spent", f"about {spent}, against {whole} for the whole suite"))
    return facts


@summarize.register
def summarize_verdict(verdict: GateVerdict) -> Summary:
    sentences = [
        *_list_findings(verdict),
        decisions.format_decision(verdict, verdict.max_type_2_error),
    ]
    sentences = [sentences[-1], *sentences[:-1]] if verdict.decision == "regression" else sentences
    broken = list_broken_cases(verdict)[:MAX_ROWS]
    facts, notes = (
        _list_facts(verdict),
        decisions.format_small_drop_note(verdict, verdict.interval.high < verdict.regression),
    )
    if logs := list(dict.fromkeys(each["log_path"] for each in broken if each["log_path"])):
        facts.append(("Logs", ", ".join(logs)))
    if verdict.rerun_command:
        facts.append(("Rerun", shlex.join(verdict.rerun_command)))
    if broken and verdict.decision == "clear":
        notes.append(
            "A few cases can fail by chance, or in exchange for others that were fixed. These "
            "were too few to block."
        )
    notes += format_baseline_notes(verdict.baseline) if verdict.baseline else []
    tables = [_build_broken_table(verdict, broken)] if broken else []
    return Summary(" ".join([*_list_warnings(verdict), *sentences]), facts, tables, notes)


@serialize.register
def serialize_verdict(verdict: GateVerdict) -> dict[str, Any]:
    derived = (
        "drop",
        "interval",
        "broke",
        "fixed",
        "base_drop",
        "base_has_fallen",
        "category_falls",
        "failing_added",
        "unprotected",
    )
    return {
        **decisions.serialize_decision(verdict),
        **{name: getattr(verdict, name) for name in derived},
        "broken_cases": list_broken_cases(verdict),
        "dollars_per_case": verdict.suite_dollars and verdict.suite_dollars / verdict.suite_cases,
    }
