"""The plan: how many trials a push should run, in which design, and what that costs."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from evalplan.config import Config, Goal, load_config
from evalplan.costs.forecast import Forecast, forecast_graph
from evalplan.costs.measured import Measured
from evalplan.planning.cheap_judge import CheapJudge, CheapJudgeReason, load_current_record
from evalplan.planning.grading import matches_metric
from evalplan.planning.judge_comparison import JudgeComparison, compare_judges
from evalplan.planning.nightly import NightlyTier, plan_nightly_tier
from evalplan.planning.options import Limit, Option, OptionBuilder, Tier, choose_option
from evalplan.planning.planner import JudgeOptions, Planner
from evalplan.planning.pricing import PushPricer
from evalplan.planning.suite import SuiteEstimates
from evalplan.regression.baseline import Baseline
from evalplan.regression.power import PowerModel, StratifiedPowerModel
from evalplan.results import Result
from evalplan.runs import Runs

MIN_BASELINE_SAVING = 0.2
"""More runs of main are advised for a gate if doubling them would save this fraction of a push."""


@dataclass(frozen=True)
class Recommendation:
    """The one-wave design to run, and in `best` the option to prefer if the harness allows it.

    It is the smallest that detects the target if that fits, and otherwise the largest that fits.
    """

    cases: int
    trial_count: int
    detectable_regression: float
    tier: Tier
    dollars_per_week: Decimal | None
    best: Option


@dataclass(frozen=True)
class BaselineLimit:
    """Further full runs of main that would make a gate possible, or much cheaper.

    `trial_count` is the one-wave design after them, and `dollars` what the runs cost.
    """

    added_runs: int
    dollars: Decimal | None
    trial_count: int | None


@dataclass(frozen=True)
class Shortfall:
    """What would let a suite detect the target, when no number of trials does.

    Attributes:
        suite_cases: The size to which it would have to grow.
        power_if_steady: Its best power without between-run variance, where that is what it lacks.
    """

    suite_cases: int | None
    power_if_steady: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Advice(Result):
    """A plan's answer and its reason, without the estimates behind them."""

    plan: Plan

    @property
    def configuration(self) -> str:
        """The lines of evalplan.toml that put the advice into effect."""
        return self.to_dict()["configuration"]


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Result):
    """The result of `plan`.

    Attributes:
        suite: The size, the mean and the noise of the suite.
        recommendation: What to run.
        options: Each design with each judge, the suite's judge and its fixed subset first.
        comparison: Each judge's best option, and what the cheap judge saves.
        smallest_that_catches: The fewest trials in one wave that have the power, or None.
        largest_that_fits: The most that fit the wait and the budget.
        limit: What sets `largest_that_fits`.
        shortfall: What a suite without a gate lacks.
        baseline_limit: The further runs of main to make, where the baseline limits the push.
        nightly: What the nightly runs catch that a push does not.
        forecast: The bill and the ladder of levers, where there are rates.
        cheap_judge: What its calibration supports.
        baseline: Today's main, where there are runs.
        config: As given, without the measured values.
        measured: The estimates from recorded usage.
        planner: The power model and the prices.

    Example:
        >>> ep.plan(ep.example_path()).recommendation.best.design
        'sequential gate'
    """

    suite: SuiteEstimates
    recommendation: Recommendation
    options: tuple[Option, ...]
    comparison: JudgeComparison
    smallest_that_catches: int | None
    largest_that_fits: int
    limit: Limit | Literal["suite"]
    shortfall: Shortfall | None
    baseline_limit: BaselineLimit | None
    nightly: NightlyTier
    forecast: Forecast | None
    cheap_judge: CheapJudge | None
    baseline: Baseline | None
    config: Config
    measured: Measured | None
    planner: Planner

    @property
    def goal(self) -> Goal:
        """The goal, with its drop on the scale of the judge that graded the runs."""
        return self.planner.config.goal

    @property
    def builder(self) -> OptionBuilder:
        return self.planner.builder

    @property
    def model(self) -> PowerModel:
        return self.builder.model

    @property
    def pricer(self) -> PushPricer:
        return self.builder.pricer

    @cached_property
    def curve(self) -> pd.DataFrame:
        """One-wave designs of many sizes: the smallest drop detected, the dollars and the wait."""
        model, chosen = self.model, max(self.recommendation.trial_count, self.model.min_trial_count)
        largest = min(max(model.case_count, 3 * chosen), model.max_trial_count)
        sizes = np.geomspace(max(model.min_trial_count, min(10, model.case_count)), largest, 12)
        sizes = np.unique([*sizes.round().astype(int), chosen])
        powers = model.compute_power(sizes, self.goal.regression)
        options = map(self.builder.build_single_wave, map(int, sizes), powers, strict=True)
        return pd.DataFrame(options).assign(regression=model.solve_regression(sizes))

    @cached_property
    def cuts(self) -> pd.DataFrame:
        """The drop that one run of every case would detect, were the suite itself cut."""
        sizes = sorted(
            {math.ceil(self.suite.cases / divisor) for divisor in (1, 2, 4)}, reverse=True
        )
        drops = [float(self.model.resize_suite(size).solve_regression(size)) for size in sizes]
        return pd.DataFrame({"cases": sizes, "detectable_regression": drops})

    def get_option(self, design: str) -> Option | None:
        """Return the first option with this design, or None."""
        return next((option for option in self.options if option.design == design), None)

    def advice(self) -> Advice:
        """Return the answer and its reason alone."""
        return Advice(self)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each option."""
        return pd.DataFrame(self.options)


def plan(
    config: Config | str | Path | None = None,
    runs: Runs | Baseline | None = None,
    usage: Any = None,
) -> Plan:
    """Plan the pushes of a suite. Either a configuration or runs is enough.

    Args:
        config: A configuration or its path; ./evalplan.toml by default.
        runs: The history of main. By default, the files that the configuration names.
        usage: Recorded calls, which replace the assumed tokens, cache hits, retries and latency,
            and give each case's cost. By default, the files that the configuration names.

    Returns:
        The recommendation, and each design's power, dollars and wait.

    Example:
        >>> ep.plan(runs=ep.read_runs(ep.example_path("runs.csv"))).recommendation.tier
        'gate'
    """
    config = config if isinstance(config, Config) else load_config(config)
    planner = Planner.from_config(config, runs, usage)
    builder, suite = planner.builder, planner.suite
    model, graph = builder.model, builder.pricer.graph
    cheap_judge, cheap_options = _assess_cheap_judge(planner)
    comparison = compare_judges(planner, cheap_options)
    fixed = comparison.options[0]
    trial_count = fixed.sample_size
    largest, limit = builder.find_largest(max(model.useful_trial_count, suite.cases))
    push_cases = min(config.levers.push_cases or 0, suite.cases) or max(trial_count, 1)
    measured = None if graph.measured == Measured() else graph.measured
    # Usage gives the ladder its calls and tokens, and shows which levers the recorded price lacks.
    ladder_graph = replace(graph, price_factor=Decimal(1)) if measured else graph
    drop = float(model.solve_regression(trial_count)) if trial_count else math.nan
    return Plan(
        suite=suite,
        recommendation=Recommendation(
            cases=min(trial_count, suite.cases),
            trial_count=trial_count,
            detectable_regression=drop,
            tier=fixed.tier,
            dollars_per_week=fixed.dollars_per_week,
            best=choose_option(comparison.options, builder.pricer),
        ),
        options=comparison.options,
        comparison=comparison,
        smallest_that_catches=model.required_trial_count,
        largest_that_fits=largest,
        limit=limit or "suite",
        shortfall=None if model.required_trial_count else _find_shortfall(model),
        baseline_limit=_find_baseline_limit(model, builder.pricer),
        nightly=plan_nightly_tier(model, planner.baseline, builder.pricer.price_night()),
        forecast=forecast_graph(ladder_graph, suite.cases, push_cases) if graph.is_priced else None,
        cheap_judge=cheap_judge,
        baseline=planner.baseline,
        config=config,
        measured=measured,
        planner=planner,
    )


def _assess_cheap_judge(planner: Planner) -> tuple[CheapJudge | None, list[JudgeOptions]]:
    """Return the cheap judge's assessment, and its options unless it graded the runs itself."""
    if not (model := planner.config.judge.cheap_model):
        return None, []
    if isinstance(record := load_current_record(planner.config), CheapJudge):
        return record, []
    statistics = record.judges[model].statistics
    if not matches_metric(statistics, planner.config, planner.baseline):
        return CheapJudge(model, "unproven", CheapJudgeReason.OTHER_METRIC), []
    if planner.builder.pricer.is_cheap:
        return None, []
    options = planner.list_judge_options(model, statistics, is_cheap=True)
    assert options.assessment
    return replace(options.assessment, record_date=record.date), [options]


def _find_shortfall(model: PowerModel) -> Shortfall:
    if isinstance(model, StratifiedPowerModel):
        steady = replace(model, strata=replace(model.strata, run_variance=0.0))
        if steady.required_trial_count:
            return Shortfall(
                model.solve_suite_size(), steady.estimate_power(steady.max_trial_count)
            )
    return Shortfall(model.solve_suite_size())


def _find_baseline_limit(model: PowerModel, pricer: PushPricer) -> BaselineLimit | None:
    if not isinstance(model, StratifiedPowerModel) or not (run_count := model.solve_added_runs()):
        return None
    trial_count = model.add_runs(run_count).required_trial_count
    required = model.required_trial_count
    if required and (trial_count or required) > (1 - MIN_BASELINE_SAVING) * required:
        return None
    return BaselineLimit(run_count, pricer.price_full_runs(run_count), trial_count)
