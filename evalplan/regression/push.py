"""One push: waves of trials on the candidate and the base, until every test has decided."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from evalplan.regression.executor import CaseExecutor, Request
from evalplan.regression.outcomes import UndecidedReason
from evalplan.regression.wave_tests import WaveTest


@dataclass
class PushRun:
    """Runs the union of the tests' requests in each wave.

    Attributes:
        start_tests: Returns the tests for the suite without these cases, after that many waves.
        reported_ids: Cases to run once for the report, which no test needs.
        edited_ids: The cases whose input differs from the history's, as far as is known.
        removed_ids: The cases that the candidate no longer has, as far as is known.
    """

    candidate: CaseExecutor
    base: CaseExecutor | None
    max_waves: int
    start_tests: Callable[[Collection[str], int], list[WaveTest]]
    reported_ids: Collection[str]
    edited_ids: set[str]
    removed_ids: set[str]
    tests: list[WaveTest] = field(default_factory=list)
    wave_count: int = 0

    def run(self, max_seconds: float) -> None:
        self.tests = self.start_tests(self.edited_ids | self.removed_ids, 0)
        # The first push of a gate has just calibrated its designs, which is not charged to it.
        self.candidate.budget.deadline = time.monotonic() + max_seconds
        while running := [test for test in self.tests if test.decision is None]:
            reason = self._run_wave(running)
            if self._record_suite_changes():
                # The trials so far are kept, and serve the new tests where those request them.
                self.tests = self.start_tests(self.edited_ids | self.removed_ids, self.wave_count)
            else:
                self.tests = [
                    test.advance() if test.decision is None else test for test in self.tests
                ]
            if (
                any(test.decision == "regression" for test in self.tests)
                and not self._has_open_must_pass()
            ):
                return
            if reason:
                for test in self.tests:
                    if test.decision is None:
                        test.stop(reason)

    def _record_suite_changes(self) -> bool:
        """Return whether the last wave showed further edited or removed cases."""
        known_count = len(self.edited_ids | self.removed_ids)
        self.removed_ids |= self.candidate.find_cases(lambda trial: trial.is_removed)
        self.edited_ids |= self.candidate.find_cases(lambda trial: trial.is_edited)
        if self.base:
            self.edited_ids |= self.base.find_cases(
                lambda trial: trial.is_edited or trial.is_removed
            )
        return len(self.edited_ids | self.removed_ids) > known_count

    def _has_open_must_pass(self) -> bool:
        """A blocked push still finishes these, since they name what to fix."""
        return any(test.decision is None and test.scope.kind == "must_pass" for test in self.tests)

    def _list_pending(self, tests: list[WaveTest]) -> list[tuple[CaseExecutor, Request]]:
        # Must-pass cases come first, in case the budget covers only a part of the wave.
        ordered = sorted(tests, key=lambda test: test.scope.kind != "must_pass")
        pairs = [
            (executor, request)
            for test in ordered
            for request in test.list_requests()
            for executor in test.executors
        ]
        pairs += [(self.candidate, (case_id, 0)) for case_id in self.reported_ids]
        return list(
            {
                (id(each), request): (each, request)
                for each, request in pairs
                if each.is_pending(request)
            }.values()
        )

    def _run_wave(self, tests: list[WaveTest]) -> UndecidedReason | None:
        """Run what the tests request, and return why no further wave can follow, if none can."""
        pending, budget = self._list_pending(tests), self.candidate.budget
        if pending and self.wave_count == self.max_waves:
            return UndecidedReason.INSUFFICIENT_EVIDENCE
        if budget.count_affordable([case_id for _, (case_id, _) in pending]) < len(pending):
            for owner, _ in pending:
                owner.retries.clear()
            pending = self._list_pending(tests)
        affordable = pending[: budget.count_affordable([case_id for _, (case_id, _) in pending])]
        trial_count = budget.trial_count
        try:
            for executor in (self.candidate, self.base):
                if executor and (
                    requests := [request for each, request in affordable if each is executor]
                ):
                    executor.run_wave(requests)
        except TimeoutError:
            if budget.deadline == math.inf:
                raise
            return UndecidedReason.TIMEOUT
        finally:
            self.wave_count += budget.trial_count > trial_count
        return UndecidedReason.BUDGET_EXHAUSTED if len(affordable) < len(pending) else None
