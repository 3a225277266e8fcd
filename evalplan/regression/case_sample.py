"""A candidate's trials of weighted cases, tested against a baseline or against its categories."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline
from evalplan.regression.outcomes import summarize_groups
from evalplan.stats.distributions import count_levels
from evalplan.stats.intervals import compute_mcnemar_p_value
from evalplan.stats.multiplicity import adjust_holm
from evalplan.stats.score_test import StratifiedSample
from evalplan.stats.strata import Strata

MAX_TESTED_CATEGORIES = 20
"""Only the categories that fell most are tested. The correction counts all of them."""


@dataclass(frozen=True, eq=False)
class CaseSample:
    """The part of a candidate that `baseline` covers.

    Attributes:
        baseline: The whole suite, or a part of it.
        all_trials: `case_id`, `score` on 0–1 or NaN, and `weight`, for each trial.
        all_weights: The sampling weight of each case that should have been run, by id.
        parameters: Of the test.
    """

    baseline: Baseline
    all_trials: pd.DataFrame
    all_weights: pd.Series
    parameters: Parameters

    @cached_property
    def cases(self) -> pd.DataFrame:
        """Each case's `category`, `weight`, and mean on 0–1 `before` and `now`."""
        main, ids = self.baseline, self.baseline.ids.rename("case_id")
        columns = {
            "category": main.category,
            "weight": self.all_weights.reindex(ids),
            "before": main.case_means,
            "now": self.all_trials.groupby("case_id")["score"].mean().reindex(ids),
        }
        return pd.DataFrame(columns, ids).dropna(subset="weight")

    @cached_property
    def trials(self) -> pd.DataFrame:
        case = self.cases.index.get_indexer(self.all_trials["case_id"])
        return self.all_trials.assign(case=case)[case >= 0]

    @cached_property
    def _strata(self) -> tuple[np.ndarray, Strata]:
        return self.baseline.stratify(self.parameters.flip_rate)

    def _build_sample(
        self, scores: pd.Series, trial_weights: pd.Series | float, *, fills_absent: bool
    ) -> StratifiedSample:
        (label, strata), cases = self._strata, self.cases
        shape = len(cases), self.baseline.level_counts.shape[1]
        counts = count_levels(
            self.trials["case"].to_numpy(), scores.to_numpy(), trial_weights, shape
        )
        counts[:, 0] += fills_absent & (counts.sum(axis=1) == 0)
        label = label[self.baseline.ids.get_indexer(cases.index)]
        return StratifiedSample.from_cases(
            strata, label, cases["weight"].to_numpy(), cases["before"].to_numpy(), counts
        )

    @cached_property
    def observed(self) -> StratifiedSample:
        """The trials that have a score."""
        return self._build_sample(self.trials["score"], self.trials["weight"], fills_absent=False)

    @cached_property
    def worst_case(self) -> StratifiedSample:
        """All trials, with each missing score and each absent case as the lowest score."""
        return self._build_sample(self.trials["score"].fillna(0), 1.0, fills_absent=True)

    @cached_property
    def is_exact(self) -> bool:
        """Whether there is one verdict a case on each side, with equal weights."""
        main, trials = self.baseline, self.trials.dropna(subset="score")
        is_whole = len(self.cases) == len(main.ids) and (self.cases["weight"] == 1).all()
        return bool(
            main.scale is None
            and is_whole
            and main.totals.counts.max() <= 1
            and trials["case"].is_unique
        )

    def compute_p_value(self) -> float:
        if not self.is_exact:
            return float(self.observed.compute_p_value())
        drop = self.cases["before"] - self.cases["now"]
        return compute_mcnemar_p_value((drop > 0).sum(), (drop < 0).sum())

    def find_category_falls(self) -> pd.DataFrame:
        """Return the categories whose fall is significant after Holm's correction (1979)."""
        table = summarize_groups(self.cases.dropna(subset="now"), "category")
        candidates = table.assign(size=table["drop"] * np.sqrt(table["cases"])).query("size > 0")
        candidates = candidates.nlargest(MAX_TESTED_CATEGORIES * (len(table) > 1), "size").drop(
            columns="size"
        )
        parts = (
            self.baseline.select_cases(self.baseline.category == name)
            for name in candidates["category"]
        )
        p_values = [replace(self, baseline=part).compute_p_value() for part in parts]
        candidates = candidates.assign(p_value=np.array(p_values, float)).sort_values(
            "p_value", kind="stable"
        )
        adjusted = adjust_holm(candidates["p_value"].to_numpy(), len(table))
        return candidates.assign(p_value=adjusted)[adjusted <= self.parameters.alpha].reset_index(
            drop=True
        )
