"""The baseline: each case's scores and cost on today's main."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.parameters import Scale
from evalplan.regression.screening import (
    Exclusion,
    ExclusionReason,
    RunScreen,
    ScreeningPolicy,
    select_runs,
)
from evalplan.regression.trials import find_current_inputs
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.stats.distributions import SCORE_LEVEL_COUNT, VERDICT_LEVEL_COUNT, count_levels
from evalplan.stats.run_levels import RunMatrix, compute_run_levels, estimate_run_variance
from evalplan.stats.strata import Strata, assign_strata

_FALL_REASONS = (ExclusionReason.UNCONFIRMED_FALL, ExclusionReason.OUTLIER)
MIN_RELATIVE_COST = 0.05
"""A case that was recorded as free still takes time, so it is not sampled without limit."""


@dataclass(frozen=True)
class JudgeScale:
    """The judge on whose scale drops are measured, where a suite has two judges.

    Attributes:
        judge: The judge that grades the baseline and the candidate.
        regression: The target drop on its scale.
        configured_regression: The target drop on the scale of `yardstick`.
        yardstick: The rater from whose scale the target was converted, or None if it was not.
        is_verified: Whether the runs name their judge.
    """

    judge: str
    regression: float
    configured_regression: float
    yardstick: str | None
    is_verified: bool


@dataclass(frozen=True, repr=False, eq=False)
class Baseline(Result):
    """The suite's cases that have a score on today's main, and their record. Scores are on 0–1.

    Attributes:
        runs: The runs that were kept.
        ids: The cases. The arrays below are in the same order.
        category: Each case's category, or "".
        totals: Each case's number of trials, and the sums of its scores and squared scores.
        level_counts: Cases × levels: the histogram of each case's scores.
        has_recent_failure: Whether the case failed, or scored below the suite's mean, recently.
        dollars: The mean cost of one trial, or None if no cost was recorded.
        seconds: The mean duration of one trial, or None.
        run_variance: The between-run variance, beyond what the cases' own variance explains.
        suspected_change_at: Where a possible change point explains most of that, its first run.
        excluded_runs: By run id.
        changed_at: The first run since the last change point.
        retired: Cases of the history that are no longer in the suite.
        unscored: Cases in the suite that have no score to compare with.
        fall: The baseline of the newest runs alone, if they fell and that may be an outage.
        judge_scale: The judge whose scores these are, if the configuration has two.

    Example:
        >>> main = ep.baseline(ep.read_runs(ep.example_path("runs.csv")))
        >>> len(main.ids), round(main.mean_score, 2)
        (400, 0.85)
    """

    runs: Runs
    ids: pd.Index
    category: np.ndarray
    totals: RunMatrix
    level_counts: np.ndarray
    has_recent_failure: np.ndarray
    dollars: np.ndarray | None
    seconds: np.ndarray | None
    run_variance: float
    suspected_change_at: str | None
    excluded_runs: dict[str, Exclusion]
    changed_at: str | None
    retired: tuple[str, ...]
    unscored: tuple[str, ...]
    fall: Baseline | None = None
    judge_scale: JudgeScale | None = None

    @property
    def scale(self) -> Scale | None:
        return self.runs.scale

    @cached_property
    def case_means(self) -> np.ndarray:
        return self.totals.sums / self.totals.counts

    @property
    def mean_score(self) -> float:
        """The suite's mean on 0–1, which for verdicts is the pass rate."""
        return float(self.case_means.mean())

    @cached_property
    def case_variances(self) -> np.ndarray:
        """The sample variance of each case's trials, or NaN with fewer than two."""
        counts, sums, squares = self.totals
        return (squares - sums * self.case_means).clip(0) / np.where(
            counts >= 2, counts - 1, np.nan
        )

    @cached_property
    def flip_rate(self) -> float | None:
        """The mean squared difference of two trials of a case; None if few cases ran twice.

        For verdicts, that is the fraction that differ between two runs.
        """
        has_repeats = (self.totals.counts >= 2).mean() >= 0.5
        return 2 * float(np.nanmean(self.case_variances)) if has_repeats else None

    @cached_property
    def id_array(self) -> np.ndarray:
        """`ids` as Python strings, which are faster to index."""
        return self.ids.to_numpy(object)

    @cached_property
    def cost_ratios(self) -> np.ndarray:
        """Each case's dollars, or else its seconds, over the suite's mean."""
        for costs in (self.dollars, self.seconds):
            if costs is not None and costs.any():
                return costs / costs.mean()
        return np.ones(len(self.ids))

    @property
    def relative_costs(self) -> np.ndarray:
        """The costs that a design minimizes."""
        return np.maximum(self.cost_ratios, MIN_RELATIVE_COST)

    def estimate_prior_counts(self, assumed_flip_rate: float) -> np.ndarray:
        """Return the Dirichlet prior of a case's scores, matched to the intraclass correlation."""
        counts, _, squares = self.totals
        total_variance = max(np.mean(squares / counts) - self.mean_score**2, 1e-9)
        if self.flip_rate is None:
            within = assumed_flip_rate / 2 / max(self.mean_score * (1 - self.mean_score), 1e-9)
        else:
            within = self.flip_rate / 2 / total_variance
        within = min(within, 0.98)
        return within / (1 - within) * (self.level_counts / counts[:, None]).mean(axis=0)

    def estimate_case_pmf(self, assumed_flip_rate: float) -> np.ndarray:
        """Return cases × levels: the posterior predictive distribution of each next trial."""
        counts = self.level_counts + self.estimate_prior_counts(assumed_flip_rate)
        return counts / counts.sum(axis=1, keepdims=True)

    def stratify(self, assumed_flip_rate: float) -> tuple[np.ndarray, Strata]:
        """Return each case's stratum, and the strata."""
        case_pmf, counts = self.estimate_case_pmf(assumed_flip_rate), self.totals.counts
        label = assign_strata(case_pmf, self.relative_costs)
        size = np.bincount(label)
        averaging = np.eye(len(size))[label].T / size[:, None]
        baseline_mean = averaging @ self.case_means
        if self.flip_rate is None:
            trial_variance = self.case_means.var()  # An upper bound: it includes the cases' own.
        else:
            trial_variance = np.nan_to_num(self.case_variances, nan=self.flip_rate / 2)
        return label, Strata(
            size=size,
            baseline_mean=baseline_mean,
            pmf=averaging @ case_pmf,
            cost=averaging @ self.relative_costs,
            within_variance=float((self.case_means - baseline_mean[label]).var()),
            baseline_variance=float(np.mean(trial_variance / counts) / len(label)),
            baseline_trial_count=len(label) / float(np.mean(1 / counts)),
            run_variance=self.run_variance * (1 + 1 / len(self.runs.run_ids)),
            has_repeats=self.flip_rate is not None,
        )

    def select_cases(self, is_selected: np.ndarray) -> Baseline:
        """Return the baseline of a part of the suite."""
        ids, arrays = (
            self.ids[is_selected],
            ("category", "level_counts", "has_recent_failure", "dollars", "seconds"),
        )
        changes: dict[str, Any] = {
            name: None if (each := getattr(self, name)) is None else each[is_selected]
            for name in arrays
        }
        fall = (
            self.fall.select_cases(self.fall.ids.isin(ids))
            if self.fall and self.fall.ids.isin(ids).any()
            else None
        )
        return replace(self, ids=ids, totals=self.totals.select(is_selected), fall=fall, **changes)

    def select_criterion(self, criterion: str) -> Baseline:
        """Return the baseline of one criterion, from the same runs and cases."""
        table = self.runs.table
        known = table["criterion"].dropna().unique() if "criterion" in table else []
        if criterion not in known:
            raise InputError(
                f"`criterion_limits` names {criterion!r}, but the baseline's criteria are "
                f"{format_list(known, 20) or 'none'}."
            )
        main = baseline(
            self.runs.take((table["criterion"] == criterion) & table["case_id"].isin(self.ids)),
            screening=False,
        )
        return replace(main, fall=self.fall and self.fall.select_criterion(criterion))

    def add_costs(self, costs: pd.DataFrame) -> Baseline:
        """Return the baseline with the `dollars` and `seconds` of `costs`, where it has none."""
        dollars, seconds = (
            _impute_costs(costs[name].reindex(self.ids)) if own is None and name in costs else own
            for name, own in (("dollars", self.dollars), ("seconds", self.seconds))
        )
        fall = self.fall and self.fall.add_costs(costs)
        return replace(self, dollars=dollars, seconds=seconds, fall=fall)

    def to_frame(self) -> pd.DataFrame:
        """Return each case's category, trial count, mean, flip rate and recorded costs."""
        columns = {"category": self.category, "trial_count": self.totals.counts}
        if self.scale is None:
            columns |= {"pass_rate": self.case_means, "flip_rate": 2 * self.case_variances}
        else:
            columns["mean_score"] = self.scale.low + self.scale.span * self.case_means
            columns["standard_deviation"] = self.scale.span * np.sqrt(self.case_variances)
        costs = {"dollars": self.dollars, "seconds": self.seconds}
        columns |= {name: values for name, values in costs.items() if values is not None}
        return pd.DataFrame(columns, self.ids.rename("case_id"))


