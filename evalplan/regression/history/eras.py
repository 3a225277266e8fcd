"""A history as eras: sets of runs that have one judge and, for scores, the same criteria."""

from dataclasses import dataclass

import numpy as np

from evalplan.errors import InputError
from evalplan.regression.screening import select_runs
from evalplan.regression.timeline import Timeline, TrialTable
from evalplan.regression.trials import find_other_judge_runs
from evalplan.runs import Runs


@dataclass(frozen=True, eq=False)
class Era:
    """Comparable runs, and their analysis.

    Attributes:
        table: The trials.
        timeline: The outliers and the change points.
        kept: The index in the history of each of `timeline.kept`.
        outliers: The same for the outliers.
        reruns: The same for the runs that only repeat the previous run's failures.
        cases: The index in the history of each case of `table`.
    """

    table: TrialTable
    timeline: Timeline
    kept: np.ndarray
    outliers: np.ndarray
    reruns: np.ndarray
    cases: np.ndarray

    def find_recent_start(self, is_current: np.ndarray, run_count: int) -> int:
        """Return the first of the newest kept runs that add up to `run_count` times the suite."""
        has_run = (self.timeline.matrix.counts > 0) & is_current[self.cases]
        later_size = np.count_nonzero(has_run, axis=1)[::-1].cumsum()[::-1]
        return max(int((later_size >= run_count * has_run.any(axis=0).sum()).sum()) - 1, 0)


def split_eras(history: Runs) -> list[Era]:
    """Return the eras, that of the newest scored run first. Runs without a score are in none."""
    pending, eras = np.flatnonzero(history.trial_counts.any(axis=1)), []
    while len(pending):
        indices = pending[~find_other_judge_runs(history, pending)]
        table = TrialTable.from_runs(select_runs(history, indices))
        scored = np.flatnonzero(table.matrix.counts.any(axis=1))
        pending = np.setdiff1d(pending[:-1], indices[scored])
        if len(scored):
            is_rerun = table.find_reruns(scored)
            timeline = Timeline.from_table(table, scored[~is_rerun])
            groups = (
                indices[each] for each in (timeline.kept, timeline.outliers, scored[is_rerun])
            )
            kept, outliers, reruns = groups
            cases = history.case_ids.get_indexer(table.runs.case_ids)
            eras.append(Era(table, timeline, kept, outliers, reruns, cases))
    if not eras:
        raise InputError("the runs hold no verdict or score at all.")
    return eras
