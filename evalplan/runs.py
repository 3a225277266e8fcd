"""The runs of a suite: a table of trials, with their scores and costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from evalplan.parameters import Scale
from evalplan.results import Result


@dataclass(frozen=True)
class ScoringRule:
    """How the scores of one criterion are read. Without a `direction`, higher is better."""

    scale: Scale | None = None
    threshold: float | None = None
    weight: float = 1
    direction: Literal["higher", "lower"] | None = None


@dataclass(frozen=True)
class Scoring:
    """The suite's rule, and the rules of the criteria that the user named."""

    default: ScoringRule = ScoringRule()
    criteria: Mapping[str, ScoringRule] = field(default_factory=dict)

    @property
    def overrides(self) -> list[str]:
        """The criteria that are scored differently from the rest of the suite."""
        same = (self.default, replace(self.default, direction="higher"))
        return [name for name, rule in self.criteria.items() if rule not in same]

    @property
    def has_threshold(self) -> bool:
        return any(rule.threshold is not None for rule in (self.default, *self.criteria.values()))

    @property
    def has_scale(self) -> bool:
        return any(rule.scale for rule in (self.default, *self.criteria.values()))

    @property
    def uses_scores(self) -> bool:
        return self.has_scale or self.has_threshold

    @property
    def is_mean_score(self) -> bool:
        """Whether the metric is the mean score. Any threshold makes it the pass rate."""
        return self.has_scale and not self.has_threshold

    def get_rule(self, criterion: str | None) -> ScoringRule:
        return self.default if criterion is None else self.criteria.get(criterion, self.default)