def baseline(
    history: Runs | Baseline,
    *,
    baseline_from: str | None = None,
    screening: bool = True,
    live_ids: Iterable[str] = (),
) -> Baseline:
    """Estimate today's main from a history that may hold outages, merged changes and partial runs.

    Args:
        history: Runs of main, from `read_runs`. A Baseline is returned as it is.
        baseline_from: The run from which to restart, after a drop that the team accepts.
        screening: Whether to exclude reruns, outliers and the runs before a change point.
        live_ids: Cases that are known not to be retired.

    Returns:
        Each case's record, and the reason for each excluded run.

    Example:
        >>> ep.baseline(ep.read_runs(ep.example_path("runs.csv"))).excluded_runs
        {}
    """
    if isinstance(history, Baseline):
        return history
    if not isinstance(history, Runs):
        raise InputError(
            f"`history` must come from read_runs(), not be a {type(history).__name__}."
        )
    policy, live_ids = ScreeningPolicy(baseline_from, screening), list(live_ids)
    screen = RunScreen(history, policy, live_ids)
    main = _fit_baseline(screen, history.run_ids)
    newer = history.run_ids[history.run_ids.get_loc(main.runs.run_ids[-1]) + 1 :]
    fallen = [run_id for run_id in newer if main.excluded_runs[run_id].reason in _FALL_REASONS]
    if not fallen:
        return main
    fallen_runs = select_runs(history, history.run_ids.get_indexer(fallen))
    fall = baseline(fallen_runs, screening=False, live_ids=main.ids)
    is_current = fall.ids.isin(main.ids)
    return replace(main, fall=fall.select_cases(is_current)) if is_current.any() else main


