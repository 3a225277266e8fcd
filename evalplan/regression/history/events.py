"""What happened in a history apart from changes to the system: outages, judges and the suite."""

from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import groupby, pairwise

import numpy as np
import pandas as pd

from evalplan.regression.history.eras import Era
from evalplan.runs import Runs
from evalplan.stats.outliers import FULL_RUN_FRACTION, OUTLIER_WINDOW, USUAL_QUANTILE

BACKFITTING_ITERATIONS = 25
"""Enough for the run and case effects to settle within a tenth of a point on real histories."""


class RunStatus(StrEnum):
    USED = auto()
    OUTLIER = auto()
    RERUN = auto()
    NO_SCORES = auto()


@dataclass(frozen=True)
class Outage:
    """Consecutive runs that lost half of their scores, or that are far from the runs on both sides.

    `drop` is NaN for runs that lost scores, and negative if the runs scored unusually well.
    """

    run_ids: tuple[str, ...]
    drop: float


@dataclass(frozen=True)
class JudgeChange:
    """The first run with other judges than the run before. Scores do not compare across it."""

    run_id: str
    before: tuple[str, ...]
    after: tuple[str, ...]


@dataclass(frozen=True)
class SuiteChange:
    """The cases that a run added, removed, or edited with a new input or criterion."""

    run_id: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    edited: tuple[str, ...]


def tabulate_runs(history: Runs, eras: list[Era], is_current: np.ndarray) -> pd.DataFrame:
    """Return one row for each run. `HistoryReport.runs` describes the columns."""
    counts, sums, table = history.trial_counts, history.score_sums, history.table
    run_count, size = len(counts), counts.sum(axis=1)
    status, segment = np.full(run_count, RunStatus.NO_SCORES, object), np.full(run_count, np.nan)
    for era in eras:
        status[era.kept], status[era.outliers] = RunStatus.USED, RunStatus.OUTLIER
        status[era.reruns] = RunStatus.RERUN
        starts = era.kept[[0, *(change.split for change in era.timeline.changes)]]
        segment[era.kept] = starts[starts.searchsorted(era.kept, side="right") - 1]
    size = np.where(size > 0, size, np.nan)
    runs = pd.DataFrame(
        {
            "timestamp": table.groupby("run_id", observed=False)["timestamp"].min().array
            if "timestamp" in table
            else pd.NaT,
            "commit": history.get_latest("commit", by="run_id").to_numpy(),
            "cases": (counts > 0).sum(axis=1),
            "missing": (history.is_listed & (counts == 0)).sum(axis=1),
            "mean": sums.sum(axis=1, dtype=float) / size,
            "adjusted_mean": np.where(size > 0, _adjust_means(counts, sums, is_current), np.nan),
            "status": status,
        },
        history.run_ids.rename("run_id"),
    )
    totals = pd.DataFrame({"sum": runs["adjusted_mean"] * size, "size": size})
    totals = totals.groupby(segment).transform("sum")
    return runs.assign(level=totals["sum"] / totals["size"])


def find_outages(runs: pd.DataFrame) -> tuple[Outage, ...]:
    """Return the outages in the result of `tabulate_runs`."""
    usual = runs["adjusted_mean"].where(runs["status"] == RunStatus.USED)
    nearby = usual.rolling(2 * OUTLIER_WINDOW + 1, min_periods=1, center=True).median()
    scored_fraction = runs["cases"] / (runs["cases"] + runs["missing"])
    is_unscored = scored_fraction <= scored_fraction.quantile(USUAL_QUANTILE) / 2
    drops = (nearby - runs["adjusted_mean"]).where(~is_unscored).to_numpy()
    kinds = np.select(
        [is_unscored, runs["status"] != RunStatus.OUTLIER, drops > 0],
        ["unscored", "", "low"],
        "high",
    )
    groups = (list(group) for kind, group in groupby(range(len(runs)), kinds.item) if kind)
    return tuple(Outage(tuple(runs.index[each]), float(drops[each].mean())) for each in groups)


def find_judge_changes(history: Runs, eras: list[Era]) -> tuple[JudgeChange, ...]:
    """Return the runs whose era, and judges, differ from those of the run before."""
    if len(eras) < 2 or "judge" not in history.table:
        return ()
    rows = history.table[["run_id", "judge"]].dropna().drop_duplicates()
    judges = {str(run): tuple(sorted(names)) for run, names in rows.groupby("run_id")["judge"]}
    labels = sorted((int(run), label) for label, era in enumerate(eras) for run in era.kept)
    changes = []
    for (previous, previous_label), (run, label) in pairwise(labels):
        before, after = (judges.get(history.run_ids[each], ()) for each in (previous, run))
        if label != previous_label and before != after:
            changes.append(JudgeChange(history.run_ids[run], before, after))
    return tuple(changes)


def find_suite_changes(history: Runs, is_current: np.ndarray) -> tuple[SuiteChange, ...]:
    """Return the runs at which cases were added, removed or edited."""
    is_listed = history.is_listed
    first, after_last = is_listed.argmax(axis=0), len(is_listed) - is_listed[::-1].argmax(axis=0)
    size, new_count = is_listed.sum(axis=1), np.bincount(first, minlength=len(is_listed))
    # A case that is new in a shard or a subset may have been in the suite all along.
    is_suite_known = np.maximum.accumulate(size) >= FULL_RUN_FRACTION / 2 * new_count.cumsum()
    shows_additions = np.append(False, is_suite_known[:-1]) & (new_count < size)
    added = np.where(shows_additions[first], first, -1)
    removed = np.where(~is_current & (after_last < len(is_listed)), after_last, -1)
    edits = _find_edits(history)
    return tuple(
        SuiteChange(
            history.run_ids[run],
            tuple(history.case_ids[added == run]),
            tuple(history.case_ids[removed == run]),
            tuple(history.case_ids[np.unique(edits[edits[:, 0] == run, 1])]),
        )
        for run in np.unique([*added, *removed, *edits[:, 0]])
        if run > 0
    )


def _find_edits(history: Runs) -> np.ndarray:
    """Return pairs of run and case indices at which a case first has some input or criterion."""
    table, edits = history.table, [np.zeros((0, 2), int)]
    for column in table.columns.intersection(["input_hash", "criterion"]):
        rows = pd.DataFrame({
            name: table[name].astype("category").cat.codes for name in ("run_id", "case_id", column)
        })[table[column].notna()]  # fmt: skip
        firsts = rows.groupby(["case_id", column])["run_id"].min().reset_index()
        is_edit = firsts["run_id"] > firsts.groupby("case_id")["run_id"].transform("min")
        edits.append(firsts.loc[is_edit, ["run_id", "case_id"]].to_numpy(int))
    return np.vstack(edits)


def _adjust_means(counts: np.ndarray, sums: np.ndarray, is_current: np.ndarray) -> np.ndarray:
    """Return each run's mean on today's cases, from an additive model of runs and cases."""
    run_sizes, case_sizes = counts.sum(axis=1).clip(1), counts.sum(axis=0)
    run_sums, case_sums = sums.sum(axis=1), sums.sum(axis=0)
    run_effects = np.zeros(len(counts), np.float32)
    for _ in range(BACKFITTING_ITERATIONS):
        case_effects = (case_sums - run_effects @ counts) / case_sizes.clip(1)
        run_effects = (run_sums - counts @ case_effects) / run_sizes
    is_scored = case_sizes > 0
    is_used = is_scored & is_current if (is_scored & is_current).any() else is_scored
    return (run_effects + case_effects[is_used].mean()).clip(0, 1).astype(float)
