"""Several candidate systems against one baseline, and against each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
from scipy import special

from evalplan import parameters as defaults
from evalplan.errors import InputError
from evalplan.parameters import Parameters, Scale
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.comparison import Comparison, compare
from evalplan.regression.outcomes import Decision, combine_decisions
from evalplan.regression.rules import SuiteRules
from evalplan.regression.subsets import Subset
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.stats.intervals import Interval
from evalplan.stats.multiplicity import adjust_holm


@dataclass(frozen=True, eq=False)
class Candidate:
    """One row of a `Ranking`.

    Attributes:
        system: The candidate's name.
        decision: "regression", "clear" or "undecided", corrected for the number of candidates.
        drop: The estimated drop from the baseline, as a fraction of the scale.
        interval: Its own 95% confidence interval, without a correction.
        p_value: One-sided, for no drop, without a correction.
        adjusted_p_value: The same with Holm's correction.
        may_be_best: Whether no other candidate is significantly better.
        missing: The number of cases without a score.
        dollars_per_run: One trial of each of the baseline's cases at its mean cost, or None.
        seconds_per_trial: The mean duration of a trial, or None.
        comparison: The cases and categories that changed.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> night = ep.read_runs(runs, {"run_id": "night-11-30"})
        >>> ep.compare_candidates(runs, {"a": night, "b": night}).candidates[1].may_be_best
        True
    """

    system: str
    decision: Decision
    drop: float
    interval: Interval
    p_value: float
    adjusted_p_value: float
    may_be_best: bool
    missing: int
    dollars_per_run: Decimal | None
    seconds_per_trial: float | None
    comparison: Comparison


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Result):
    """The result of `compare_candidates`.

    Attributes:
        decision: "regression" if any candidate is one, "clear" if all are, and else "undecided".
        candidates: The highest estimate first.
        baseline: What they were compared with.
        parameters: The target drop, and the error rates of the whole table.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> night = ep.read_runs(runs, {"run_id": "night-11-30"})
        >>> ep.compare_candidates(runs, {"a": night, "b": night}).to_frame().index.tolist()
        ['a', 'b']
    """

    decision: Decision
    candidates: tuple[Candidate, ...]
    baseline: Baseline
    parameters: Parameters

    @property
    def scale(self) -> Scale | None:
        return self.baseline.scale

    @property
    def has_warning(self) -> bool:
        """Whether a category fell in some candidate."""
        return any(each.comparison.has_warning for each in self.candidates)

    @property
    def broke(self) -> tuple[str, ...]:
        """The cases that broke in each candidate, as `system: case`."""
        return tuple(f"{c.system}: {case}" for c in self.candidates for case in c.comparison.broke)

    @property
    def fixed(self) -> tuple[str, ...]:
        """The cases that each candidate fixed, as `system: case`."""
        return tuple(f"{c.system}: {case}" for c in self.candidates for case in c.comparison.fixed)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each candidate, by system."""
        rows = pd.DataFrame([vars(each) for each in self.candidates])
        return rows.drop(columns="comparison").set_index("system")


