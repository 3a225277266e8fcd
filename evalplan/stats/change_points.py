"""Change points, with their sizes and cases. Arrays are runs × cases, oldest run first.

The search is circular binary segmentation (Olshen and others 2004), with the paired tests of
`change_evidence` in place of a test on the run means.
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from evalplan.stats.change_evidence import (
    MIN_SCORE_GAP,
    BinaryMatrix,
    CaseFactors,
    WindowTests,
    binarize_scores,
    estimate_dispersion,
    mix_case_factors,
)
from evalplan.stats.intervals import Interval
from evalplan.stats.run_levels import RunLevels, RunMatrix, compute_run_levels

SPLIT_ALPHA = 0.005
"""For each of the three tests, over all splits of a history."""
WINDOW_ALPHA = 0.002
"""The same over all inner windows, which find a change that was later reverted."""
WINDOW_WIDTHS = (3, 6, 12, 24, 48)
"""In runs. Windows start every third of their width, and their ends are then refined."""
MAX_REFINEMENTS = 3
NAMING_FRACTIONS = tuple(float(each) for each in np.geomspace(1e-4, 0.5, 16))
"""The grid on which the fraction of changed cases is estimated."""
NAMING_ODDS = 12
"""The posterior odds at which a case is named, so that few of the named ones are flaky."""
NAMING_ALPHA = 0.001
"""The one-sided level at which a case's graded scores name it, at a suite-wide change point."""
COMPLETE_CHANGE = 0.9
"""A case whose mean moved by more is named at a change point, however few its trials."""
MAX_LOCAL_FRACTION, MAX_LOCAL_CASES = 0.03, 3
"""A change in at most the larger of these is local, if the other cases show none."""
REMAINDER_ALPHA = 0.003
"""The level of each test of those other cases. A rejection restarts the whole baseline."""
CASE_BAYES_FACTOR = 1000
"""The evidence at which one case's record restarts, even without a change point, and at which
the cases of one change point get different dates."""
MAX_REGIME_RUNS = 60
"""The most runs on each side from which a change is measured."""


class Difference(NamedTuple):
    """Two sets of runs, paired by case.

    Attributes:
        before: Each case's mean in the first set, or NaN unless both sets have the case.
        after: The same in the second.
        drop: The mean of `before` less `after`.
        interval: Its 95% confidence interval.
    """

    before: np.ndarray
    after: np.ndarray
    drop: float
    interval: Interval


@dataclass(frozen=True, eq=False)
class Change:
    """One change point.

    Attributes:
        split: The index of the first run after it.
        cases: The indices of the cases that clearly changed.
        is_local: Whether the other cases show no change, so that their records continue.
        difference: Across it. A local change's `drop` is the part that `cases` contribute.
    """

    split: int
    cases: np.ndarray
    is_local: bool
    difference: Difference


def find_change_points(matrix: RunMatrix, scores: np.ndarray) -> list[Change]:
    """Return the change points in order.

    Args:
        matrix: All trials, for the test of the mean.
        scores: One trial of each case in each run, or NaN. The per-case tests use these, since the
            repeats within a run need not be independent.
    """
    run_count = len(scores)
    changes = _find_changes(matrix, scores, 0, run_count)
    if any(change.is_local for change in changes):
        # A local change cut every case's record short. Search again, with only its own cases cut.
        regimes = label_regimes([each for each in changes if each.is_local], scores.shape)
        is_kept = regimes == regimes[-1]
        masked = RunMatrix(*(each * is_kept for each in matrix)), np.where(is_kept, scores, np.nan)
        edges = [0, *(change.split for change in changes if not change.is_local), run_count]
        for start, end in pairwise(edges):
            if any(start < change.split < end for change in changes):
                changes = _merge_changes(changes + _find_changes(*masked, start, end))
    regimes = label_regimes(changes, scores.shape)
    measured = (_measure_change(matrix, regimes, change) for change in changes)
    # Where no case ran on both sides, nothing shows that the system changed.
    return [change for change in measured if not np.isnan(change.difference.drop)]


def label_regimes(changes: list[Change], shape: tuple[int, ...]) -> np.ndarray:
    """Return, for each run and case, how many change points of that case came before."""
    is_start = np.zeros(shape, np.int16)
    for change in changes:
        is_start[change.split, change.cases if change.is_local else slice(None)] = 1
    return is_start.cumsum(axis=0, dtype=np.int16) if changes else is_start


def select_regime(
    matrix: RunMatrix, regimes: np.ndarray, index: int, *, is_forward: bool = False
) -> RunMatrix:
    """Return the trials of each case's regime up to run `index`, or else from it on."""
    end = index + (MAX_REGIME_RUNS if is_forward else 1)
    start = max(end - MAX_REGIME_RUNS, 0)
    is_same = regimes[start:end] == regimes[index]
    offsets = np.flatnonzero(is_same.any(axis=1))
    regime = matrix.select(slice(start + offsets[0], start + offsets[-1] + 1))
    is_same = is_same[offsets]
    return regime if is_same.all() else RunMatrix(*(each * is_same for each in regime))


