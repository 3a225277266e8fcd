"""The tests that make up one push. Each asks for trials, and advances after every wave."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline
from evalplan.regression.designs import Draw, GateDesign
from evalplan.regression.executor import CaseExecutor, Request
from evalplan.regression.outcomes import Decision, UndecidedReason, is_distinct_from_fall
from evalplan.regression.pairing import compute_pair_score
from evalplan.regression.rules import MustPassRecord, Scope, compute_failure_threshold
from evalplan.stats.distributions import count_levels
from evalplan.stats.score_test import StratifiedSample

FRESH_OFFSET = 1_000_000
"""Added to a request's number, so that a must-pass confirmation starts with fresh trials."""
BASE_COLLAPSE_FRACTION = 0.5
"""A base that scores under this fraction of its history cannot clear a push."""
BASE_DEFICIT_Z = 2.5
"""Nor can one that is below its history, and this many standard errors below the candidate."""
SCREENING_FAILURES = 4
"""With a base commit, the failures in a row after which a must-pass case goes to confirmation."""
CONFIRMATION_TRIALS, MIN_BASE_PASS_FRACTION = 16, 0.375
"""It is confirmed if it fails this many trials, of which the base passes this fraction."""


@dataclass(kw_only=True)
class WaveTest(ABC):
    """A test is running until it has a `decision`.

    Attributes:
        scope: What it is about.
        candidate, base: The trials of the two commits.
        max_waves: The most waves that it may take.
        follow_up: Builds the test that an alarm must pass before it counts.
        missing: The number of its requests that got no score.
    """

    scope: Scope
    candidate: CaseExecutor
    base: CaseExecutor | None = None
    max_waves: int
    follow_up: Callable[[], WaveTest] | None = None
    decision: Decision | None = None
    reason: UndecidedReason | None = None
    missing: int = 0
    wave_count: int = 0

    @abstractmethod
    def list_requests(self) -> list[Request]:
        """Return all the requests so far, on `candidate` and on any `base`."""

    @abstractmethod
    def evaluate(self, requests: list[Request], is_complete: bool) -> None:
        """Decide or grow, from the prefix of `list_requests()` that has been run."""

    @property
    def executors(self) -> list[CaseExecutor]:
        return [self.candidate, self.base] if self.base else [self.candidate]

    def advance(self) -> WaveTest:
        """Use the last wave's results, and return the test that continues."""
        self.wave_count += 1
        requested = done = self.list_requests()
        for executor in self.executors:
            done = list(takewhile(executor.scores.__contains__, done))
        self.evaluate(done, len(done) == len(requested))
        is_inconclusive = self.reason is UndecidedReason.INSUFFICIENT_EVIDENCE
        return (
            self.follow_up()
            if self.follow_up and (self.decision == "regression" or is_inconclusive)
            else self
        )

    def can_retry(self, requests: list[Request]) -> bool:
        return self.wave_count < self.max_waves and any(
            not each.retries.isdisjoint(requests) for each in self.executors
        )

    def stop(self, reason: UndecidedReason) -> None:
        self.decision, self.reason = "undecided", reason


@dataclass(kw_only=True)
class MeanTest(WaveTest):
    """The candidate's mean against the history. An alarm uses the scores that were returned, and
    "clear" must also hold with every missing score as the lowest.

    Attributes:
        ids: The cases that `draw` indexes.
        parameters: For a wave that a budget cuts short.
        level_counts: The requests × levels of the last evaluation.
    """

    design: GateDesign
    draw: Draw
    ids: np.ndarray
    parameters: Parameters
    level_count: int
    look: int = field(init=False)
    level_counts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.look, self.level_counts = self.design.first_look, np.zeros((0, self.level_count))

    def list_requests(self) -> list[Request]:
        size = self.design.sizes[self.look]
        numbers = self.draw.repeat[:size]
        return list(zip(self.ids[self.draw.case[:size]].tolist(), numbers.tolist(), strict=True))

    def get_scores(self, executor: CaseExecutor, request: Request) -> list[float]:
        return executor.get_scores(
            request, self.scope.name if self.scope.kind == "criterion" else None
        )

    def count_levels(self, requests: list[Request]) -> tuple[np.ndarray, np.ndarray]:
        """Return requests × levels of the scores, and the same with each missing one as the lowest.

        Repeats beyond the requested one are averaged into it, which only lowers its variance.
        """
        results = [self.get_scores(self.candidate, request) for request in requests]
        returned = np.array([len(scores) for scores in results], int)
        scores = np.array([score for scores in results for score in scores], float)
        index, shape = (
            np.repeat(np.arange(len(results)), returned),
            (len(results), self.level_count),
        )
        counts = count_levels(index, scores, 1.0, shape)
        scored = np.bincount(index, ~np.isnan(scores), len(results))
        self.missing = int(np.sum((scored == 0) & (returned > 0)))
        observed = counts / scored.clip(1)[:, None]
        counts[:, 0] += returned - scored
        return observed, counts / returned.clip(1)[:, None]

    def build_sample(self) -> StratifiedSample:
        return self.design.build_sample(self.draw, self.level_counts)

    def estimate_drop(self) -> float:
        return float(self.build_sample().drop) if self.level_counts.any() else math.nan

    def evaluate(self, requests: list[Request], is_complete: bool) -> None:
        observed, worst_case = self.count_levels(requests)
        self.level_counts, design = observed, self.design
        is_alarm, is_clear = design.test(self.draw, observed, self.look)
        if not is_complete:
            # The rule is calibrated at whole looks only, so the score test must agree.
            if is_alarm and self.build_sample().compute_p_value() <= self.parameters.alpha:
                self.decision = "regression"
            return
        if not np.array_equal(observed, worst_case):
            is_clear = design.test(self.draw, worst_case, self.look)[1]
        is_last = self.look == len(design.sizes) - 1
        if is_alarm or is_clear:
            self.decision = "regression" if is_alarm else "clear"
        elif self.missing > len(requests) / 2 or (is_last and not self.can_retry(requests)):
            self.stop(
                UndecidedReason.MISSING_SCORES
                if self.missing
                else UndecidedReason.INSUFFICIENT_EVIDENCE
            )
        elif not is_last:
            self.look = design.find_look(self.draw, observed, self.look, self.wave_count)


