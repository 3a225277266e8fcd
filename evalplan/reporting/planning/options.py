"""The table of options, and the text and JSON of a comparison of judges."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from evalplan.planning.judge_comparison import JudgeComparison
from evalplan.planning.judge_comparison import JudgeComparisonReason as Reason
from evalplan.planning.options import CHEAP, FIXED, SEQUENTIAL, Option
from evalplan.reporting.judges.fitness import format_obstacle
from evalplan.reporting.numbers import format_count, format_dollars, format_duration, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.regression.designs import format_detection
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_difference


def format_design(option: Option) -> str:
    return FIXED if option.design == CHEAP else option.design


def format_judge(judge: str | None) -> str:
    return judge or "the current judge"


def format_option(option: Option, options: Sequence[Option]) -> str:
    """Return the design, with its judge if `options` have several."""
    has_judges = len({each.judge for each in options}) > 1
    return format_design(option) + f" with {format_judge(option.judge)}" * has_judges


def build_option_table(options: Sequence[Option]) -> SummaryTable:
    def format_cell(value: Any, formatter: Any) -> str:
        return "" if value is None else formatter(value)

    rows = [
        {
            "Design": _capitalize(format_option(option, options)),
            "Tier": f"over the {option.breaks}" if option.breaks else option.tier,
            "Power": format_percent(option.power),
            "Trials": f"{option.trial_count:,.0f}",
            "Wait": format_cell(option.seconds, format_duration),
            "A push": format_cell(option.dollars_per_push, format_dollars),
            "A week": format_cell(option.dollars_per_week, format_dollars),
        }
        for option in options
    ]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    cells = [[row[name] or "unknown" for name in header] for row in rows]
    return SummaryTable("The options", header, cells, labels=2)


def _capitalize(text: str) -> str:
    """Unlike `str.capitalize`, keep the case of a model's name."""
    return text[:1].upper() + text[1:]


def format_variation_notes(option: Option | None) -> list[str]:
    if option is None or option.design != SEQUENTIAL:
        return []
    bounds = []
    if option.seconds_95 is not None:
        bounds.append(format_duration(option.seconds_95))
    if option.dollars_per_push_95 is not None:
        bounds.append(format_dollars(option.dollars_per_push_95))
    subject = f"With {option.judge}, 95%" if option.judge else "95%"
    details = f" ({', '.join(bounds)})" if bounds else ""
    return [
        f"A sequential gate's figures are averages. {subject} of pushes need at most "
        f"{format_count(option.trial_count_95, 'trial')}{details}."
    ]


def format_decision(comparison: JudgeComparison) -> str:
    """Return the outcome of the comparison in a sentence or two."""
    current, name = format_judge(comparison.current.judge), comparison.candidate_judge
    saving = format_dollars(comparison.saving_per_week or Decimal(0))
    suite = "This suite"
    if comparison._planner.is_size_assumed:
        suite = f"An assumed suite of {comparison._planner.suite.cases:,} cases"
    match comparison.reason:
        case Reason.SINGLE_JUDGE:
            return f"{suite} can be a gate with {current}."
        case Reason.SAVING:
            return f"A gate with {name} saves {saving} a week."
        case Reason.SAVING_IF_ANSWERS_ARE_CHEAP:
            price = format_dollars(comparison.max_answer_price or Decimal(0))
            return (
                f"A gate with {name} saves {saving} a week in judging, but runs more trials. It "
                f"is cheaper overall only if an answer from your system costs under {price}."
            )
        case Reason.NO_SAVING:
            return f"A gate with {name} saves nothing, so keep {current}."
        case Reason.UNPRICED if comparison._planner.is_reference:
            return f"{suite} can be a gate with {name}."
        case Reason.UNPRICED:
            assert comparison.candidate
            fraction = format_percent(
                comparison.current.trial_count / comparison.candidate.trial_count
            )
            return (
                f"{suite} can be a gate with {name}. That saves money only if a trial costs "
                f"under {fraction} of one with {current}."
            )
        case Reason.ONLY_CANDIDATE_GATES:
            return f"Only {name} gives a gate within the wait and the budget."
        case Reason.JUDGE_IS_LIMIT:
            return _format_judge_limit(comparison)
        case Reason.SUITE_IS_LIMIT:
            return f"The suite is the limit, not the judge: even with {current} it is no gate."
        case Reason.OVER_LIMIT:
            return format_cheapest_gate(comparison)