def estimate_difference(
    before: RunMatrix, after: RunMatrix, cases: np.ndarray | None = None
) -> Difference:
    """Return the drop in the mean of the common cases, or the part of it that is due to `cases`."""
    counts, sums, squares = np.array([
        [each.sum(axis=0, dtype=float) for each in side] for side in (before, after)
    ]).swapaxes(0, 1)  # fmt: skip
    is_paired = (counts > 0).all(axis=0)
    means = sums / np.where(is_paired, counts, np.nan)
    used = np.flatnonzero(is_paired) if cases is None else cases[is_paired[cases]]
    if not len(used):
        return Difference(means[0], means[1], np.nan, Interval(-1.0, 1.0))
    change, counts = (means[0] - means[1])[used], counts[:, used]
    deviance = (squares - sums * means)[:, used].clip(0)
    variance = (deviance / (counts - 1).clip(1) / counts).sum(axis=0)
    # A case with a single trial on one side has only its own change to bound its variance.
    variance = np.where((counts >= 2).all(axis=0), variance, change**2)
    # One more flip on each side keeps cases that never vary from looking certain.
    total = variance.sum() + (change**2 / counts.clip(1) ** 2).sum(axis=0).max()
    factor, freedom = 1.0, np.inf
    if cases is None:
        sides = [
            np.array(compute_run_levels(side))[:, side.counts.any(axis=1)]
            for side in (before, after)
        ]
        factor, freedom = estimate_dispersion(RunLevels(*np.hstack(sides)))
    drop = float(change.sum() / is_paired.sum())
    margin = float(special.stdtrit(freedom, 0.975) * np.sqrt(factor * total) / is_paired.sum())
    bound = float(len(used) / is_paired.sum())
    return Difference(
        means[0], means[1], drop, Interval(max(drop - margin, -bound), min(drop + margin, bound))
    )


def find_case_change_points(binary: BinaryMatrix) -> np.ndarray:
    """Return, for each case, the first run since it clearly changed by itself, or 0."""
    run_count, case_count = binary.counts.shape
    starts = np.zeros(case_count, int)
    if run_count > 1:
        factors = CaseFactors(binary)
        log_factors = factors.compute(*_list_splits(run_count))
        has_changed = log_factors.max(axis=0) > np.log(CASE_BAYES_FACTOR)
        starts[factors.varies] = (log_factors.argmax(axis=0) + 1) * has_changed
    return starts


