"""The wording that a comparison and a gate's verdict share."""

import math
from typing import Any

from evalplan.errors import format_list
from evalplan.regression.comparison import Comparison
from evalplan.regression.outcomes import UndecidedReason
from evalplan.regression.rules import RuleResult
from evalplan.regression.verdict import GateVerdict
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.registry import get_public_fields
from evalplan.reporting.units import format_change, format_difference, format_level, get_metric_name

MAX_ROWS = 10
Decided = Comparison | GateVerdict


def _format_rule(result: Decided, rule: RuleResult) -> str:
    if rule.decision == "regression" and not math.isnan(rule.drop):
        return (
            f"the {rule.kind} {rule.name} dropped, by about "
            f"{format_difference(rule.drop, result.scale)}"
        )
    return f"the {rule.kind} {rule.name}"


def _list_must_pass(result: Decided, decision: str) -> list[str]:
    return [
        each.name
        for each in result.rule_results
        if (each.kind, each.decision) == ("must_pass", decision)
    ]


def format_undecided_reason(result: Decided) -> str:
    target = format_difference(result.regression, result.scale, names_scale=True)
    open_cases = _list_must_pass(result, "undecided")
    open_limits = [
        _format_rule(result, each)
        for each in result.rule_results
        if each.decision == "undecided" and each.limit
    ]
    match result.reason:
        case UndecidedReason.BUDGET_EXHAUSTED:
            return "the budget ran out. Allow more trials or dollars."
        case UndecidedReason.TIMEOUT:
            return "the time ran out. Allow more, or run the whole suite."
        case UndecidedReason.MISSING_SCORES:
            unit = "trial" if isinstance(result, GateVerdict) else "case"
            count = format_count(result.missing, unit) if result.missing else "some trials"
            return (
                f"{count} got no verdict, which could hide a drop. Fix the harness errors and "
                "rerun."
            )
        case UndecidedReason.UNCONFIRMED_FALL:
            main = result.baseline
            restart = (
                " If the fall is permanent, accept it with `--baseline-from "
                f"{main.fall.runs.run_ids[0]}`."
                if main and main.fall
                else ""
            )
            subject = (
                f"must-pass {format_list(open_cases)} fails"
                if open_cases
                else "the push is below the baseline"
            )
            return (
                f"{subject}, but so are main's newest runs, and that may be main's fault or an "
                "outage. `evalplan gate --base REF` settles it by running the base "
                f"commit.{restart}"
            ).replace("fails, but so are", "fails, but it does too in")
        case UndecidedReason.BASE_COLLAPSED:
            return (
                "the base commit scores too low for a drop to show. Check its set-up and the "
                "provider, and rerun."
            )
        case UndecidedReason.MUST_PASS_UNCONFIRMED:
            return (
                f"must-pass {format_list(open_cases)} did not pass, in too few trials to rule "
                "out flakiness. Repeat it, or use `evalplan gate`."
            )
        case UndecidedReason.INSUFFICIENT_EVIDENCE if result.suite_decision == "clear":
            return (
                "the whole suite is clear, but there are too few trials to test "
                f"{format_list(open_limits + open_cases)}."
            )
        case UndecidedReason.INSUFFICIENT_EVIDENCE:
            advice = (
                "`evalplan plan` says what the suite lacks."
                if isinstance(result, GateVerdict)
                else "Run more cases, or repeat these."
            )
            return f"no drop was detected, but one of {target} is not ruled out. {advice}"
    return ""


def format_decision(result: Decided, max_type_2_error: float) -> str:
    scale = result.scale
    if result.decision == "regression":
        causes = [
            _format_rule(result, each)
            for each in result.rule_results
            if each.decision == "regression" and each.limit
        ]
        if broken := _list_must_pass(result, "regression"):
            causes.insert(
                0, f"{format_count(len(broken), 'must-pass case')} broke ({format_list(broken)})"
            )
        if result.suite_decision == "regression":
            size = f", by about {format_difference(result.drop, scale, names_scale=True)}" * (
                result.drop > 0
            )
            causes.append(f"the {get_metric_name(scale)} dropped{size}")
        return f"Regression: {'; '.join(causes)}."
    if result.decision == "clear":
        target = format_difference(result.regression, scale, names_scale=True)
        return (
            f"Clear: no regression of the whole suite was detected. A drop of {target} gets this "
            f"result at most {format_percent(max_type_2_error)} of the time."
        )
    return f"Undecided: {format_undecided_reason(result)}"