@dataclass(kw_only=True)
class FallTest(MeanTest):
    """After an alarm: whether the candidate differs from main's newest runs, which fell."""

    baseline: Baseline
    alarm: MeanTest

    def estimate_drop(self) -> float:
        return self.alarm.estimate_drop()

    def evaluate(self, requests: list[Request], is_complete: bool) -> None:
        self.level_counts = self.count_levels(requests)[0]
        if not is_complete:
            return
        if self.alarm.decision == "regression" and is_distinct_from_fall(
            self.build_sample(), self.baseline, self.parameters.alpha
        ):
            self.decision = "regression"
        else:
            self.stop(UndecidedReason.UNCONFIRMED_FALL)


@dataclass(kw_only=True)
class PairedTest(MeanTest):
    """The candidate against the base commit, on pairs of trials.

    Attributes:
        expected_scores: Each case's mean in the history, or None without one.
    """

    expected_scores: np.ndarray | None

    def list_means(self, executor: CaseExecutor, requests: list[Request]) -> np.ndarray:
        """Return each request's mean score: NaN if it is missing, and -1 if it was skipped."""
        results = (
            [score for score in scores if not math.isnan(score)] if scores else [-1.0]
            for scores in (self.get_scores(executor, request) for request in requests)
        )
        return np.array([sum(scores) / len(scores) if scores else math.nan for scores in results])

    def count_levels(self, requests: list[Request]) -> tuple[np.ndarray, np.ndarray]:
        candidate, base = (self.list_means(executor, requests) for executor in self.executors)
        index, shape = np.arange(len(requests)), (len(requests), self.level_count)
        is_run, pairs = (candidate != -1) & (base != -1), compute_pair_score(candidate, base)
        self.missing = int(np.sum(is_run & np.isnan(pairs)))
        worst_case = compute_pair_score(np.nan_to_num(candidate), np.nan_to_num(base, nan=1))
        return count_levels(index, pairs, is_run, shape), count_levels(
            index, worst_case, is_run, shape
        )

    def estimate_drop(self) -> float:
        return 2 * super().estimate_drop()

    def evaluate(self, requests: list[Request], is_complete: bool) -> None:
        super().evaluate(requests, is_complete)
        if self.decision == "clear" and self._has_base_collapsed(requests):
            self.stop(UndecidedReason.BASE_COLLAPSED)

    def _has_base_collapsed(self, requests: list[Request]) -> bool:
        """Return whether the base is so low that a harmful push would look no worse."""
        candidate, base = (self.list_means(executor, requests) for executor in self.executors)
        is_paired = (candidate >= 0) & (base >= 0)
        history = (
            candidate
            if self.expected_scores is None
            else self.expected_scores[self.draw.case[: len(requests)]]
        )
        mean, expected, regression = (
            base[is_paired].mean(),
            history[is_paired].mean(),
            self.parameters.regression,
        )
        if mean < max(BASE_COLLAPSE_FRACTION * expected, regression):
            return True
        has_fallen = self.expected_scores is not None and mean < expected - regression
        return has_fallen and bool(self.build_sample().compute_z(0.0) < -BASE_DEFICIT_Z)


@dataclass(kw_only=True)
class MustPassTest(WaveTest):
    """One case: one pass clears it, and a long enough run of failures blocks.

    Attributes:
        record: From main, or None without a history.
        stages: The numbers of trials by the end of each wave.
        first_request: The number of its first trial.
    """

    record: MustPassRecord | None
    stages: list[int]
    first_request: int = 0

    def list_requests(self) -> list[Request]:
        return [(self.scope.name, self.first_request + number) for number in range(self.stages[0])]

    def list_scores(self, executor: CaseExecutor, requests: list[Request]) -> np.ndarray:
        scores = np.array([score for request in requests for score in executor.scores[request]])
        return scores[~np.isnan(scores)]

    def evaluate(self, requests: list[Request], is_complete: bool) -> None:
        scores = self.list_scores(self.candidate, requests)
        base_scores = self.list_scores(self.base, requests) if self.base else np.ones(1)
        self.missing = max(
            len(requests) - min(len(scores), len(base_scores) if self.base else len(scores)), 0
        )
        if self.record:
            threshold = self.record.threshold
        else:
            threshold = compute_failure_threshold(
                base_scores.mean() if len(base_scores) else 1, self.candidate.scale
            )
        if (scores >= threshold).any():
            self.decision = "clear"
        elif not is_complete:
            return
        elif len(self.stages) > 1:
            self.stages = self.stages[1:]
            if not self.missing and not (base_scores >= threshold).any() and len(requests) > 1:
                self.decision = "clear"
        elif self.missing > len(requests) / 4:
            if not self.can_retry(requests):
                self.stop(UndecidedReason.MISSING_SCORES)
        elif self.base:
            self.decision = (
                "regression"
                if np.mean(base_scores >= threshold) >= MIN_BASE_PASS_FRACTION
                else "clear"
            )
        elif self.record and self.record.has_fallen and not self.follow_up:
            self.stop(UndecidedReason.UNCONFIRMED_FALL)
        else:
            self.decision = "regression"
