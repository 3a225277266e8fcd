"""Each case's flakiness and cost, and what the repeats within a run show."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from evalplan.regression.baseline import Baseline
from evalplan.regression.history.eras import Era
from evalplan.regression.screening import MAX_BASELINE_RUNS
from evalplan.runs import Runs
from evalplan.stats.intervals import Interval

HEALTH_RUNS = 2 * MAX_BASELINE_RUNS
"""The number of the newest full runs from which a case's health is measured."""
MIN_FLAKY_RATE = 0.08
"""Two failures in 40 runs make a case flaky, and one does not. For scores, a deviation of 0.2."""
MAX_FLIP_RATE = 0.5
MIN_MEAN_TRIALS = 5
"""With fewer since a change point that does not name it, a case's mean includes earlier ones."""
PASS_AT_K = (1, 2, 3, 5, 10, 20, 50, 100)
ANSWER_KEYS = {"answer_id": ["run_id", "case_id"], "output_hash": ["case_id"]}
"""The columns that identify an answer, and the columns within which each does."""
BOOTSTRAP_DRAWS = 400


@dataclass(frozen=True)
class NoiseSplit:
    """The flip rate of the cases that have regraded answers, split by its source.

    Attributes:
        judge: The flip rate between two gradings of one answer.
        system: What a new answer adds to that, or NaN if no case has two answers.
        judge_fraction: The judge's part of their sum.
        interval: The 95% bootstrap interval of that part, over cases.
        answer_count: The number of answers that were graded more than once.
    """

    judge: float
    system: float
    judge_fraction: float
    interval: Interval
    answer_count: int


def tabulate_cases(
    era: Era, start: int, case_starts: np.ndarray, category: pd.Series, main: Baseline
) -> pd.DataFrame:
    """Return one row for each case of the era. `HistoryReport.cases` describes the columns.

    The variance is pooled between the change points, so a change to the system is not flakiness.
    """
    timeline, case_count = era.timeline, len(era.cases)
    splits = [each.split for each in timeline.changes if not each.is_local and each.split > start]
    recent, totals = np.zeros((2, case_count)), np.zeros((4, case_count))
    for first, end in reversed(list(pairwise([start, *splits, len(era.kept)]))):
        is_used = np.arange(first, end)[:, None] >= case_starts
        counts, sums, squares = (each[first:end] * is_used for each in timeline.matrix)
        count, total = counts.sum(axis=0), sums.sum(axis=0)
        recent += np.array([count, total]) * (recent[0] < MIN_MEAN_TRIALS)
        deviance = (squares.sum(axis=0) - total**2 / count.clip(1e-9)).clip(0)
        totals += [count, (counts > 0).sum(axis=0), deviance, (count - 1).clip(0)]
    count, run_count, deviance, freedom = totals
    mean = recent[1] / np.where(recent[0] > 0, recent[0], np.nan)
    variance = np.where(deviance > 1e-6 * count, deviance, 0) / np.where(
        freedom >= 1, freedom, np.nan
    )
    flip_rate = np.minimum(2 * variance, MAX_FLIP_RATE)
    low, high = _compute_flip_interval(np.nan_to_num(variance), freedom + 1)
    ids = era.table.runs.case_ids.rename("case_id")
    cases = pd.DataFrame(
        {
            "status": np.select(
                [flip_rate >= MIN_FLAKY_RATE, mean < 0.5], ["flaky", "failing"], "stable"
            ),
            "category": category.to_numpy()[era.cases],
            "trial_count": count.round().astype(int),
            "mean": mean,
            "flip_rate": flip_rate,
            "flip_rate_low": np.fmin(low, flip_rate),
            "flip_rate_high": np.fmax(high, flip_rate),
            "noise_fraction": variance,
        },
        ids,
    )
    for name, costs in (("dollars", main.dollars), ("seconds", main.seconds)):
        if costs is not None:
            cases[name] = pd.Series(costs, main.ids).reindex(ids)
    if len(priced := cases.columns.intersection(["dollars", "seconds"])):
        cases["cost_fraction"] = cases[priced[0]] * count / run_count.clip(1)
    return cases


def normalize_fractions(cases: pd.DataFrame) -> pd.DataFrame:
    """Return `cases` with its parts of the noise and of the bill scaled to add up to 1."""
    names = cases.columns.intersection(["noise_fraction", "cost_fraction"])
    return cases.assign(**{name: cases[name] / (cases[name].sum() or 1) for name in names})


def select_gradings(era: Era, case_starts: np.ndarray, case_ids: pd.Index) -> Runs:
    """Return the rows of these cases in the kept runs since each last changed."""
    runs, timeline = era.table.runs, era.timeline
    splits = [change.split for change in timeline.changes if not change.is_local]
    first_runs = timeline.kept[np.maximum(case_starts, max(splits, default=0))]
    run, case = (runs.table[name].cat.codes.to_numpy() for name in ("run_id", "case_id"))
    is_kept = np.isin(np.arange(len(runs.run_ids)), timeline.kept)
    return runs.take(is_kept[run] & (run >= first_runs[case]) & runs.case_ids.isin(case_ids)[case])


