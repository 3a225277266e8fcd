"""What `compare` and the gate both report: the decision, and the cases and groups that changed."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from evalplan.regression.baseline import Baseline
from evalplan.runs import Runs
from evalplan.stats.score_test import StratifiedSample

Decision = Literal["regression", "clear", "undecided"]


class UndecidedReason(StrEnum):
    BUDGET_EXHAUSTED = auto()
    TIMEOUT = auto()
    MISSING_SCORES = auto()
    INSUFFICIENT_EVIDENCE = auto()
    UNCONFIRMED_FALL = auto()
    BASE_COLLAPSED = auto()
    MUST_PASS_UNCONFIRMED = auto()


MIN_VERDICT_CHANGE = 0.75
"""A flaky case that fails once more has not broken: its pass rate must move by more than this."""
MIN_SCORE_CHANGE, MIN_SCORE_Z = 0.2, 3
"""A case's mean score must move by this fraction of the scale, and these standard deviations."""


def combine_decisions(decisions: Iterable[Decision]) -> Decision:
    """Return "regression" if any test says so, and "clear" only if all do."""
    return min(decisions, key=("regression", "undecided", "clear").index)


def is_distinct_from_fall(sample: StratifiedSample, main: Baseline, alpha: float) -> bool:
    """Return whether a candidate, which `sample` compares with `main.fall`, is above the fall.

    It must be significantly worse than the fallen runs, or so much better that it is nearer to main
    as it was before them.
    """
    assert main.fall
    z, critical = float(sample.compute_z(0.0)), -special.ndtri(alpha / 2)
    size = main.case_means[main.ids.get_indexer(main.fall.ids)].mean() - main.fall.mean_score
    return bool(z >= critical or (z <= -critical and -sample.drop > size / 2))


def find_changed_cases(
    cases: pd.DataFrame, main: Baseline | None, has_scale: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the ids of the broken and the fixed cases, from their means `before` and `now`."""
    drop, threshold = (cases["before"] - cases["now"]).to_numpy(), np.array(MIN_VERDICT_CHANGE)
    if has_scale:
        deviation = np.sqrt(main.case_variances[main.ids.get_indexer(cases.index)]) if main else 0
        threshold = np.fmax(MIN_SCORE_Z * deviation, MIN_SCORE_CHANGE).clip(max=MIN_VERDICT_CHANGE)
    return tuple(cases.index[drop > threshold]), tuple(cases.index[-drop > threshold])


def summarize_groups(cases: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return the weighted means `before` and `now` of each group, largest drop first."""
    weighted = cases[["before", "now"]].mul(cases["weight"], axis=0)
    totals = weighted.assign(weight=cases["weight"], cases=1).groupby(cases[by].astype(str)).sum()
    means = totals[["before", "now"]].div(totals["weight"], axis=0)
    table = means.assign(drop=means["before"] - means["now"], cases=totals["cases"])
    return table.sort_values("drop", ascending=False, kind="stable").reset_index()


def summarize_criteria(before: Runs, now: Runs, weights: pd.Series, column: str) -> pd.DataFrame:
    """Return `summarize_groups` of `column` by criterion, over the cases in `weights`."""
    if column not in before.table or column not in now.table:
        return pd.DataFrame(columns=["criterion", "before", "now", "drop", "cases"])
    has_criteria = "criterion" in before.table and "criterion" in now.table
    keys = ["case_id", "criterion"] if has_criteria else ["case_id"]
    old, new = (
        runs.table.groupby(keys, observed=True)[column].mean().rename(name).reset_index()
        for name, runs in (("before", before), ("now", now))
    )
    rows = old.merge(new, on=keys)
    rows = rows.assign(weight=rows["case_id"].astype(str).map(weights))
    return summarize_groups(
        (rows if has_criteria else rows.assign(criterion="")).dropna(), "criterion"
    )


def summarize_raw_scores(before: Runs, now: Runs, weights: pd.Series) -> pd.DataFrame:
    """Return the change in each criterion's mean score, in its own units."""
    return summarize_criteria(before, now, weights, "score")
