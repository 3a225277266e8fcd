"""`analyze_history` and its result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from evalplan import parameters as defaults
from evalplan.errors import InputError
from evalplan.parameters import Parameters, Scale
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.comparison import Comparison
from evalplan.regression.history import events, health
from evalplan.regression.history.changes import ChangeDescriber, ChangePoint, DropStatus
from evalplan.regression.history.check import CheckReason, check_newest_runs
from evalplan.regression.history.eras import split_eras
from evalplan.regression.history.events import JudgeChange, Outage, SuiteChange
from evalplan.regression.history.health import NoiseSplit
from evalplan.regression.history.remedies import Remedy, list_remedies
from evalplan.regression.membership import find_current_cases
from evalplan.regression.outcomes import Decision
from evalplan.regression.screening import get_run_seconds
from evalplan.results import Result
from evalplan.runs import Runs


@dataclass(frozen=True, repr=False, eq=False)
class HistoryReport(Result):
    """The result of `analyze_history`. Means are on 0–1, and a positive drop is worse.

    Attributes:
        decision: "regression" while the newest runs are below the runs before some change point,
            unless that drop was accepted. Otherwise "clear" if the newest run rejects the target
            drop, and "undecided" if it does not.
        reason: The code of the reason for it.
        comparison: The newest run against the runs before it, where the decision needed that.
        change_points: Oldest first.
        outages: The runs that lost half of their scores, and those far from the runs on both sides.
        judge_changes: Scores are not compared across these.
        suite_changes: The cases that were added, removed or edited.
        runs: By run id: `timestamp`, `commit`, the counts of scored `cases` and `missing` ones,
            `mean`, `adjusted_mean` (on today's cases), `level` (its mean between change points)
            and `status` ("used", "outlier", "rerun" or "no_scores").
        cases: Today's scored cases by id: `status` ("stable", "flaky" or "failing"), `category`,
            `trial_count`, `mean`, `flip_rate` with `flip_rate_low` and `flip_rate_high`, and
            `noise_fraction`. With costs, also a trial's `dollars` or `seconds`, and
            `cost_fraction`. For scores, the flip rate is twice the variance.
        unscored: Today's cases that have no recent score.
        pass_at_k: Where verdicts have repeats: for each `k`, the probability that one of k trials
            passes (`pass_at_k`) and that all do (`pass_all_k`).
        noise_split: Where answers were graded more than once, the judge's part of the noise.
        history: The runs that were analyzed.
        baseline: What a push is compared with.
        parameters: The target drop and the error rates.
        max_repeats: The most trials of an average case in a push.

    Example:
        >>> report = ep.analyze_history(ep.read_runs(ep.example_path("runs.csv")))
        >>> len(report.cases), sorted(set(report.cases["status"]))
        (400, ['failing', 'flaky', 'stable'])
    """

    decision: Decision
    reason: CheckReason
    comparison: Comparison | None
    change_points: tuple[ChangePoint, ...]
    outages: tuple[Outage, ...]
    judge_changes: tuple[JudgeChange, ...]
    suite_changes: tuple[SuiteChange, ...]
    runs: pd.DataFrame
    cases: pd.DataFrame
    unscored: tuple[str, ...]
    pass_at_k: pd.DataFrame | None
    noise_split: NoiseSplit | None
    history: Runs
    baseline: Baseline
    parameters: Parameters
    max_repeats: int

    @property
    def scale(self) -> Scale | None:
        return self.history.scale

    @property
    def has_warning(self) -> bool:
        """Whether a category fell in the newest run, which is worth a look even if it is clear."""
        return self.comparison is not None and self.comparison.has_warning

    @property
    def open_drops(self) -> tuple[ChangePoint, ...]:
        """The drops that have neither recovered nor been accepted, oldest first."""
        return tuple(each for each in self.change_points if each.status == DropStatus.OPEN)

    @property
    def broke(self) -> tuple[str, ...]:
        """The cases that broke in those drops."""
        return tuple(dict.fromkeys(case for each in self.open_drops for case in each.broke))

    @property
    def fixed(self) -> tuple[str, ...]:
        """The cases that were fixed in those drops."""
        return tuple(dict.fromkeys(case for each in self.open_drops for case in each.fixed))

    @cached_property
    def remedies(self) -> tuple[Remedy, ...]:
        """Today's push, and the push after fixing or quarantining the worst cases."""
        # Quarantining the cases of an open drop would only hide it.
        cases = self.cases[~self.cases.index.isin(self.broke)]
        return list_remedies(cases, self.baseline, self.parameters, self.max_repeats)

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of `cases`."""
        return self.cases.copy()


def analyze_history(
    history: Runs,
    regression: float = defaults.DEFAULT_REGRESSION,
    *,
    power: float = defaults.DEFAULT_POWER,
    baseline_from: str | None = None,
) -> HistoryReport:
    """Find what changed in the runs of main and when, check the newest, and rate each case.

    Change points come from circular binary segmentation (Olshen and others 2004), with tests that
    pair the runs by case. The baseline of the gate uses the same analysis.

    Args:
        history: Runs of main, from `read_runs`.
        regression: The drop in the newest run that "clear" rejects, as a fraction of the scale.
        power: A drop of `regression` is "clear" with probability at most 1 − `power`.
        baseline_from: Drops at or before this run are accepted, and the baseline restarts there.

    Returns:
        The change points, the decision of the nightly check, and the health of each case.

    Example:
        >>> report = ep.analyze_history(ep.read_runs(ep.example_path("runs.csv")))
        >>> report.decision, report.change_points
        ('clear', ())
    """
    if not isinstance(history, Runs):
        raise InputError(
            f"`history` must come from read_runs(), not be a {type(history).__name__}."
        )
    parameters = Parameters(regression, power=power)
    main = baseline(history, baseline_from=baseline_from)
    return build_report(history, main, parameters, baseline_from, defaults.DEFAULT_MAX_REPEATS)


def build_report(
    history: Runs,
    main: Baseline,
    parameters: Parameters,
    baseline_from: str | None,
    max_repeats: int,
) -> HistoryReport:
    """Return the report for a history and its baseline, which may have costs from usage."""
    eras = split_eras(history)
    era, category = eras[0], history.get_latest("category").astype("category")
    is_scored = history.trial_counts.any(axis=1)
    is_current = find_current_cases(
        history.is_listed[is_scored], get_run_seconds(history)[is_scored]
    )
    accepted_index = -1 if baseline_from is None else history.run_ids.get_loc(baseline_from)

    runs = events.tabulate_runs(history, eras, is_current)
    suite_changes = events.find_suite_changes(history, is_current)
    describer = ChangeDescriber(runs, category, is_current, suite_changes, accepted_index)
    found = [describer.describe_change(e, change) for e in eras for change in e.timeline.changes]
    change_points = tuple(sorted(found, key=lambda each: runs.index.get_loc(each.run_id)))
    check = check_newest_runs(history, era, is_current, change_points, parameters, accepted_index)

    start = era.find_recent_start(is_current, health.HEALTH_RUNS)
    case_starts = era.timeline.find_case_starts(start, len(era.kept))
    cases = health.tabulate_cases(era, start, case_starts, category, main)
    cases = health.normalize_fractions(cases[is_current[era.cases] & np.isfinite(cases["mean"])])
    has_repeats = len(history.table.columns.intersection(["sample", *health.ANSWER_KEYS])) > 0
    gradings = health.select_gradings(era, case_starts, cases.index) if has_repeats else None
    return HistoryReport(
        decision=check.decision,
        reason=check.reason,
        comparison=check.comparison,
        change_points=change_points,
        outages=events.find_outages(runs),
        judge_changes=events.find_judge_changes(history, eras),
        suite_changes=suite_changes,
        runs=runs,
        cases=cases,
        unscored=tuple(history.case_ids[is_current].difference(cases.index)),
        pass_at_k=None if gradings is None else health.compute_pass_at_k(gradings),
        noise_split=None if gradings is None else health.split_noise(gradings),
        history=history,
        baseline=main,
        parameters=parameters,
        max_repeats=max_repeats,
    )