def _fit_baseline(screen: RunScreen, all_run_ids: pd.Index) -> Baseline:
    runs, trials = screen.runs, screen.runs.trials
    is_used = np.zeros(screen.matrix.counts.shape, bool)
    is_used[screen.kept] = screen.kept[:, None] >= screen.case_starts
    is_used &= find_current_inputs(runs, screen.kept)
    matrix = RunMatrix(*(each * is_used for each in screen.matrix))
    is_scored = screen.is_current & (matrix.counts.sum(axis=0) > 0)
    if not is_scored.any():
        raise InputError("none of the cases in the newest runs has a verdict to compare with.")
    matrix, ids = matrix.select(np.ix_(screen.kept, is_scored)), runs.case_ids[is_scored]
    totals = RunMatrix(*(each.sum(axis=0) for each in matrix))
    case, is_trial_used = trials["case"].to_numpy(), is_used[trials["run"], trials["case"]]
    level_counts = count_levels(
        case,
        trials["score"].to_numpy(),
        screen.trial_weights * is_trial_used,
        (len(is_scored), VERDICT_LEVEL_COUNT if runs.scale is None else SCORE_LEVEL_COUNT),
    )
    fresh = trials[is_trial_used & ~trials["cached"]]
    dollars, seconds = (
        _impute_costs(fresh.groupby("case")[name].mean().reindex(np.flatnonzero(is_scored)))
        if name in fresh
        else None
        for name in ("dollars", "seconds")
    )
    recent = screen.matrix.select(np.ix_(screen.recent, is_scored))
    failure_level = 1 if runs.scale is None else np.mean(totals.sums / totals.counts)
    variance, step_index = estimate_run_variance(compute_run_levels(matrix))
    kept_runs = select_runs(runs, screen.kept)
    return Baseline(
        runs=kept_runs,
        ids=ids,
        category=kept_runs.get_latest("category")[ids].to_numpy(),
        totals=totals,
        level_counts=level_counts[is_scored],
        has_recent_failure=(recent.sums < failure_level * recent.counts - 1e-6).any(axis=0),
        dollars=dollars,
        seconds=seconds,
        run_variance=variance,
        suspected_change_at=None if step_index is None else kept_runs.run_ids[step_index],
        excluded_runs={
            run: screen.exclusions[run] for run in all_run_ids if run in screen.exclusions
        },
        changed_at=screen.changed_at,
        retired=screen.retired,
        unscored=tuple(runs.case_ids[screen.is_current & ~is_scored]),
    )


def _impute_costs(costs: pd.Series) -> np.ndarray | None:
    """Return `costs` with their mean where one is unknown, or None if all are."""
    return costs.fillna(costs.mean()).to_numpy(float) if costs.notna().any() else None
