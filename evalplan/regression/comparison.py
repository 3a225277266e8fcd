"""One candidate against the baseline, on the whole suite or on a weighted subset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from evalplan import parameters as defaults
from evalplan.errors import InputError, format_list
from evalplan.parameters import Parameters, Scale
from evalplan.readers.runs import check_stable_ids
from evalplan.regression import outcomes
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.case_sample import CaseSample
from evalplan.regression.outcomes import UndecidedReason
from evalplan.regression.rules import RuleResult, SuiteRules, fit_must_pass_records
from evalplan.regression.subsets import Subset
from evalplan.regression.trials import (
    align_candidate,
    check_same_judge,
    find_edited_cases,
    marks_replayed_answers,
)
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.stats.intervals import Interval


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """The result of `compare`. Drops are fractions of the scale, and positive is worse.

    Attributes:
        decision: "regression", "clear" or "undecided".
        reason: Why it is undecided, or None.
        suite_decision: That of the whole suite's test alone.
        rule_results: The decision of each limit and must-pass case.
        drop: The estimated drop in the whole suite's pass rate or mean score.
        interval: Its 95% confidence interval.
        p_value: One-sided, for no drop.
        method: The test that gave `p_value`.
        regression: The target drop.
        power: "clear" rejects the target drop at level 1 − `power`.
        target_ruled_out: Whether the target drop is rejected.
        cases_compared: The number of distinct cases that have a score on both sides.
        trial_count: The number of the candidate's scored trials of those cases.
        broke: The cases that clearly got worse.
        fixed: The cases that clearly got better.
        missing: The number of cases that should have a score and have none.
        absent: How many of those have no row in the candidate.
        replayed: The number of the candidate's answers that came from a cache, and have no score.
        new: The candidate's cases that the baseline lacks, or has with another input.
        by_category: The means `before` and `now` of each category, on 0–1.
        category_falls: The categories whose fall is significant after Holm's correction.
        by_criterion: The means of each criterion.
        mean_scores: Where the runs hold scores, the same for each criterion in its own units.
        baseline: What the candidate was compared with.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> ep.compare(runs, ep.read_runs(runs, {"run_id": "night-11-30"})).decision
        'clear'
    """

    decision: outcomes.Decision
    reason: UndecidedReason | None
    suite_decision: outcomes.Decision
    rule_results: tuple[RuleResult, ...]
    drop: float
    interval: Interval
    p_value: float
    method: Literal["exact McNemar", "stratified score test"]
    regression: float
    power: float
    target_ruled_out: bool
    cases_compared: int
    trial_count: int
    broke: tuple[str, ...]
    fixed: tuple[str, ...]
    missing: int
    absent: int
    replayed: int
    new: tuple[str, ...]
    by_category: pd.DataFrame
    category_falls: pd.DataFrame
    by_criterion: pd.DataFrame
    mean_scores: pd.DataFrame
    baseline: Baseline
    _cases: pd.DataFrame

    @property
    def scale(self) -> Scale | None:
        return self.baseline.scale

    @property
    def has_warning(self) -> bool:
        """Whether a reviewer must read the report even if the push is clear."""
        return not self.category_falls.empty

    def to_frame(self) -> pd.DataFrame:
        """Return each case's category, weight, and mean on 0–1 `before` and `now`."""
        return self._cases.copy()


def compare(
    history: Runs | Baseline,
    candidate: Runs,
    subset: Subset | None = None,
    regression: float = defaults.DEFAULT_REGRESSION,
    *,
    alpha: float = defaults.DEFAULT_ALPHA,
    power: float = defaults.DEFAULT_POWER,
    must_pass: Iterable[str] = (),
    category_limits: Mapping[str, float] | None = None,
    criterion_limits: Mapping[str, float] | None = None,
    baseline_from: str | None = None,
    screening: bool = True,
) -> Comparison:
    """Test whether the suite's pass rate or mean score dropped.

    The test is a stratified score test (after Tango 1998). For verdicts with one trial a case on
    each side and no subset, the p-value is McNemar's exact one. An alarm uses the trials that have
    a score, and "clear" must also hold if every missing score is the lowest possible.

    Args:
        history: Runs of main, from `read_runs`, or their baseline.
        candidate: The push's results. Every repeat counts, and several runs are repeats too.
        subset: The result of `select`, if the candidate ran a subset.
        regression: The drop that "clear" rejects, as a fraction of the scale.
        alpha: The maximum type I error rate.
        power: A drop of `regression` is "clear" with probability at most 1 − `power`.
        must_pass: Ids of cases that must not break. One that fails is "undecided" until the
            candidate has enough failing trials of it.
        category_limits, criterion_limits: For some categories or criteria, a `regression` of their
            own.
        baseline_from: The run from which to restart the baseline.
        screening: Whether the baseline excludes outliers and the runs before a change point.

    Returns:
        The decision, the estimated drop with its interval, and the cases that changed.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> ep.compare(runs, ep.read_runs(runs, {"run_id": "night-11-30"})).decision
        'clear'
    """
    parameters, rules = (
        Parameters(regression, alpha, power),
        SuiteRules.parse(must_pass, category_limits, criterion_limits),
    )
    if not isinstance(candidate, Runs):
        raise InputError(
            f"`candidate` must come from read_runs(), not be a {type(candidate).__name__}."
        )
    main = baseline(
        history, baseline_from=baseline_from, screening=screening, live_ids=candidate.case_ids
    )
    check_same_judge(main.runs, candidate)
    check_stable_ids(main.runs, candidate)
    edited = find_edited_cases(main.runs, candidate)
    main = main.select_cases(~main.ids.isin(edited)) if len(edited) else main
    trials, weights = (
        align_candidate(main.runs, candidate),
        _get_case_weights(main, candidate, subset),
    )
    sample = CaseSample(
        main, trials, weights, replace(parameters, alpha=rules.compute_suite_alpha(alpha))
    )
    suite_decision, suite_reason = _decide(sample)
    rule_results, reasons = _test_rules(rules, sample, candidate, parameters)
    decision = outcomes.combine_decisions(
        [suite_decision, *(each.decision for each in rule_results)]
    )
    cases, scored = sample.cases, sample.cases.dropna(subset="now")
    broke, fixed = outcomes.find_changed_cases(scored, main, main.scale is not None)
    by_criterion = outcomes.summarize_criteria(
        main.runs, candidate, scored["weight"], candidate.metric_column
    )
    is_blamed_on_main = suite_reason is UndecidedReason.UNCONFIRMED_FALL
    return Comparison(
        decision=decision,
        reason=next(filter(None, [suite_reason, *reasons])) if decision == "undecided" else None,
        suite_decision=suite_decision,
        rule_results=rule_results,
        drop=float(sample.observed.drop) if len(scored) else np.nan,
        interval=sample.observed.compute_interval()
        if len(scored)
        else Interval(main.mean_score - 1, main.mean_score),
        p_value=sample.compute_p_value(),
        method="exact McNemar" if sample.is_exact else "stratified score test",
        regression=regression,
        power=power,
        target_ruled_out=bool(sample.worst_case.test(parameters)[1]),
        cases_compared=len(scored),
        trial_count=int(sample.trials["score"].count()),
        broke=broke,
        fixed=fixed,
        missing=len(cases) - len(scored),
        absent=int((~cases.index.isin(candidate.case_ids)).sum()),
        replayed=int(candidate.trials["cached"].sum() * marks_replayed_answers(candidate)),
        new=tuple(candidate.case_ids.difference(main.ids)),
        by_category=outcomes.summarize_groups(scored, "category"),
        category_falls=pd.DataFrame()
        if is_blamed_on_main
        else replace(sample, parameters=parameters).find_category_falls(),
        by_criterion=by_criterion[by_criterion["criterion"] != ""],
        mean_scores=outcomes.summarize_raw_scores(main.runs, candidate, scored["weight"]),
        baseline=main,
        _cases=cases,
    )


