"""What the calibration record allows a plan to claim about the cheap judge."""

import datetime
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum, auto
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from evalplan.config import Config
from evalplan.costs.calls import CallGraph
from evalplan.costs.forecast import build_call_graph
from evalplan.costs.prices import to_decimal
from evalplan.errors import InputError
from evalplan.judges.fitness import (
    GATE_FITS,
    Fit,
    Obstacle,
    Statistics,
    decide_fit,
)
from evalplan.judges.inputs import load_record
from evalplan.judges.power import JudgedPowerModel, PowerSetting
from evalplan.judges.record import CalibrationRecord
from evalplan.judges.staleness import ConfigChange, find_config_changes
from evalplan.regression.power import PowerModel
from evalplan.results import Result
from evalplan.stats.intervals import check_sizes, unwrap_scalar


class CheapJudgeReason(StrEnum):
    """Why the cheap judge can or cannot gate."""

    RECORD_NOT_SET = auto()
    RECORD_MISSING = auto()
    RECORD_UNREADABLE = auto()
    RECORD_STALE = auto()
    OTHER_METRIC = auto()
    CAN_GATE = auto()
    SUITE_TOO_SMALL = auto()
    SMOKE_TEST_ONLY = auto()
    UNFIT = auto()


@dataclass(frozen=True)
class TwoStageDesign:
    """A push on which the expensive judge confirms each verdict that the cheap judge changed.

    Attributes:
        cases: The number of cases that the cheap judge grades.
        confirmed_cases: The expected number that the expensive judge grades, without a regression.
        dollars_per_push: The expected cost of both stages.
        power: The probability of detecting the target regression.
        regression: The target on the scale of both stages, for `compare_two_stage`.
    """

    cases: int
    confirmed_cases: float
    dollars_per_push: Decimal
    power: float
    regression: float


@dataclass(frozen=True, repr=False)
class CheapJudge(Result):
    """The cheap judge on one suite. Drops are on the expensive judge's scale.

    Unless `status` is "proven", the estimates are None and the powers are NaN.

    Attributes:
        model: The cheap judge's model.
        status: "proven" with a current record, "unproven" without a record, or "stale".
        reason: Why it can or cannot gate.
        fit: Its tier on this suite.
        cases_needed: The minimum trials of a gate, or None if it cannot gate this suite.
        seen_regression: The expected size of the target regression on its own scale.
        two_stage: The two-stage design, if it qualifies for one.
        obstacle: Why it is not in the next higher tier.
        record_date: The date of its calibration.
        record_error: For `RECORD_UNREADABLE`, the reader's error message.
        changes: For `RECORD_STALE`, the differences from the configuration.
        power_model: Its power at any sample size and drop.
    """

    model: str
    status: Literal["proven", "unproven", "stale"]
    reason: CheapJudgeReason
    fit: Fit | None = None
    cases_needed: int | None = None
    seen_regression: float | None = None
    two_stage: TwoStageDesign | None = None
    obstacle: Obstacle | None = None
    record_date: datetime.date | None = None
    record_error: str | None = None
    changes: tuple[ConfigChange, ...] = ()
    power_model: JudgedPowerModel | None = None

    def power(self, n: ArrayLike, regression: float | None = None) -> Any:
        """Return the probability that `n` trials detect `regression`, by default the target."""
        if self.power_model is None:
            return _fill_nan(n)
        estimate_power = np.vectorize(self.power_model.estimate_power, otypes=[float])
        return unwrap_scalar(estimate_power(check_sizes(n), regression))

    def detectable_regression(self, n: ArrayLike) -> Any:
        """Return the minimum drop that `n` trials detect, or NaN if there is none."""
        if self.power_model is None:
            return _fill_nan(n)
        return unwrap_scalar(self.power_model.solve_regression(check_sizes(n)))


