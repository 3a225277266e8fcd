"""The choice between the current judge and another, from each one's best option."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum, auto

import pandas as pd

from evalplan.costs.forecast import count_pushes_per_week
from evalplan.costs.prices import to_decimal
from evalplan.planning.options import Option, choose_option
from evalplan.planning.planner import JudgeOptions, Planner
from evalplan.results import Result


class JudgeComparisonReason(StrEnum):
    """The outcome of a comparison of two judges."""

    SINGLE_JUDGE = auto()
    SAVING = auto()
    SAVING_IF_ANSWERS_ARE_CHEAP = auto()
    NO_SAVING = auto()
    UNPRICED = auto()
    ONLY_CANDIDATE_GATES = auto()
    JUDGE_IS_LIMIT = auto()
    SUITE_IS_LIMIT = auto()
    OVER_LIMIT = auto()


@dataclass(frozen=True, repr=False, eq=False)
class JudgeComparison(Result):
    """Each judge's best option on one suite, and what changing the judge would save.

    Attributes:
        reason: The outcome.
        yardstick: The rater on whose scale drops are measured, if it has a name.
        options: Every design with every judge.
        current: The best option of the judge that grades the suite now.
        candidate_judge: The other judge, or None if there is none.
        candidate: Its best option, or None if it has none.
        saving_per_week: The difference in dollars, if both options are priced gates.
        regrading_per_week: The part of the candidate's cost that grades the nightly runs again.
        max_answer_price: If the system's answers have no price, the price up to which the saving
            is positive.
        cheapest_gate: Where no gate fits the wait and the budget, the cheapest that exceeds them.

    Example:
        >>> comparison = ep.plan(ep.example_path()).comparison
        >>> comparison.candidate.judge, comparison.candidate.design, comparison.candidate.tier
        ('small', 'sequential gate', 'gate')
    """

    reason: JudgeComparisonReason
    yardstick: str | None
    options: tuple[Option, ...]
    current: Option
    candidate_judge: str | None
    candidate: Option | None
    saving_per_week: Decimal | None
    regrading_per_week: Decimal | None
    max_answer_price: Decimal | None
    cheapest_gate: Option | None
    _planner: Planner
    _candidate_options: JudgeOptions | None
    _best_options: tuple[Option, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each option."""
        return pd.DataFrame(self.options)


def compare_judges(
    planner: Planner, others: Sequence[JudgeOptions] = (), yardstick: str | None = None
) -> JudgeComparison:
    """Return the options of the planner's judge and of `others`, and compare it with the last."""
    pricer, judges = planner.builder.pricer, [planner.current, *others]
    other = others[-1] if others else None
    current = choose_option(planner.current.options, pricer)
    candidate = choose_option(other.options, pricer) if other and other.options else None
    saving = max_answer_price = None
    if candidate and _is_gate(current) and _is_gate(candidate):
        if current.dollars_per_week is not None and candidate.dollars_per_week is not None:
            saving = current.dollars_per_week - candidate.dollars_per_week
        added_answers = to_decimal(candidate.trial_count - current.trial_count)
        added_answers *= count_pushes_per_week(planner.config)
        if saving and saving > 0 and added_answers > 0 and pricer.assumed_answer_price:
            max_answer_price = saving / added_answers
    has_gate = _is_gate(current) or _is_gate(candidate)
    cheapest_gate = None if has_gate else _find_cheapest_gate(judges)

    if not has_gate:
        reason = JudgeComparisonReason.OVER_LIMIT
        reason = reason if cheapest_gate else JudgeComparisonReason.SUITE_IS_LIMIT
    elif other is None:
        reason = JudgeComparisonReason.SINGLE_JUDGE
    elif not _is_gate(candidate):
        reason = JudgeComparisonReason.JUDGE_IS_LIMIT
    elif not _is_gate(current):
        reason = JudgeComparisonReason.ONLY_CANDIDATE_GATES
    else:
        reason = _classify_saving(saving, max_answer_price)
    return JudgeComparison(
        reason=reason,
        yardstick=yardstick or planner.builder.judge,
        options=tuple(option for each in judges for option in each.options),
        current=current,
        candidate_judge=other.builder.judge if other else None,
        candidate=candidate,
        saving_per_week=saving,
        regrading_per_week=(other.builder.pricer.regrading_dollars or None) if other else None,
        max_answer_price=max_answer_price,
        cheapest_gate=cheapest_gate,
        _planner=planner,
        _candidate_options=other,
        _best_options=tuple(
            choose_option(each.options, pricer)
            for each in (others if planner.is_reference else judges)
            if each.options and each.options[0].trial_count and each.builder.can_gate
        ),
    )


def _is_gate(option: Option | None) -> bool:
    return option is not None and option.tier == "gate" and not option.breaks


def _classify_saving(
    saving: Decimal | None, max_answer_price: Decimal | None
) -> JudgeComparisonReason:
    if saving is None:
        return JudgeComparisonReason.UNPRICED
    if saving <= 0:
        return JudgeComparisonReason.NO_SAVING
    if max_answer_price:
        return JudgeComparisonReason.SAVING_IF_ANSWERS_ARE_CHEAP
    return JudgeComparisonReason.SAVING


def _find_cheapest_gate(judges: Sequence[JudgeOptions]) -> Option | None:
    options = [option for each in judges for option in each.options]
    options += (
        each.builder.build_single_wave(count)
        for each in judges
        if (count := each.builder.model.required_trial_count)
    )
    gates = [option for option in options if option.tier == "gate"]
    if any(option.breaks == "budget" for option in gates):
        priced = (option for option in gates if option.dollars_per_week is not None)
        return min(priced, key=lambda option: option.dollars_per_week or 0)
    return min(gates, key=lambda option: option.seconds_95 or 0, default=None)
