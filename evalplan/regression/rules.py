"""Rules for parts of the suite: must-pass cases, and limits for a category or a criterion."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from evalplan.errors import InputError, check_fraction, format_list
from evalplan.parameters import Parameters, Scale
from evalplan.regression.baseline import Baseline
from evalplan.regression.outcomes import Decision
from evalplan.runs import Runs
from evalplan.tables.layout import find_column

RULE_ALPHA_FRACTION = 0.2
"""The part of `alpha` for all must-pass cases, and the same again for all limits."""
MAX_RERUNS = 30
"""The most failures in a row that a case must show, however short its record."""
MUST_PASS_MARGIN = 0.25
"""A score fails if it is this fraction of the scale below the case's mean on main."""


class Scope(NamedTuple):
    """What one test is about. `name` is that of the category, the criterion or the case."""

    kind: Literal["suite", "category", "criterion", "must_pass"]
    name: str = ""


@dataclass(frozen=True)
class RuleResult:
    """The decision for one category, criterion or must-pass case. `drop` is NaN if unknown."""

    kind: str
    name: str
    decision: Decision
    drop: float = np.nan
    limit: float | None = None


class MustPassRecord(NamedTuple):
    """A score below `threshold` fails, and `failure_count` failures in a row show a break.

    `is_protected` is false for a case that main itself mostly fails. `has_fallen` is true if it
    failed throughout main's newest runs.
    """

    threshold: float
    failure_count: int
    is_protected: bool = True
    has_fallen: bool = False


@dataclass(frozen=True)
class SuiteRules:
    must_pass: tuple[str, ...] = ()
    category_limits: Mapping[str, float] = field(default_factory=dict)
    criterion_limits: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        must_pass: Iterable[str],
        category_limits: Mapping[str, float] | None,
        criterion_limits: Mapping[str, float] | None,
    ) -> SuiteRules:
        if isinstance(must_pass, str):
            raise InputError(f"`must_pass` must be a list of case ids, not the text {must_pass!r}.")
        categories, criteria = (
            {
                name: check_fraction(f"the limit of {name!r}", limit)
                for name, limit in (limits or {}).items()
            }
            for limits in (category_limits, criterion_limits)
        )
        return cls(tuple(dict.fromkeys(map(str, must_pass))), categories, criteria)

    @property
    def limit_count(self) -> int:
        return len(self.category_limits) + len(self.criterion_limits)

    def compute_suite_alpha(self, alpha: float) -> float:
        """Return what the rules leave of `alpha` for the whole suite's test (Bonferroni)."""
        return alpha * (1 - RULE_ALPHA_FRACTION * (bool(self.must_pass) + bool(self.limit_count)))

    def compute_case_alpha(self, alpha: float) -> float:
        return RULE_ALPHA_FRACTION * alpha / max(len(self.must_pass), 1)

    def list_limits(
        self, main: Baseline, parameters: Parameters
    ) -> Iterator[tuple[Scope, Baseline, Parameters]]:
        """Yield the scope, the baseline and the parameters of each limit's test."""
        parameters = replace(
            parameters, alpha=RULE_ALPHA_FRACTION * parameters.alpha / max(self.limit_count, 1)
        )
        for name, limit in self.category_limits.items():
            is_member = pd.Index(main.category).str.casefold() == name.casefold()
            if not is_member.any():
                known = format_list(filter(None, pd.unique(main.category)), 20) or "none"
                raise InputError(
                    f"`category_limits` names {name!r}, but the suite's categories are {known}."
                )
            yield (
                Scope("category", name),
                main.select_cases(is_member),
                replace(parameters, regression=limit),
            )
        for name, limit in self.criterion_limits.items():
            yield (
                Scope("criterion", name),
                main.select_criterion(name),
                replace(parameters, regression=limit),
            )


def select_must_pass(
    selectors: Mapping[str, Collection[str]],
    history: Runs | None,
    cases: pd.DataFrame | None = None,
) -> tuple[str, ...]:
    """Return the cases that have any of these values in that column, in the history or in `cases`.

    The history counts too, so that a push cannot unprotect a case by editing its category.
    """
    selected: list[str] = []
    for column, values in selectors.items():
        known = []
        if history is not None and (name := find_column(history.table.columns, column)):
            known.append(history.get_latest(name))
        if cases is not None and (name := find_column(cases.columns, column)):
            known.append(cases[name].astype(str).set_axis(cases["case_id"]))
        if not known:
            raise InputError(
                f"`must_pass` selects by {column!r}, but the cases have no such column."
            )
        by_case = pd.concat(known).dropna()
        for value in values:
            is_match = by_case == value
            is_match = is_match if is_match.any() else by_case.str.casefold() == value.casefold()
            if not is_match.any():
                raise InputError(
                    f"`must_pass` selects no case with {column}={value!r}. The values are "
                    f"{format_list(filter(None, by_case.unique()), 20)}."
                )
            selected += by_case.index[is_match].tolist()
    return tuple(dict.fromkeys(selected))


def compute_failure_threshold(mean: float, scale: Scale | None) -> float:
    """Return the score on 0–1 below which a must-pass case with this mean on main has failed."""
    return 0.5 if scale is None else max(mean - MUST_PASS_MARGIN, mean / 2)


def fit_must_pass_records(
    main: Baseline, case_ids: Collection[str], alpha: float
) -> dict[str, MustPassRecord]:
    """Return, for each of these cases that main has, what shows a break at level `alpha`.

    That is the run of failures whose posterior predictive probability, under a uniform prior, is at
    most `alpha`. A case that main fixed recently goes by its latest run of passes.
    """
    records, lengths = {}, np.arange(1, MAX_RERUNS + 1)
    scores, fallen = (
        _group_scores(main, case_ids),
        _group_scores(main.fall, case_ids) if main.fall else {},
    )

    def count_failures(pass_count: int, failure_count: int) -> int:
        a, b = pass_count + 1, failure_count + 1
        probability = np.exp(special.betaln(a, b + lengths) - special.betaln(a, b))
        return int(np.searchsorted(-probability, -alpha)) + 1

    for case_id, history in scores.items():
        threshold = compute_failure_threshold(history.mean(), main.scale)
        has_passed = history >= threshold
        streak = int(np.logical_and.accumulate(has_passed[::-1]).sum())
        count = count_failures(int(has_passed.sum()), int((~has_passed).sum()))
        count = min(count, count_failures(streak, 0)) if streak >= 2 else count
        newest = fallen.get(case_id, history[-2:] if len(history) > 2 else np.ones(1))
        is_protected = bool(has_passed.mean() >= 0.5) or streak >= 2
        records[case_id] = MustPassRecord(
            threshold, min(count, MAX_RERUNS), is_protected, bool((newest < threshold).all())
        )
    return records


def _group_scores(main: Baseline, case_ids: Collection[str]) -> dict[str, np.ndarray]:
    """Return each case's scores in the baseline, oldest first."""
    runs, ids = main.runs, main.ids[main.ids.isin(case_ids)]
    trials = runs.trials[runs.trials["case"].isin(runs.case_ids.get_indexer(ids))].dropna(
        subset="score"
    )
    counts = pd.Series(np.ceil(main.totals.counts - 1e-6).astype(int), main.ids)
    # A case that changed by itself has only its newest trials in the baseline.
    return {
        runs.case_ids[case]: group.to_numpy()[-counts[runs.case_ids[case]] :]
        for case, group in trials.sort_values("run", kind="stable").groupby("case")["score"]
    }