def assess(
    config: Config,
    *,
    cases: int,
    pass_rate: float,
    flip_rate: float,
    power_model: PowerModel | None = None,
) -> CheapJudge | None:
    """Assess the configured cheap judge on a suite, from its calibration record.

    Args:
        config: The goal, the judges and their prices. Its record and its labels are read.
        cases: The size of the suite.
        pass_rate: The suite's pass rate under the expensive judge.
        flip_rate: The suite's flip rate under the expensive judge, without churn.
        power_model: The suite's model under the expensive judge. The default is McNemar's test
            against one baseline run.

    Returns:
        The judge's tier, its gate and its two-stage design; None if `judge.cheap_model` is unset.

    Example:
        >>> config = ep.load_config(ep.example_path())
        >>> result = assess(config, cases=400, pass_rate=0.85, flip_rate=0.04)
        >>> result.status, result.fit
        ('proven', 'gate')
    """
    if not (model := config.judge.cheap_model):
        return None
    if isinstance(record := load_current_record(config), CheapJudge):
        return record
    setting = PowerSetting.from_config(config, cases, pass_rate, flip_rate, power_model)
    statistics = record.judges[model].statistics
    result = assess_statistics(model, statistics, setting, build_call_graph(config))
    return replace(result, record_date=record.date)


def load_current_record(config: Config) -> CalibrationRecord | CheapJudge:
    """Return the record if it is current, or else the assessment that says why it is not."""
    model = config.judge.cheap_model or ""
    if config.judge.calibration is None:
        return CheapJudge(model, "unproven", CheapJudgeReason.RECORD_NOT_SET)
    try:
        if (record := load_record(config)) is None:
            return CheapJudge(model, "unproven", CheapJudgeReason.RECORD_MISSING)
        changes = find_config_changes(record, config)
    except InputError as error:
        return CheapJudge(
            model, "stale", CheapJudgeReason.RECORD_UNREADABLE, record_error=str(error)
        )
    if changes:
        return CheapJudge(model, "stale", CheapJudgeReason.RECORD_STALE, changes=changes)
    return record


def assess_statistics(
    model: str, statistics: Statistics, setting: PowerSetting, graph: CallGraph | None
) -> CheapJudge:
    """Assess a judge from its errors. Two stages need a `graph` in which it is the cheap judge."""
    judged_model = statistics.build_power_model(setting)
    fit, obstacle = decide_fit(statistics, judged_model)
    cases_needed = judged_model.required_trial_count if fit in GATE_FITS else None
    return CheapJudge(
        model=model,
        status="proven",
        reason=_get_reason(fit, cases_needed),
        fit=fit,
        cases_needed=cases_needed,
        seen_regression=judged_model.predict_drop(),
        two_stage=_design_two_stages(graph, judged_model)
        if graph and statistics.can_screen
        else None,
        obstacle=obstacle,
        power_model=judged_model,
    )


def _get_reason(fit: Fit, cases_needed: int | None) -> CheapJudgeReason:
    if fit in GATE_FITS:
        return CheapJudgeReason.CAN_GATE if cases_needed else CheapJudgeReason.SUITE_TOO_SMALL
    return CheapJudgeReason.UNFIT if fit == "nothing" else CheapJudgeReason.SMOKE_TEST_ONLY


def _design_two_stages(graph: CallGraph, first_stage: JudgedPowerModel) -> TwoStageDesign | None:
    screening_price = graph.price_trial(cheap=True)
    # The answer already exists, so a confirmation pays only for the judge.
    confirmation_price = graph.exclude_answers().price_trial()
    if screening_price is None or confirmation_price is None:
        return None
    both_stages = first_stage.with_noise(is_two_stage=True)
    if (cases := both_stages.required_trial_count) is None:
        return None
    confirmed_cases = round(cases * first_stage.predict_flip_rate(), 1)
    return TwoStageDesign(
        cases=cases,
        confirmed_cases=confirmed_cases,
        dollars_per_push=cases * screening_price + to_decimal(confirmed_cases) * confirmation_price,
        power=both_stages.estimate_power(cases),
        regression=both_stages.predict_drop(),
    )


def _fill_nan(n: ArrayLike) -> Any:
    return unwrap_scalar(np.full(check_sizes(n).shape, np.nan))