def compare_candidates(
    history: Runs | Baseline,
    candidates: Mapping[str, Runs],
    subset: Subset | None = None,
    regression: float = defaults.DEFAULT_REGRESSION,
    *,
    alpha: float = defaults.DEFAULT_ALPHA,
    power: float = defaults.DEFAULT_POWER,
    must_pass: Iterable[str] = (),
    category_limits: Mapping[str, float] | None = None,
    criterion_limits: Mapping[str, float] | None = None,
    baseline_from: str | None = None,
    screening: bool = True,
) -> Ranking:
    """Compare several systems with one baseline, and find those that may be the best.

    Each is tested as by `compare`. Alarms have Holm's (1979) correction and "clear" has
    Bonferroni's, so both error rates hold for the whole table. The candidates that may be the best
    are a subset selection (Gupta 1965) from paired tests, and include the best one with
    probability at least 1 − `alpha`.

    Args:
        history: Runs of the baseline system, from `read_runs`, or their baseline.
        candidates: The results of each system, by name.
        subset: The result of `select`, if the candidates ran a subset.
        regression: The drop that "clear" rejects, as a fraction of the scale.
        alpha: The maximum probability of any false alarm.
        power: Any drop of `regression` is "clear" with probability at most 1 − `power`.
        must_pass, category_limits, criterion_limits: As for `compare`, for each candidate.
        baseline_from: The run from which to restart the baseline.
        screening: Whether the baseline excludes outliers and the runs before a change point.

    Returns:
        Each candidate's change, decision and cost, the highest estimate first.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> night = ep.read_runs(runs, {"run_id": "night-11-30"})
        >>> broken = ep.read_runs(night.to_frame().assign(passed=0))
        >>> ranking = ep.compare_candidates(runs, {"broken": broken, "same": night})
        >>> [(each.system, each.decision) for each in ranking.candidates]
        [('same', 'clear'), ('broken', 'regression')]
    """
    parameters = Parameters(regression, alpha, power)
    rules = SuiteRules.parse(must_pass, category_limits, criterion_limits)
    is_valid = isinstance(candidates, Mapping) and len(candidates) > 0
    if not is_valid or not all(isinstance(runs, Runs) for runs in candidates.values()):
        raise InputError("`candidates` must map each system's name to its result of read_runs().")
    live_ids = {case for runs in candidates.values() for case in runs.case_ids}
    main = baseline(history, baseline_from=baseline_from, screening=screening, live_ids=live_ids)
    comparisons = []
    for name, runs in candidates.items():
        try:
            comparison = compare(
                main,
                runs,
                subset,
                regression,
                alpha=alpha / len(candidates),
                power=1 - (1 - power) / len(candidates),
                must_pass=rules.must_pass,
                category_limits=category_limits,
                criterion_limits=criterion_limits,
            )
        except InputError as error:
            raise InputError(f"system {name!r}: {error}") from None
        comparisons.append(comparison)
    adjusted = adjust_holm(np.array([each.p_value for each in comparisons]))
    may_be_best = _select_best(comparisons, alpha, main.run_variance)
    rows = []
    for index, (name, runs) in enumerate(candidates.items()):
        result, dollars = comparisons[index], _compute_mean_cost(runs, "dollars")
        # A fall of main that may be an outage leaves `compare` undecided, whatever the p-value.
        is_worse = adjusted[index] <= rules.compute_suite_alpha(alpha) and main.fall is None
        rows.append(
            Candidate(
                system=str(name),
                decision="regression" if is_worse else result.decision,
                drop=result.drop,
                interval=result.interval,
                p_value=result.p_value,
                adjusted_p_value=float(adjusted[index]),
                may_be_best=bool(may_be_best[index]),
                missing=result.missing,
                dollars_per_run=None
                if dollars is None
                else Decimal(f"{dollars * len(main.ids):.12g}"),
                seconds_per_trial=_compute_mean_cost(runs, "seconds"),
                comparison=result,
            )
        )
    rows.sort(key=lambda row: (np.nan_to_num(row.drop, nan=np.inf), row.system))
    return Ranking(combine_decisions(row.decision for row in rows), tuple(rows), main, parameters)


def _select_best(comparisons: list[Comparison], alpha: float, run_variance: float) -> np.ndarray:
    """Return the candidates that no other beats. For single verdicts, the test is McNemar's."""
    frames = [each.to_frame() for each in comparisons]
    means = pd.concat([frame["now"] * frame["weight"] for frame in frames], axis=1).to_numpy().T
    total_weight = max(frame["weight"].sum() for frame in frames)
    critical = -special.ndtri(alpha / max(len(frames) - 1, 1))
    may_be_best = np.ones(len(frames), bool)
    for index, own in enumerate(means):
        gains = np.nan_to_num(means - own)
        squares = (gains**2).sum(axis=1)
        correction = squares / np.abs(gains).sum(axis=1).clip(1e-12)
        error = np.sqrt(squares + 2 * run_variance * total_weight**2)
        may_be_best[index] = not (gains.sum(axis=1) - correction > critical * error).any()
    return may_be_best


def _compute_mean_cost(runs: Runs, column: str) -> float | None:
    """Return the mean over cases of the cost of a fresh trial, or None if none is recorded."""
    trials = runs.trials
    if column not in trials:
        return None
    mean = trials[~trials["cached"]].groupby("case")[column].mean().mean()
    return None if np.isnan(mean) else float(mean)