def _list_splits(run_count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(1, run_count), np.full(run_count - 1, run_count)


def _list_inner_windows(run_count: int) -> tuple[np.ndarray, np.ndarray]:
    windows = [
        (start, start + width)
        for width in WINDOW_WIDTHS
        for start in range(1, run_count - width, width // 3)
    ]
    starts, ends = np.array(windows, int).reshape(-1, 2).T
    return starts, ends


def _find_changes(matrix: RunMatrix, scores: np.ndarray, first: int, last: int) -> list[Change]:
    """Segment the runs from `first` up to `last`."""

    @lru_cache(maxsize=1)
    def build_tests(start: int, end: int) -> WindowTests:
        return WindowTests(matrix.select(slice(start, end)), binarize_scores(scores[start:end]))

    @cache
    def find_edges(start: int, end: int, is_inner: bool) -> tuple[int, ...]:
        """Return the clearest significant split, or the ends of the clearest inner window."""
        if end - start < 2:
            return ()
        starts, ends = (_list_inner_windows if is_inner else _list_splits)(end - start)
        if not len(starts):
            return ()
        evidence = build_tests(start, end).evaluate(starts, ends)
        alpha = WINDOW_ALPHA if is_inner else SPLIT_ALPHA
        if not (is_significant := evidence.p_value <= alpha / len(starts)).any():
            return ()
        best = np.where(is_significant, evidence.strength, -np.inf).argmax()
        return tuple(sorted({start + int(starts[best]), start + int(ends[best])} - {end}))

    edges, pending = [first, last], [(first, last)]
    while pending:
        start, end = pending.pop()
        if found := find_edges(start, end, False) or find_edges(start, end, True):
            edges += found
            pending += pairwise([start, *found, end])
    edges.sort()
    # A split that was found among other changes is dated again, and tested, between its neighbors.
    for _ in range(MAX_REFINEMENTS):
        refined = [first]
        for following in edges[2:]:
            refined += find_edges(refined[-1], following, False)
        edges = [*refined, last]
    changes = []
    for start, split, end in zip(edges, edges[1:], edges[2:], strict=False):
        change = _describe_change(matrix, scores, start, split, end)
        changes += _separate_dates(change, scores, start, end) if change.is_local else [change]
    return _merge_changes(changes)


def _separate_dates(change: Change, scores: np.ndarray, start: int, end: int) -> list[Change]:
    """Give their own change point to the named cases that clearly flipped at another run."""
    binary = binarize_scores(scores[start:end, change.cases])
    factors = CaseFactors(binary)
    if not factors.varies.any():
        return [change]
    log_factors, cases = factors.compute(*_list_splits(end - start)), change.cases[factors.varies]
    own_splits = start + 1 + log_factors.argmax(axis=0)
    gains = log_factors.max(axis=0) - log_factors[change.split - start - 1]
    # Only a case that flipped once can be dated by itself.
    values = pd.DataFrame(np.where(binary.counts, binary.successes, np.nan)[:, factors.varies])
    gains *= values.ffill().diff().abs().sum().to_numpy() == 1
    others = [
        replace(change, split=int(split), cases=cases[is_own])
        for split in np.unique(own_splits)
        if gains[is_own := (own_splits == split) & (gains > 0)].sum() > np.log(CASE_BAYES_FACTOR)
    ]
    rest = np.setdiff1d(change.cases, [case for other in others for case in other.cases])
    return [*others, replace(change, cases=rest)] if len(rest) else others


def _describe_change(
    matrix: RunMatrix, scores: np.ndarray, start: int, split: int, end: int
) -> Change:
    """Name the cases that changed at `split`, and decide whether they explain the change."""
    factors = CaseFactors(binarize_scores(scores[start:end]))
    log_factors = factors.compute(np.array([split - start]), np.array([end - start]))[0]
    fraction = NAMING_FRACTIONS[mix_case_factors(log_factors, NAMING_FRACTIONS).argmax()]
    is_named = np.zeros(scores.shape[1], bool)
    is_named[factors.varies] = log_factors + special.logit(fraction) >= np.log(NAMING_ODDS)
    start, end = max(start, split - MAX_REGIME_RUNS), min(end, split + MAX_REGIME_RUNS)
    sides = matrix.select(slice(start, split)), matrix.select(slice(split, end))
    difference = estimate_difference(*sides, np.flatnonzero(is_named))
    size = np.abs(difference.before - difference.after)
    is_named = (is_named & (size >= MIN_SCORE_GAP)) | (size > COMPLETE_CHANGE)
    max_count = max(MAX_LOCAL_FRACTION * np.isfinite(size).sum(), MAX_LOCAL_CASES)
    is_local = bool(0 < is_named.sum() <= max_count)
    if is_local and not is_named.all():
        others = RunMatrix(*(each[start:end] * ~is_named for each in matrix))
        tests = WindowTests(others, binarize_scores(scores[start:end].compress(~is_named, axis=1)))
        evidence = tests.evaluate(np.array([split - start]), np.array([end - start]))
        is_local = bool(evidence.p_value[0] > REMAINDER_ALPHA)
    if not is_local:
        is_named |= _find_shifted_scores(scores[start:split], scores[split:end])
    return Change(split, np.flatnonzero(is_named), is_local, difference)


def _find_shifted_scores(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the cases with graded scores that a t-test names. It needs fewer runs."""
    is_graded = np.any([((side > 0) & (side < 1)).any(axis=0) for side in (before, after)], axis=0)
    sides = [np.ma.masked_invalid(side[:, is_graded]) for side in (before, after)]
    freedom = sum(side.count(axis=0) for side in sides) - 2
    variance = sum(((side - side.mean(axis=0)) ** 2).sum(axis=0) for side in sides) / freedom
    error = np.ma.sqrt(variance * sum(1 / side.count(axis=0).clip(1) for side in sides))
    size = np.abs(sides[0].mean(axis=0) - sides[1].mean(axis=0))
    min_size = np.ma.maximum(-special.stdtrit(freedom, NAMING_ALPHA) * error, MIN_SCORE_GAP)
    is_graded[is_graded] = (size >= min_size).filled(False)
    return is_graded


def _merge_changes(changes: list[Change]) -> list[Change]:
    """Return one change for each split, in order."""
    merged: dict[int, Change] = {}
    for change in changes:
        other = merged.get(change.split, change)
        merged[change.split] = replace(
            change,
            cases=np.union1d(change.cases, other.cases),
            is_local=change.is_local and other.is_local,
        )
    return [merged[split] for split in sorted(merged)]


def _measure_change(matrix: RunMatrix, regimes: np.ndarray, change: Change) -> Change:
    before = select_regime(matrix, regimes, change.split - 1)
    after = select_regime(matrix, regimes, change.split, is_forward=True)
    difference = estimate_difference(before, after, change.cases if change.is_local else None)
    return replace(change, difference=difference)
