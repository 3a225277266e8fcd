"""The rule that assigns a judge to a tier of use."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import Field

from evalplan.judges.joint_counts import JointConfusionCounts
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.power import COLLAPSE_DROP, JudgedPowerModel, PowerSetting
from evalplan.judges.score_statistics import ScoreStatistics
from evalplan.judges.stored import StoredModel
from evalplan.parameters import DEFAULT_PASS_RATE, Parameters

Fit = Literal["reported number", "gate", "smoke test", "nothing"]

GATE_FITS: tuple[Fit, ...] = ("reported number", "gate")
# More cases compensate for noise, but not for a judge that misses most kinds of failure.
MIN_YOUDEN_INDEX: dict[Fit, float] = {"reported number": 0.75, "gate": 0.5, "smoke test": 0.25}
# A bias, as a fraction of `regression`, beyond which a judge could hide or invent a regression.
MAX_RELATIVE_BIAS = 0.5


class ObstacleCode(StrEnum):
    """The requirement of a tier that a judge fails."""

    SYSTEM_BIAS = auto()
    LOW_YOUDEN_INDEX = auto()
    PASS_RATE_SHIFT = auto()
    LOW_POWER = auto()


@dataclass(frozen=True)
class Obstacle:
    """Why a judge is not in the next higher tier.

    Attributes:
        code: The requirement that it fails.
        observed: Its Youden index, pass rate shift or maximum power, according to `code`.
        required: The bound on that value.
        cases: For `LOW_POWER`, the size of the suite.
        drop: For `LOW_POWER`, the drop that it must detect.
    """

    code: ObstacleCode
    observed: float = 0
    required: float = 0
    cases: int = 0
    drop: float = 0


class JudgeStatistics(StoredModel):
    """The statistics of the labels that determine a judge's tier, for any suite and goal.

    Attributes:
        min_youden_index: The lower end of the 95% interval of the Youden index.
        max_shift: The largest absolute shift in pass rate within its 95% interval.
        is_homogeneous: Whether its error rates are consistent across the graded systems.
        counts: Its joint outcomes with the yardstick.
    """

    min_youden_index: Annotated[float, Field(alias="least_seen")]
    max_shift: Annotated[float, Field(alias="largest_shift")]
    is_homogeneous: Annotated[bool, Field(alias="errs_alike")]
    counts: Annotated[JointConfusionCounts, Field(alias="evidence")]

    @property
    def can_screen(self) -> bool:
        """Whether it can be a first stage. A second stage removes noise, but not misses."""
        return qualifies_for_gate(self)

    def build_power_model(self, setting: PowerSetting) -> JudgedPowerModel:
        return JudgedPowerModel.from_setting(JudgeNoise(self.counts), setting)


type Statistics = JudgeStatistics | ScoreStatistics


def qualifies_for_gate(statistics: Statistics) -> bool:
    """Return whether the labels allow a gate with this judge, on a suite that is large enough."""
    return statistics.is_homogeneous and statistics.min_youden_index >= MIN_YOUDEN_INDEX["gate"]


def convert_regression(statistics: Statistics, parameters: Parameters) -> float:
    """Return the drop on the judge's scale that a test must target for the yardstick's drop."""
    # The fraction of a drop that a judge passes on does not depend on the suite's flip rate.
    setting = PowerSetting(
        None, DEFAULT_PASS_RATE, 0, parameters.regression, parameters.alpha, parameters.power
    )
    return statistics.build_power_model(setting).solve_target_drop()


def decide_fit(statistics: Statistics, model: JudgedPowerModel) -> tuple[Fit, Obstacle | None]:
    """Return the highest tier that a judge qualifies for, and its obstacle to the next one."""
    previous_obstacle = None
    for fit in MIN_YOUDEN_INDEX:
        if (obstacle := _find_obstacle(fit, statistics, model)) is None:
            return fit, previous_obstacle
        previous_obstacle = obstacle
    return "nothing", previous_obstacle


def _find_obstacle(fit: Fit, statistics: Statistics, model: JudgedPowerModel) -> Obstacle | None:
    setting = model.setting
    if fit in GATE_FITS and not statistics.is_homogeneous:
        return Obstacle(ObstacleCode.SYSTEM_BIAS)
    if (youden_index := statistics.min_youden_index) < MIN_YOUDEN_INDEX[fit]:
        return Obstacle(ObstacleCode.LOW_YOUDEN_INDEX, youden_index, MIN_YOUDEN_INDEX[fit])
    if fit == "reported number":
        max_shift = MAX_RELATIVE_BIAS * setting.regression
        if statistics.max_shift > max_shift:
            return Obstacle(ObstacleCode.PASS_RATE_SHIFT, statistics.max_shift, max_shift)
        return None
    drop = setting.regression if fit == "gate" else max(COLLAPSE_DROP, setting.regression)
    if (power := model.estimate_power(model.max_trial_count, drop)) < setting.power:
        return Obstacle(ObstacleCode.LOW_POWER, power, setting.power, model.case_count, drop)
    return None