def format_cheapest_gate(comparison: JudgeComparison) -> str:
    gate = comparison.cheapest_gate
    assert gate
    design = f"the {format_option(gate, comparison.options)}"
    if gate.breaks == "budget":
        week = format_dollars(gate.dollars_per_week or Decimal(0))
        return f"No gate fits the budget. The cheapest is {design}, at {week} a week."
    wait = format_duration(gate.seconds_95 or 0)
    return f"No gate fits the limits. The nearest is {design}, which needs a wait of {wait}."


def _format_judge_limit(comparison: JudgeComparison) -> str:
    name, other = comparison.candidate_judge, comparison._candidate_options
    assert other and other.assessment
    if other.assessment.cases_needed:
        return f"A gate with {name} does not fit the wait or the budget."
    obstacle = format_obstacle(other.assessment.obstacle)
    return f"The judge is the limit, not the suite: {name} cannot gate, because {obstacle}."


def format_judge_outcomes(comparison: JudgeComparison) -> str:
    """Return what each judge's best option catches, and for how much."""
    planner = comparison._planner

    def format_cost(option: Option) -> str:
        if option.dollars_per_week is None:
            return f"in {format_count(option.trial_count, 'trial')} a push"
        return f"for {format_dollars(option.dollars_per_week)} a week"

    sentences: list[str] = []
    for option in comparison._best_options:
        detection = f"{format_percent(option.power)} of those drops"
        if not sentences:
            regression = planner.config.goal.regression
            detection = format_detection(option.power, regression, planner.suite.scale)
            if option.judge != comparison.yardstick:
                detection += f", as measured by {comparison.yardstick},"
        judge = format_judge(option.judge)
        sentences.append(f"With {judge}, a push catches {detection} {format_cost(option)}.")
    return " ".join(sentences)


def format_comparison(comparison: JudgeComparison) -> str:
    return f"{format_decision(comparison)} {format_judge_outcomes(comparison)}".strip()


def list_comparison_notes(comparison: JudgeComparison) -> list[str]:
    """Return the scale of the drops, and what the dollars include."""
    planner, candidate = comparison._planner, comparison.candidate
    notes, scale = [], planner.suite.scale
    if other := comparison._candidate_options:
        target, converted = (
            format_difference(drop, scale)
            for drop in (planner.config.goal.regression, other.builder.regression)
        )
        text = f"Drops are on the scale of {format_judge(comparison.yardstick)}."
        if candidate and candidate.tier == "gate":
            text += f" On that of {candidate.judge}, the target of {target} is {converted}."
        notes.append(text)
    if candidate and comparison.regrading_per_week:
        notes.append(
            f"The weekly cost with {candidate.judge} includes "
            f"{format_dollars(comparison.regrading_per_week)} to grade the nightly runs a second "
            "time, because a judge can be compared only with its own baseline."
        )
    if comparison.max_answer_price:
        notes.append("To include the cost of your system's answers, describe them under [system].")
    if planner.is_size_assumed:
        notes.append(
            f"These options are for an assumed suite of {planner.suite.cases:,} cases, of which "
            f"{format_percent(planner.suite.flip_rate, 1)} flip between runs. Your suite can give "
            "another answer: set runs under [suite] in evalplan.toml."
        )
    return notes


@summarize.register
def summarize_judge_comparison(comparison: JudgeComparison) -> Summary:
    notes = list_comparison_notes(comparison)
    notes += format_variation_notes(comparison.candidate or comparison.current)
    return Summary(
        format_comparison(comparison), tables=[build_option_table(comparison.options)], notes=notes
    )


@serialize.register
def serialize_judge_comparison(comparison: JudgeComparison) -> dict[str, Any]:
    data = get_public_fields(comparison)
    del data["options"]
    return {"answer": format_comparison(comparison)} | data
