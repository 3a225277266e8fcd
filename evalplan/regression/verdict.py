"""The gate's results: its operating characteristics before any push, and its verdict on one."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evalplan.parameters import Parameters, Scale
from evalplan.regression.baseline import Baseline
from evalplan.regression.case_sample import CaseSample
from evalplan.regression.executor import CaseExecutor, Trial
from evalplan.regression.outcomes import (
    Decision,
    UndecidedReason,
    combine_decisions,
    find_changed_cases,
)
from evalplan.regression.protocol import ScopeProtocol
from evalplan.regression.push import PushRun
from evalplan.regression.rules import RuleResult
from evalplan.regression.wave_tests import FallTest, MeanTest, PairedTest, WaveTest
from evalplan.results import Result
from evalplan.stats.intervals import Interval

BASE_FALL_ALPHA = 0.01
"""The level at which the base commit is reported to be below its history."""


def compute_quantile(values: Any, probabilities: Any) -> float:
    """Return the 95th percentile of a discrete distribution."""
    return float(np.quantile(values, 0.95, method="inverted_cdf", weights=probabilities))


@dataclass(frozen=True, repr=False, eq=False)
class OperatingCharacteristics(Result):
    """What a gate can promise on its suite, and what a typical push will take.

    Attributes:
        is_attainable: Whether the gate has the required power.
        regression: The target drop, as a fraction of the scale.
        alpha: The maximum type I error rate.
        power: The required power if that is attainable, and otherwise the power that is.
        worst_case_power: The power for a push that also fixes as many cases as it can.
        endings: One row for each way in which a push can end: its `probability`, `waves`,
            `trial_count`, distinct `cases`, `cost` in trials of an average case, and `seconds` of
            trials where those were recorded.
        added_runs: How many more runs of main would make the power attainable, or None.
        added_cases: How many more cases would, or None.
        scale: The units of the scores, or None for verdicts.
        suite_cases: The size of the suite.
        baseline: What pushes are compared with. Without one, a trial is a pair on two commits.

    Example:
        >>> ep.Gate(ep.read_runs(ep.example_path("runs.csv"))).outlook.is_attainable
        True
    """

    is_attainable: bool
    regression: float
    alpha: float
    power: float
    worst_case_power: float
    endings: pd.DataFrame
    added_runs: int | None
    added_cases: int | None
    scale: Scale | None
    suite_cases: int
    baseline: Baseline | None

    def compute_mean(self, column: str) -> float:
        """Return the expected value of a column of `endings` for a typical push."""
        return float(self.endings[column] @ self.endings["probability"])

    def compute_quantile(self, column: str) -> float:
        """Return the value of a column of `endings` within which 95% of typical pushes end."""
        return compute_quantile(self.endings[column], self.endings["probability"])

    def to_frame(self) -> pd.DataFrame:
        return self.endings.copy()


class SuiteChanges(NamedTuple):
    added: tuple[str, ...]
    removed: tuple[str, ...]
    edited: tuple[str, ...]
    must_pass: tuple[str, ...]


@dataclass(frozen=True, repr=False, eq=False)
class GateVerdict(Result):
    """The gate's decision on one push. Drops are fractions of the scale, and positive is worse.

    Attributes:
        decision: "regression", "clear" or "undecided".
        reason: Why the gate is undecided, or None.
        suite_decision: That of the whole suite's test alone, or None if a rule blocked first.
        rule_results: The decision of each limit and must-pass case.
        cases_run: The number of distinct cases that were run.
        trial_count: The number of the candidate's trials, with repeats and retries.
        base_trial_count: The number of the base commit's.
        waves: The number of rounds of trials.
        missing: The number of requested trials that got no score.
        added: The candidate's cases that have no baseline, the `edited` ones included.
        removed: The baseline's cases that the candidate no longer has.
        edited: The cases whose input has changed.
        must_pass: The ids of the must-pass cases.
        regression: The target drop.
        power: The gate's power for that drop, as in its `outlook`.
        max_type_2_error: The probability, at most, that such a drop ends "clear".
        dollars: The cost of all trials at the recorded or configured prices, or None.
        suite_dollars: The cost of running the whole suite once, or None.
        scale: The units of the scores, or None for verdicts.
        suite_cases: The size of the candidate's suite.
        baseline: The history that the push was compared with, or None.
        mean_scores: For a command whose results hold scores, each criterion's mean `before` and
            `now` in its own units, over the cases that were run.
        rerun_command: For a command, the one that reruns the broken cases.

    Example:
        >>> gate = ep.Gate(ep.read_runs(ep.example_path("runs.csv")))
        >>> verdict = gate.run(lambda ids: [False] * len(ids))
        >>> verdict.decision, verdict.waves
        ('regression', 1)
    """

    decision: Decision
    reason: UndecidedReason | None
    suite_decision: Decision | None
    rule_results: tuple[RuleResult, ...]
    cases_run: int
    trial_count: int
    base_trial_count: int
    waves: int
    missing: int
    added: tuple[str, ...]
    removed: tuple[str, ...]
    edited: tuple[str, ...]
    must_pass: tuple[str, ...]
    regression: float
    power: float
    max_type_2_error: float
    dollars: Decimal | None
    suite_dollars: Decimal | None
    scale: Scale | None
    suite_cases: int
    baseline: Baseline | None
    _push: PushRun
    _test: MeanTest
    mean_scores: pd.DataFrame | None = None
    rerun_command: tuple[str, ...] = ()

    @property
    def is_paired(self) -> bool:
        """Whether the whole suite was tested against the base commit."""
        return isinstance(self._test, PairedTest)

    @cached_property
    def drop(self) -> float:
        """The estimated drop, or NaN. Stopping early tends to overstate it."""
        return self._test.estimate_drop()

    @cached_property
    def interval(self) -> Interval:
        """A 95% confidence interval for any stopping time: wave k spends 5% / (k (k + 1))."""
        test, factor = self._test, 1 + self.is_paired
        if not test.level_counts.any():
            return Interval(-1.0, 1.0)
        waves = max(test.wave_count, 1)
        error_rate = 0.05 / (waves * (waves + 1) if len(test.design.sizes) > 1 else 1)
        return Interval(*(factor * end for end in test.build_sample().compute_interval(error_rate)))

    def _sample_cases(self, executor: CaseExecutor) -> CaseSample | None:
        test = self._test
        if self.baseline is None or not executor.scores:
            return None
        weights = pd.Series(1 / test.design.compute_case_trials(test.look).clip(1e-9, 1), test.ids)
        # Other tests choose which trials to add by their results, so only this test's are used.
        trials = executor.tabulate_scores(test.list_requests()).assign(weight=1.0)
        return CaseSample(
            self.baseline, trials, weights[weights.index.isin(trials["case_id"])], test.parameters
        )

    @cached_property
    def base_drop(self) -> float | None:
        """How far the base commit is below the history, if it is significantly so."""
        sample = self._sample_cases(self._push.base) if self._push.base and self.is_paired else None
        if (
            sample is None
            or sample.cases["now"].isna().all()
            or sample.observed.compute_p_value() > BASE_FALL_ALPHA
        ):
            return None
        return float(sample.observed.drop)

    @property
    def base_has_fallen(self) -> bool:
        return self.base_drop is not None

    @cached_property
    def category_falls(self) -> pd.DataFrame:
        """The categories whose fall from the history is significant after Holm's correction."""
        is_comparable = (
            not self.base_has_fallen and self.reason is not UndecidedReason.UNCONFIRMED_FALL
        )
        sample = self._sample_cases(self._push.candidate) if is_comparable else None
        return (
            pd.DataFrame() if sample is None or sample.cases.empty else sample.find_category_falls()
        )

    @cached_property
    def cases(self) -> pd.DataFrame:
        """The cases in the order run: the means on 0–1 `before` and `now`, and the trial counts.

        `before` is from the base commit where the verdict rests on it, and otherwise from the
        history.
        """
        now = self._push.candidate.tabulate_scores().groupby("case_id", sort=False)["score"]
        cases = pd.DataFrame(
            {"before": np.nan, "before_count": 0.0, "now": now.mean(), "trial_count": now.count()}
        )
        if (main := self.baseline) and not self.base_has_fallen:
            cases["before"] = pd.Series(main.case_means, main.ids)
            cases["before_count"] = pd.Series(main.totals.counts, main.ids)
        if self._push.base:
            base = (
                self._push.base.tabulate_scores()
                .dropna()
                .groupby("case_id")["score"]
                .agg(before="mean", before_count="count")
            )
            # A case that the base fails too has not broken, whatever its history.
            cases.update(
                base[~(base["before"] >= cases["before"].reindex(base.index))].astype(float)
            )
        return cases

    @cached_property
    def _changed_cases(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        broke, fixed = find_changed_cases(
            self.cases.dropna(subset="before"), self.baseline, self.scale is not None
        )
        blocking = [
            each.name
            for each in self.rule_results
            if (each.kind, each.decision) == ("must_pass", "regression")
        ]
        return tuple(dict.fromkeys([*blocking, *broke])), fixed

    @property
    def broke(self) -> tuple[str, ...]:
        """The cases that clearly got worse, blocking must-pass cases first."""
        return self._changed_cases[0]

    @property
    def fixed(self) -> tuple[str, ...]:
        """The cases that clearly got better."""
        return self._changed_cases[1]

    @cached_property
    def failing_added(self) -> tuple[str, ...]:
        """The new cases that failed, or scored in the lower half of the scale."""
        return tuple(each for each in self.added if self.cases["now"].get(each, np.nan) < 0.5)

    @cached_property
    def unprotected(self) -> tuple[str, ...]:
        """Must-pass cases with no pass that cannot block: they are new, or main fails them too."""
        blocking = {each.name for each in self.rule_results if each.decision != "clear"}
        now = self.cases["now"]
        is_failing = ~(now > 0) if self.scale is None else ~(now >= 0.5)
        return tuple(
            each for each in self.must_pass if each not in blocking and is_failing.get(each, False)
        )

    @property
    def has_warning(self) -> bool:
        """Whether a reviewer must read the report even if the push is clear."""
        has_lost_must_pass = not {*self.removed, *self.edited}.isdisjoint(self.must_pass)
        return bool(
            has_lost_must_pass
            or self.unprotected
            or self.failing_added
            or self.base_has_fallen
            or len(self.category_falls)
        )

    def get_failure(self, case_id: str) -> Trial | None:
        """Return the details of a case's lowest-scoring trial, if `run_cases` gave any."""
        details = self._push.candidate.details
        trials = [
            each
            for (name, _), group in details.items()
            if name == case_id
            for each in group
            if each.score is not None
        ]
        return min(trials, key=lambda each: each.score or 0, default=None)

    def to_frame(self) -> pd.DataFrame:
        return self.cases.copy()


def build_verdict(
    push: PushRun, protocol: ScopeProtocol, changes: SuiteChanges, parameters: Parameters
) -> GateVerdict:
    suite_test, *rule_tests = push.tests
    decision = combine_decisions(test.decision or "undecided" for test in push.tests)
    reasons = [test.reason for test in push.tests if test.reason]
    budget, main = push.candidate.budget, protocol.baseline
    suite_dollars = None
    if budget.prices:
        known = (
            budget.mean_price * len(protocol.ids)
            if main is None or main.dollars is None
            else main.dollars.sum()
        )
        suite_dollars = known + sum(map(budget.get_price, changes.added))
    assert isinstance(suite_test, MeanTest)
    return GateVerdict(
        decision=decision,
        reason=reasons[0] if decision == "undecided" else None,
        suite_decision=suite_test.decision,
        rule_results=tuple(_get_rule_result(test) for test in rule_tests if test.decision),
        cases_run=len({case_id for case_id, _ in push.candidate.scores}),
        trial_count=push.candidate.trial_count,
        base_trial_count=push.base.trial_count if push.base else 0,
        waves=push.wave_count,
        missing=max(test.missing for test in push.tests),
        **changes._asdict(),
        regression=parameters.regression,
        power=protocol.get_power(push.base is not None),
        max_type_2_error=1 - parameters.power,
        dollars=None if suite_dollars is None else _to_money(budget.dollars),
        suite_dollars=None if suite_dollars is None else _to_money(suite_dollars),
        scale=protocol.scale,
        suite_cases=len(protocol.ids) + len(changes.added),
        baseline=main,
        _push=push,
        _test=suite_test.alarm if isinstance(suite_test, FallTest) else suite_test,
    )


def _get_rule_result(test: WaveTest) -> RuleResult:
    result = RuleResult(*test.scope, test.decision or "undecided")
    return (
        replace(result, drop=test.estimate_drop(), limit=test.parameters.regression)
        if isinstance(test, MeanTest)
        else result
    )


def _to_money(dollars: float) -> Decimal:
    """Return a sum of float prices as a decimal, without the noise of binary rounding."""
    return Decimal(f"{dollars:.12g}")
