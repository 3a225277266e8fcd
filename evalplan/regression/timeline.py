"""The one analysis of a history, which the baseline and `analyze_history` share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from evalplan.regression.trials import align_criteria, compute_trial_weights, marks_replayed_answers
from evalplan.runs import Runs
from evalplan.stats.change_evidence import binarize_scores
from evalplan.stats.change_points import (
    Change,
    find_case_change_points,
    find_change_points,
    label_regimes,
)
from evalplan.stats.outliers import find_outliers, find_reruns
from evalplan.stats.run_levels import RunMatrix


@dataclass(frozen=True, eq=False)
class TrialTable:
    """Runs of one judge as runs × cases arrays.

    Attributes:
        runs: The runs. For a mean score, a trial needs the criteria of its case's newest run.
        trial_weights: For each of `runs.trials`.
        matrix: The weighted counts and sums of the trials.
        scores: The first fresh score of each case in each run, or NaN.
    """

    runs: Runs
    trial_weights: np.ndarray
    matrix: RunMatrix
    scores: np.ndarray

    @classmethod
    def from_runs(cls, runs: Runs) -> Self:
        # Means of different criteria do not compare, so the newest run's criteria define the score.
        runs = runs if runs.scale is None else align_criteria(runs, runs)
        trials, weight = runs.trials, compute_trial_weights(runs)
        score = trials["score"].to_numpy()
        is_fresh = (weight > 0) & ~(trials["cached"].to_numpy() & marks_replayed_answers(runs))
        is_unweighted = np.array_equal(weight, ~np.isnan(score)) and np.array_equal(
            weight, is_fresh
        )
        if runs.trial_counts.max() <= 1 and is_unweighted:
            # With one trial a cell, the arrays that `runs` has cached are all that is needed.
            counts, sums = runs.trial_counts.astype(float), runs.score_sums.astype(float)
            matrix = RunMatrix(counts, sums, sums if runs.scale is None else sums**2)
            return cls(runs, weight, matrix, np.where(counts > 0, runs.score_sums, np.nan))
        moments = (runs.sum_trials(weight * np.nan_to_num(score) ** power) for power in range(3))
        matrix = RunMatrix(*(each.astype(float) for each in moments))
        cell = trials["run"].to_numpy(np.int64) * len(runs.case_ids) + trials["case"].to_numpy()
        cell, score = cell[is_fresh], score[is_fresh]
        is_first = np.diff(cell, prepend=-1) != 0
        scores = np.full(matrix.counts.shape, np.nan, np.float32)
        scores.flat[cell[is_first]] = score[is_first]
        return cls(runs, weight, matrix, scores)

    def find_reruns(self, run_indices: np.ndarray) -> np.ndarray:
        """Return, for each of these runs, whether it repeats the failures of the one before."""
        has_run = (self.matrix.counts > 0)[run_indices]
        if has_run.all():
            return np.zeros(len(run_indices), bool)
        counts, sums = self.matrix.counts[run_indices], self.matrix.sums[run_indices]
        level = 1 if self.runs.scale is None else sums.sum(axis=0) / counts.sum(axis=0).clip(1e-9)
        return find_reruns(has_run, sums < level * counts - 1e-4)


@dataclass(frozen=True, eq=False)
class Timeline:
    """The outliers and the change points of some runs.

    Attributes:
        outliers: The indices of the outliers in the TrialTable.
        kept: Those of the other runs. The attributes below are indexed on these.
        matrix: Their trials.
        scores: Their first scores.
        changes: The change points, oldest first.
    """

    outliers: np.ndarray
    kept: np.ndarray
    matrix: RunMatrix
    scores: np.ndarray
    changes: list[Change]

    @classmethod
    def from_table(cls, table: TrialTable, run_indices: np.ndarray) -> Self:
        is_whole = len(run_indices) == len(table.scores)
        matrix = table.matrix if is_whole else table.matrix.select(run_indices)
        is_outlier = find_outliers(matrix)
        kept = run_indices[~is_outlier]
        matrix, scores = (
            matrix.select(~is_outlier) if is_outlier.any() else matrix,
            table.scores[kept],
        )
        return cls(
            run_indices[is_outlier], kept, matrix, scores, find_change_points(matrix, scores)
        )

    @cached_property
    def regimes(self) -> np.ndarray:
        """For each kept run and case, how many change points of that case came before."""
        return label_regimes(self.changes, self.scores.shape)

    def find_case_starts(self, start: int, end: int) -> np.ndarray:
        """Return, for each case, its first kept run since it last changed between these two."""
        starts = np.full(self.scores.shape[1], start)
        for change in self.changes:
            if start < change.split < end:
                starts[change.cases] = change.split
        scores = np.where(np.arange(start, end)[:, None] >= starts, self.scores[start:end], np.nan)
        return np.maximum(starts, start + find_case_change_points(binarize_scores(scores)))