def compute_pass_at_k(runs: Runs) -> pd.DataFrame | None:
    """Return pass@k and pass^k from the repeats within runs, or None if most cases have none.

    The estimators are unbiased (Chen and others 2021; Yao and others 2024). Every row is over the
    same cases. Further gradings of one answer are not repeats.
    """
    if runs.scale is not None or "sample" not in runs.table or runs.table.empty:
        return None
    if "answer_id" in runs.table:
        table = runs.table
        sample = table["sample"].cat.codes
        answers = [table[name] for name in (*ANSWER_KEYS["answer_id"], "answer_id")]
        is_first = sample == sample.groupby(answers, observed=True).transform("min")
        runs = runs.take(is_first | table["answer_id"].isna())
    counts, passes = runs.trial_counts, runs.score_sums
    max_k = int(np.quantile(counts.max(axis=0), 0.5, method="lower"))
    if max_k < 2:
        return None
    run, case = np.nonzero(counts >= max_k)
    total, passed = counts[run, case].astype(float), passes[run, case].astype(float)
    weight = 1 / np.bincount(case)[case]
    rows = []
    for k in sorted({max_k, *(k for k in PASS_AT_K if k < max_k)}):
        all_fail, all_pass = (
            np.average(special.comb(each, k) / special.comb(total, k), weights=weight)
            for each in (total - passed, passed)
        )
        rows.append((k, 1 - all_fail, all_pass, len(np.unique(case))))
    return pd.DataFrame(rows, columns=["k", "pass_at_k", "pass_all_k", "cases"])


def split_noise(runs: Runs) -> NoiseSplit | None:
    """Separate the judge's noise from the system's, or return None if no answer was regraded."""
    column = next((name for name in ANSWER_KEYS if name in runs.table), None)
    if column is None or runs.table.empty:
        return None
    gradings = _list_gradings(runs, column)
    answers = (
        gradings[gradings["is_fresh"]].groupby(["case", "answer"])["score"].agg(["var", "size"])
    )
    answers = answers[answers["size"] > 1]
    if answers.empty:
        return None
    judge = answers["var"].groupby("case").mean()
    # With an id, the gradings of an answer are one draw from the system. A hash can recur.
    draws = gradings.drop_duplicates(["case", "answer"]) if column == "answer_id" else gradings
    total = draws.groupby("case")["score"].var().reindex(judge.index)
    pairs = np.array([judge, total])[:, total.notna()]
    if not pairs.size:
        return NoiseSplit(2 * float(judge.mean()), np.nan, np.nan, Interval(0.0, 1.0), len(answers))
    judge_variance, total_variance = pairs.mean(axis=1)
    total_variance = max(total_variance, judge_variance)
    rng, size = np.random.default_rng(0), pairs.shape[1]
    sums = np.array(
        [pairs[:, rng.integers(size, size=size)].sum(1) for _ in range(BOOTSTRAP_DRAWS)]
    )
    low, high = np.quantile(sums[:, 0] / sums.max(axis=1).clip(1e-12), [0.025, 0.975])
    return NoiseSplit(
        judge=2 * float(judge_variance),
        system=2 * float(total_variance - judge_variance),
        judge_fraction=float(judge_variance / total_variance) if total_variance else np.nan,
        interval=Interval(float(low), float(high)) if total_variance else Interval(0.0, 1.0),
        answer_count=len(answers),
    )


def _list_gradings(runs: Runs, column: str) -> pd.DataFrame:
    """Return the `case`, `answer` and `score` of each grading, and whether it `is_fresh`."""
    table = runs.table.dropna(subset=column)
    answer = table.groupby([*ANSWER_KEYS[column], column], observed=True).ngroup()
    case_of_answer = table["case_id"].cat.codes.groupby(answer).first().to_numpy()
    # With answers in the place of cases, `trials` combines the criteria of each grading. A replayed
    # answer is graded afresh, so only a cached verdict is marked.
    by_answer = table.assign(case_id=answer.astype("category"))
    trials = replace(runs, table=by_answer.drop(columns="replayed", errors="ignore")).trials
    trials = trials.dropna(subset="score")
    return pd.DataFrame({
        "case": case_of_answer[trials["case"]],
        "answer": trials["case"],
        "score": trials["score"],
        "is_fresh": ~trials["cached"],
    })  # fmt: skip


def _compute_flip_interval(
    variance: np.ndarray, count: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Map Clopper and Pearson's interval for the rarer verdict to the flip rate.

    Scores are treated as verdicts with the same variance, which is conservative.
    """
    rare = count * (1 - np.sqrt((1 - 4 * variance * (count - 1) / count).clip(0))) / 2
    low = np.where(rare > 1e-9, special.betaincinv(rare.clip(1e-9), count - rare + 1, 0.025), 0)
    high = np.minimum(special.betaincinv(rare + 1, count - rare, 0.975), 0.5)
    return 2 * low * (1 - low), 2 * high * (1 - high)
