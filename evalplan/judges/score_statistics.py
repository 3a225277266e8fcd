"""A score judge's errors, as a transformation of a suite's drop and flip rate.

A rater's score is modelled as a linear function of the reference's, plus an error. The slope
scales a drop, and the error adds to the flip rate, which for scores is the mean squared difference
of two trials of a case. All scores are on 0–1.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy import special

from evalplan.judges.joint_counts import YardstickRole
from evalplan.judges.noise import MIN_YARDSTICK_YOUDEN_INDEX, POSTERIOR_DRAW_COUNT
from evalplan.judges.power import JudgedPowerModel, PowerSetting
from evalplan.judges.stored import StoredModel
from evalplan.stats.confusion import SamplingDesign
from evalplan.stats.score_moments import fit_score_posterior

STORED_DIGITS = 5  # Keeps the committed record readable, and equal across platforms.
JUDGE, YARDSTICK = 1, 2  # The raters' indexes after the reference.
_NORMAL_QUANTILES = special.ndtri((np.arange(POSTERIOR_DRAW_COUNT) + 0.5) / POSTERIOR_DRAW_COUNT)

type _NonNegative = Annotated[float, Field(ge=0)]


class ScoreErrors(StoredModel):
    """A judge's errors relative to those of its yardstick.

    Attributes:
        yardstick: Which rater the yardstick is.
        drop_ratio: The posterior mean of the judge's slope over the yardstick's.
        drop_ratio_error: Its posterior standard deviation.
        error_variance: The judge's variance around its line on the reference.
        yardstick_error_variance: The yardstick's.
        variance_ratio: The variance of the judge's scores over that of the yardstick's.
    """

    yardstick: YardstickRole
    drop_ratio: float
    drop_ratio_error: _NonNegative
    error_variance: _NonNegative
    yardstick_error_variance: _NonNegative
    variance_ratio: _NonNegative


@dataclass(frozen=True)
class ScoreNoise:
    """The counterpart of `JudgeNoise` for scores.

    Attributes:
        errors: The judge's errors.
        errors_repeat: Whether to assume that errors on an unchanged case repeat in every run.
            Otherwise the noisier extreme is assumed.
    """

    errors: ScoreErrors
    errors_repeat: bool = False
    is_two_stage: ClassVar[bool] = False

    def transform(
        self, drop: float, flip_rate: float, pass_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the judge's drop and flip rate, given the yardstick's."""
        errors = self.errors
        if errors.yardstick == "itself":
            return np.array([drop]), np.array([flip_rate])
        ratios = np.maximum(errors.drop_ratio + errors.drop_ratio_error * _NORMAL_QUANTILES, 0)
        # If errors repeat, only the answers that changed get new scores, from either rater.
        flip_rates = np.full(len(ratios), flip_rate * errors.variance_ratio)
        if not self.errors_repeat:
            signal = flip_rate - 2 * errors.yardstick_error_variance
            fresh_rate = errors.drop_ratio**2 * signal + 2 * errors.error_variance
            flip_rates = np.maximum(flip_rates, fresh_rate)
        drops = np.minimum(drop * ratios, pass_rate)
        return drops, np.minimum(flip_rates, 1 - drops)


class ScoreStatistics(StoredModel):
    """The counterpart of `JudgeStatistics` for scores.

    Attributes:
        min_youden_index: The lower end of the 95% interval of its slope on the reference, which
            is the fraction of a true drop that it reports.
        max_shift: The largest absolute shift in mean score within its 95% interval.
        is_homogeneous: Whether its bias is consistent across the graded systems.
        errors: Its errors relative to those of the yardstick.
    """

    min_youden_index: Annotated[float, Field(alias="min_slope")]
    max_shift: float
    is_homogeneous: bool
    errors: ScoreErrors
    can_screen: ClassVar[bool] = False  # Two stages confirm changed verdicts, not scores.

    def build_power_model(self, setting: PowerSetting) -> JudgedPowerModel:
        return JudgedPowerModel.from_setting(ScoreNoise(self.errors), setting)


def compare_score_errors(
    reference: np.ndarray,
    scores: np.ndarray,
    design: SamplingDesign,
    yardstick: np.ndarray | Literal["reference", "itself"],
) -> ScoreErrors:
    """Return the errors of a judge's `scores`, rounded as the record stores them.

    `yardstick` is the expensive judge's scores, or which of the other two raters it is.
    """
    role: YardstickRole = "expensive judge"
    if isinstance(yardstick, str):
        role, yardstick = yardstick, reference if yardstick == "reference" else scores
    posterior = fit_score_posterior([reference, scores, yardstick], design)
    moments, draws = posterior.moments, posterior.draws
    judge_slopes, slopes = (np.nan_to_num(draws.compute_slope(each)) for each in (JUDGE, YARDSTICK))
    ratios = judge_slopes / np.where(slopes > MIN_YARDSTICK_YOUDEN_INDEX, slopes, np.inf)
    variance = float(moments.compute_variance(YARDSTICK))
    values = {
        "drop_ratio": ratios.mean(),
        "drop_ratio_error": ratios.std(),
        "error_variance": moments.compute_error_variance(JUDGE),
        "yardstick_error_variance": moments.compute_error_variance(YARDSTICK),
        "variance_ratio": moments.compute_variance(JUDGE) / variance if variance else 1,
    }
    rounded = {name: round(float(value), STORED_DIGITS) for name, value in values.items()}
    return ScoreErrors(yardstick=role, **rounded)
