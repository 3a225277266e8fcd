"""The nightly check: whether the newest runs show a regression that has not been accepted."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
from scipy import special

from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.comparison import Comparison, compare
from evalplan.regression.history.changes import ChangeKind, ChangePoint, DropStatus
from evalplan.regression.history.eras import Era
from evalplan.regression.outcomes import Decision
from evalplan.regression.screening import MAX_BASELINE_RUNS, select_runs
from evalplan.runs import Runs
from evalplan.stats.change_points import SPLIT_ALPHA

MONTHLY_FALSE_ALARM_RATE = 0.05
"""The simulated bound on any false alarm in 30 nightly checks, if trials are independent."""
DISPERSION_ALLOWANCE, SHORT_HISTORY_ALLOWANCE = 1.15, 4
"""The check estimates the dispersion of the runs, never below 1. It may be this high by chance,
plus the second value over the number of runs."""
_DROP_GRID = np.geomspace(1e-4, 1, 2000)


class CheckReason(StrEnum):
    OPEN_REGRESSION = auto()
    TARGET_REJECTED = auto()
    ACCEPTED = auto()
    EDITED_CASES = auto()
    NO_SCORES = auto()
    NO_EARLIER_RUN = auto()
    INCONCLUSIVE = auto()


_DECISIONS: dict[CheckReason, Decision] = {
    CheckReason.OPEN_REGRESSION: "regression",
    CheckReason.TARGET_REJECTED: "clear",
    CheckReason.ACCEPTED: "clear",
}


@dataclass(frozen=True, eq=False)
class Check:
    """The reason for the decision, and the newest run's comparison if that was needed."""

    reason: CheckReason
    comparison: Comparison | None = None

    @property
    def decision(self) -> Decision:
        return _DECISIONS.get(self.reason, "undecided")


def check_newest_runs(
    history: Runs,
    era: Era,
    is_current: np.ndarray,
    change_points: tuple[ChangePoint, ...],
    parameters: Parameters,
    accepted_index: int,
) -> Check:
    """Only a change point raises an alarm. "Clear" takes the evidence that `compare` needs."""
    open_kinds = {each.kind for each in change_points if each.status == DropStatus.OPEN}
    if open_kinds:
        is_regression = ChangeKind.REGRESSION in open_kinds
        return Check(CheckReason.OPEN_REGRESSION if is_regression else CheckReason.EDITED_CASES)
    if len(history.run_ids) - 1 not in (*era.kept[-1:], *era.reruns):
        return Check(CheckReason.NO_SCORES)
    first = _find_newest_round(history.is_listed[era.kept])
    start = era.find_recent_start(is_current, MAX_BASELINE_RUNS + 1)
    newest, earlier = era.kept[first:], era.kept[start:first]
    if accepted_index >= newest[0]:
        return Check(CheckReason.ACCEPTED)
    earlier = earlier[earlier >= accepted_index]
    has_score = history.trial_counts > 0
    if not (has_score[earlier].any(axis=0) & has_score[newest].any(axis=0)).any():
        return Check(CheckReason.NO_EARLIER_RUN)
    candidate = select_runs(history, newest)
    main = baseline(select_runs(history, earlier), live_ids=candidate.case_ids)
    if not main.ids.isin(candidate.case_ids).any():
        return Check(CheckReason.NO_EARLIER_RUN)
    comparison = compare(
        main, candidate, None, parameters.regression, alpha=parameters.alpha, power=parameters.power
    )
    is_clear = comparison.target_ruled_out
    return Check(CheckReason.TARGET_REJECTED if is_clear else CheckReason.INCONCLUSIVE, comparison)


def solve_detectable_drop(
    parameters: Parameters, case_count: int, mean_score: float, main: Baseline | None, nights: int
) -> float:
    """Return the drop that the check detects within `nights` runs with the power, or NaN.

    This is for the test of the mean and a thinly spread drop, which is the hardest shape: the
    per-case tests detect outright breaks sooner. Without `main`, a month of runs is assumed.
    """
    flip_rate = parameters.flip_rate if main is None or main.flip_rate is None else main.flip_rate
    earlier = MAX_BASELINE_RUNS if main is None else float(np.median(main.totals.counts))
    run_count = earlier if main is None else len(main.runs.run_ids) + len(main.excluded_runs)
    drops = _DROP_GRID[mean_score > _DROP_GRID]
    # One more flip a run is the test's floor on the variance.
    before = (flip_rate / 2 + 0.5 / case_count) / case_count + (main.run_variance if main else 0)
    added = (drops + 2 * parameters.churn) / case_count * nights / (earlier + nights - 1)
    critical = -special.ndtri(SPLIT_ALPHA / 2 / (run_count + nights - 1))
    dispersion = DISPERSION_ALLOWANCE + SHORT_HISTORY_ALLOWANCE / (earlier + nights)
    null_variance = dispersion * (before + added) * (1 / nights + 1 / earlier)
    variance = (before + drops / case_count) / nights + before / earlier
    margin = critical * np.sqrt(null_variance) + special.ndtri(parameters.power) * np.sqrt(variance)
    return float(next(iter(drops[drops >= margin]), np.nan))


def _find_newest_round(is_listed: np.ndarray) -> int:
    """Return the first of the newest runs that share no case, as the shards of one night do."""
    first, is_covered = len(is_listed) - 1, is_listed[-1]
    while first and not (is_listed[first - 1] & is_covered).any():
        first, is_covered = first - 1, is_covered | is_listed[first - 1]
    return first