@dataclass(frozen=True, repr=False, eq=False)
class Runs(Result):
    """A validated runs table of one system, as `read_runs` returns it.

    Attributes:
        table: One row for each run, case, sample and criterion. `run_id` and `case_id` are
            categoricals of text without unused categories, and the categories of `run_id` are in
            chronological order. For the pass rate, `passed` is 1.0, 0.0 or NaN for no verdict.
            For the mean score, `unit_score` is the score mapped to 0–1, with 1 the best, and
            `criterion_weight` is optional. Where present, `score` is in the user's units,
            `score_passed` is the verdict that a threshold gives it, `dollars` and `seconds` are
            floats, `timestamp` is in UTC, `cached` and `replayed` are boolean, and the other
            columns are categoricals of text.
        scale: The units of the mean score, or None if the metric is the pass rate. It is (0, 1)
            if the criteria have different scales or if lower is better for one.
        scoring: The scales, thresholds, weights and directions that `table` was read with.
        duplicate_count: The number of rows that were exact copies of another, and count once.
        ordered_by: The column, or "file name", whose dates order the runs. If it is None, they
            are in the order in which they first appear.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> len(runs.run_ids), len(runs.case_ids)
        (30, 400)
    """

    table: pd.DataFrame
    scale: Scale | None = None
    scoring: Scoring = field(default_factory=Scoring)
    duplicate_count: int = 0
    ordered_by: str | None = None

    @property
    def run_ids(self) -> pd.Index:
        return self.table["run_id"].cat.categories

    @property
    def case_ids(self) -> pd.Index:
        return self.table["case_id"].cat.categories

    @property
    def metric_column(self) -> str:
        """The column of `table` that holds the metric on 0–1."""
        return "passed" if self.scale is None else "unit_score"

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row for each trial, by run, case and sample. A replayed answer is not a trial.

        `run` and `case` index `run_ids` and `case_ids`. `score` is the metric on 0–1: for the pass
        rate, 0 if any criterion failed and 1 if all passed; for the mean score, the weighted mean
        of the criteria; and otherwise NaN. `scored_fraction` is the fraction of the criteria that
        have a result. `dollars` and `seconds`, where present, are sums over the criteria.
        """
        table = self.table
        rows = pd.DataFrame({
            "run": table["run_id"].cat.codes.to_numpy(),
            "case": table["case_id"].cat.codes.to_numpy(),
            "sample": table["sample"].cat.codes.to_numpy() if "sample" in table else np.int8(0),
            "score": table[self.metric_column].to_numpy(),
            "scored_fraction": table[self.metric_column].notna().to_numpy(),
            "cached": np.asarray(table.get("replayed", table.get("cached", False))),
            **{name: table[name].to_numpy() for name in ("dollars", "seconds") if name in table},
        })  # fmt: skip
        if "criterion" in table:
            rows["weight"] = np.asarray(table.get("criterion_weight", 1.0))
        rows = rows.take(self._sort_rows()).reset_index(drop=True)
        if "criterion" in table:
            rows = self._aggregate_criteria(rows)
        if "sample" in table and rows["cached"].any():
            rows = rows.sort_values("cached", kind="stable")
            rows = rows[~(rows["cached"] & rows.duplicated(["run", "case", "score"]))].sort_index()
        return rows.drop(columns="sample")

    def _sort_rows(self) -> np.ndarray:
        """Return the positions of the rows of `table` by run, case, sample and criterion."""
        key = np.zeros(len(self.table), np.int64)
        for name in ("run_id", "case_id", "sample", "criterion"):
            if name in self.table:
                column = self.table[name].cat
                key = key * (len(column.categories) + 1) + column.codes.to_numpy()
        return np.argsort(key, kind="stable")

    def _aggregate_criteria(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(weighted_score=rows["score"] * rows["weight"])
        groups = rows.groupby(["run", "case", "sample"])
        trials = groups.agg({"score": "min", "scored_fraction": "mean", "cached": "min"})
        if self.scale is None:
            score = combine_verdicts(groups["score"])
        else:
            is_complete = trials["scored_fraction"] == 1
            score = (groups["weighted_score"].sum() / groups["weight"].sum()).where(is_complete)
        costs = groups[[name for name in ("dollars", "seconds") if name in rows]].sum(min_count=1)
        return trials.assign(score=score).join(costs).reset_index()

    @cached_property
    def repeated_cost_columns(self) -> list[str]:
        """Those of `dollars` and `seconds` that are equal on all criteria of every trial.

        Such a column probably holds the trial's total, which `trials` then counts several times.
        """
        key = list(self.table.columns.intersection(["run_id", "case_id", "sample"]))
        names = []
        for name in ("dollars", "seconds"):
            if name in self.table and "criterion" in self.table:
                groups = self.table.groupby(key, observed=True, dropna=False)[name]
                ranges = groups.agg(["min", "max", "count"])
                ranges = ranges[ranges["count"] > 1]
                if ranges["min"].equals(ranges["max"]) and ranges["max"].nunique() > 1:
                    names.append(name)
        return names

    def sum_trials(self, values: pd.Series | np.ndarray | None = None) -> np.ndarray:
        """Return the runs × cases sums of one value for each trial, or the counts of trials."""
        shape = len(self.run_ids), len(self.case_ids)
        cell = self.trials["run"].to_numpy(np.int64) * shape[1] + self.trials["case"].to_numpy()
        return np.bincount(cell, values, shape[0] * shape[1]).astype(np.float32).reshape(shape)

    @cached_property
    def is_listed(self) -> np.ndarray:
        """Runs × cases: whether the run has a row for the case, with or without a score."""
        return self.sum_trials() > 0

    @cached_property
    def trial_counts(self) -> np.ndarray:
        """Runs × cases: the number of trials that have a score."""
        return self.sum_trials(self.trials["score"].notna().to_numpy())

    @cached_property
    def score_sums(self) -> np.ndarray:
        """Runs × cases: the sum of the scores on 0–1, which for verdicts is the pass count."""
        return self.sum_trials(self.trials["score"].fillna(0).to_numpy())

    def get_latest(self, column: str, by: str = "case_id") -> pd.Series:
        """Return the newest value of `column` for each case or run, or "" where there is none."""
        ids = self.table[by].cat.categories
        values = np.full(len(ids), "", dtype=object)
        if column in self.table:
            # The last value in sorted order breaks a tie, so that the order of rows does not.
            codes, names = self.table[column].factorize(sort=True)
            run_codes = self.table["run_id"].cat.codes.to_numpy(np.int64)
            ranks = np.where(codes < 0, -1, run_codes * len(names) + codes)
            newest = np.full(len(ids), -1)
            np.maximum.at(newest, self.table[by].cat.codes.to_numpy(), ranks)
            is_known = newest >= 0
            values[is_known] = names.astype(str)[newest[is_known] % max(len(names), 1)]
        return pd.Series(values, index=ids)

    def take(self, rows: pd.Series | np.ndarray) -> Runs:
        """Return the rows of `table` where `rows` is true."""
        table = self.table[rows]
        ids = {name: table[name].cat.remove_unused_categories() for name in ("run_id", "case_id")}
        return replace(self, table=table.assign(**ids))

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of `table`, which `read_runs` reads back, also after edits."""
        return self.table.copy()


def combine_verdicts(groups: Any) -> Any:
    """Return each group's verdict: 0 if any criterion failed, else NaN if any has no verdict.

    `groups` is a pandas Series or DataFrame groupby of 1.0, 0.0 and NaN.
    """
    minimum = groups.min()
    return minimum.where(minimum == 0, groups.min(skipna=False))