def format_category_falls(result: Decided) -> list[str]:
    """Return the sentence that leads a report, unless the whole suite regressed anyway."""
    if result.suite_decision == "regression" or (falls := result.category_falls).empty:
        return []
    changes = [
        f"{row['category'] or '(none)'} fell from {format_level(row['before'], result.scale)} to "
        f"{format_level(row['now'], result.scale)}"
        for row in falls.to_dict("records")
    ]
    return [
        f"The {'category' if len(falls) == 1 else 'categories'} {format_list(changes, 3)}, which "
        "is more than chance."
    ]


def list_change_facts(result: Decided) -> list[tuple[str, str]]:
    """Return the estimates that agree with the decision. The JSON has all of them."""
    scale, facts, (low, high) = result.scale, [], result.interval
    is_clear, is_regression = (result.suite_decision == each for each in ("clear", "regression"))
    if not (
        math.isnan(result.drop)
        or (is_clear and result.drop >= result.regression)
        or (is_regression and result.drop <= 0)
    ):
        text = format_change(result.drop, scale)
        # A 95% interval needs more evidence than either decision, so it can reach past them.
        if (
            (is_clear and high < result.regression)
            or (is_regression and low > 0)
            or not (is_clear or is_regression)
        ):
            facts.append(
                (
                    "Whole suite",
                    f"{text} (95% interval: {format_change(low, scale)} to "
                    f"{format_change(high, scale)})",
                )
            )
        else:
            facts.append(("Whole suite", f"{text} (a rough estimate)"))
        if scale and result.baseline:
            before = result.baseline.mean_score
            facts.append(
                (
                    "Mean score",
                    f"{format_level(before, scale)} on main, about "
                    f"{format_level(min(max(before - result.drop, 0), 1), scale)} now",
                )
            )
    if scale is None and result.mean_scores is not None:
        facts += [
            (
                f"Mean {row['criterion'] or 'score'}",
                f"{row['before']:.3g} to {row['now']:.3g} ({-row['drop']:+.2g})",
            )
            for row in result.mean_scores.head(MAX_ROWS).to_dict("records")
        ]
    limits = (each for each in result.rule_results if each.limit)
    facts += [
        (
            f"Limit of {each.name}",
            f"{each.decision} for a drop of {format_difference(each.limit or 0, scale)}",
        )
        for each in limits
    ]
    facts += [
        (name, format_ids(ids)) for name, ids in (("Broke", result.broke), ("Fixed", result.fixed))
    ]
    return facts


def format_ids(ids: tuple[str, ...]) -> str:
    return f"{len(ids):,}: {format_list(ids, MAX_ROWS)}" if ids else "none"


def format_missing(count: int, unit: str, result: Decided) -> list[tuple[str, str]]:
    assumed = "the lowest score" if result.scale else "failed"
    return (
        [("No verdict", f"{format_count(count, unit)}, taken as {assumed} before any 'clear'")]
        if count
        else []
    )


def format_small_drop_note(result: Decided, is_below_target: bool) -> list[str]:
    target = format_difference(result.regression, result.scale)
    return [f"The drop is real, but smaller than the target of {target}."] * (
        result.suite_decision == "regression" and is_below_target
    )


def serialize_decision(result: Decided) -> dict[str, Any]:
    return get_public_fields(result) | {
        "reason": format_undecided_reason(result),
        "reason_code": result.reason,
        "has_warning": result.has_warning,
        "scale": result.scale,
        "score_drop": result.scale and result.scale.span * result.drop,
    }