def _decide(sample: CaseSample) -> tuple[outcomes.Decision, UndecidedReason | None]:
    main, alpha = sample.baseline, sample.parameters.alpha
    if sample.cases.empty:
        return "undecided", UndecidedReason.MISSING_SCORES
    if sample.compute_p_value() <= alpha:
        if main.fall is None or outcomes.is_distinct_from_fall(
            replace(sample, baseline=main.fall).observed, main, alpha
        ):
            return "regression", None
        return "undecided", UndecidedReason.UNCONFIRMED_FALL
    if sample.worst_case.test(sample.parameters)[1]:
        return "clear", None
    has_gaps = sample.cases["now"].isna().any() or sample.trials["score"].isna().any()
    return (
        "undecided",
        UndecidedReason.MISSING_SCORES if has_gaps else UndecidedReason.INSUFFICIENT_EVIDENCE,
    )


def _test_rules(
    rules: SuiteRules, sample: CaseSample, candidate: Runs, parameters: Parameters
) -> tuple[tuple[RuleResult, ...], list[UndecidedReason | None]]:
    """Return the result of each limit and must-pass case, and why those that are undecided are."""
    results, reasons, main = [], [], sample.baseline
    for scope, part, part_parameters in rules.list_limits(main, parameters):
        trials = sample.all_trials
        if scope.kind == "criterion":
            is_member = candidate.table.get("criterion") == scope.name
            trials = (
                align_candidate(part.runs, candidate.take(is_member))
                if np.any(is_member)
                else trials[:0]
            )
        part_sample = CaseSample(part, trials, sample.all_weights, part_parameters)
        decision, reason = _decide(part_sample)
        drop = (
            float(part_sample.observed.drop) if part_sample.cases["now"].notna().any() else np.nan
        )
        results.append(RuleResult(*scope, decision, drop, part_parameters.regression))
        reasons.append(reason)
    scores = sample.all_trials.dropna(subset="score").set_index("case_id")["score"]
    for case_id, record in fit_must_pass_records(
        main, rules.must_pass, rules.compute_case_alpha(parameters.alpha)
    ).items():
        own = scores[scores.index == case_id]
        if (own >= record.threshold).any() or not record.is_protected:
            decision, reason = "clear", None
        elif record.has_fallen or len(own) < record.failure_count:
            decision = "undecided"
            reason = (
                UndecidedReason.UNCONFIRMED_FALL
                if record.has_fallen
                else UndecidedReason.MUST_PASS_UNCONFIRMED
            )
        else:
            decision, reason = "regression", None
        results.append(RuleResult("must_pass", case_id, decision))
        reasons.append(reason)
    return tuple(results), reasons


def _get_case_weights(main: Baseline, candidate: Runs, subset: Subset | None) -> pd.Series:
    """Return the weight of each case that the candidate should have run, in baseline order."""
    weights = pd.Series(1.0, main.ids.rename("case_id"))
    if subset is not None:
        # No drawn case represents those that joined the suite later, so each must run itself.
        later = weights[~main.ids.isin(subset.suite or main.ids)]
        weights = (
            pd.Series(subset.weights, subset.ids)
            .combine_first(later)
            .reindex(weights.index)
            .dropna()
        )
    if not weights.index.isin(candidate.case_ids).any():
        raise InputError(
            f"the candidate ({format_list(candidate.case_ids, 3)}) has no case in common with the "
            f"{'baseline' if subset is None else 'subset and baseline'} "
            f"({format_list(main.ids if subset is None else subset.ids, 3)})."
        )
    return weights
