"""One judge's tier, power and cost, from verdicts or scores on whole answers."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum, auto
from functools import cached_property

import numpy as np

from evalplan.config import Config
from evalplan.errors import InputError
from evalplan.judges.encoding import encode_verdicts
from evalplan.judges.fitness import (
    GATE_FITS,
    Fit,
    Obstacle,
    Statistics,
    decide_fit,
)
from evalplan.judges.inputs import compute_judge_price
from evalplan.judges.measurement import (
    JudgeErrors,
    StudyContext,
    Yardstick,
    measure_score_errors,
    measure_verdict_errors,
)
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.outlook import LabelOutlook, forecast_tiers
from evalplan.judges.power import COLLAPSE_DROP, JudgedPowerModel, PowerSetting
from evalplan.judges.sampling import encode_clusters
from evalplan.judges.study import LabelStudy
from evalplan.judges.systems import SystemComparison, find_same_family
from evalplan.stats.confusion import ConfusionPosterior, Estimate
from evalplan.stats.intervals import Interval
from evalplan.stats.misclassification import correct_run_pass_rate


class RecommendedUse(StrEnum):
    """What to do with a judge on this suite."""

    GATE = auto()
    SMOKE_TEST = auto()
    ADD_CASES = auto()
    DO_NOT_USE = auto()


@dataclass(frozen=True)
class Fitness:
    """What one judge is fit for. Powers are at the calibration's `cases`.

    For scores, each pass rate is a mean score on 0–1, and `youden_index` is the slope of the
    judge's score on the reference's.

    Attributes:
        fit: The highest tier for which the judge qualifies.
        obstacle: Why it is not in the next higher tier, or None in the highest.
        youden_index: The fraction of a true drop that shows in its pass rate.
        observed_regression: The target regression on this judge's scale.
        power: The probability of detecting the target regression.
        power_interval: The range of `power` over the 95% interval of its error rates.
        power_if_errors_repeat: `power`, if its errors on an unchanged case repeat in every run.
        collapse_power: The probability of detecting a drop of 20 points.
        cases_needed: The minimum trials that detect the target, which may include repeats. If no
            design on this suite does, the size of a suite that would; None if out of reach.
        dollars_per_case: The cost of a case, or None if the judge is not priced.
        dollars_needed: The cost of `cases_needed`.
        pass_rate: Its pass rate on the items.
        corrected_pass_rate: The estimated pass rate of the reference on the same items.
        systems: The comparison of its error rates across systems, if there are several.
        same_family: The graded systems that are in its model family.
        shift: Its pass rate minus the reference's.
        error_variance: For scores, the variance that it adds to a score on 0–1.
        label_count: The number of answers that it and the reference both graded.
        statistics: The inputs of the tier rule, which the record stores.
        confusion: Its confusion matrix against the reference, or None for scores.
        power_model: Its power at any sample size and drop.
    """

    fit: Fit
    obstacle: Obstacle | None
    youden_index: Estimate
    observed_regression: float
    power: float
    power_interval: Interval
    power_if_errors_repeat: float
    collapse_power: float
    cases_needed: int | None
    dollars_per_case: Decimal | None
    dollars_needed: Decimal | None
    pass_rate: float
    corrected_pass_rate: Estimate
    systems: SystemComparison | None
    same_family: tuple[str, ...]
    shift: Estimate
    error_variance: float | None
    label_count: int
    statistics: Statistics = field(repr=False)
    confusion: ConfusionPosterior | None = field(repr=False)
    power_model: JudgedPowerModel = field(repr=False)

    @cached_property
    def collapse_cases_needed(self) -> int | None:
        """The minimum trials that detect a drop of 20 points, or None if the suite is too small."""
        return self.power_model.with_regression(COLLAPSE_DROP).required_trial_count

    @property
    def recommended_use(self) -> RecommendedUse:
        if self.fit == "nothing":
            return RecommendedUse.DO_NOT_USE
        if self.fit in GATE_FITS and self.power_model.required_trial_count:
            return RecommendedUse.GATE
        return RecommendedUse.SMOKE_TEST if self.collapse_cases_needed else RecommendedUse.ADD_CASES

    @cached_property
    def label_outlook(self) -> LabelOutlook:
        """Whether more labels could change `fit`."""
        return forecast_tiers(
            self.fit,
            self.statistics,
            self.power_model,
            youden_index=self.youden_index,
            shift=self.shift,
            label_count=self.label_count,
        )

    @property
    def yardstick_flip_rate(self) -> float:
        """The flip rate from the yardstick's errors alone, or 0 if the labels do not show it."""
        if not isinstance(noise := self.power_model.noise, JudgeNoise):
            return 0.0
        return noise.estimate_yardstick_flip_rate(self.power_model.setting.pass_rate)

    def correct(self, passed: int, cases: int) -> Estimate:
        """Return the true pass rate of a run in which this judge passed `passed` of `cases`."""
        if self.confusion is None:
            raise InputError("`observed` corrects a pass rate, so it needs pass/fail labels.")
        return correct_run_pass_rate(passed, cases, self.confusion)


@dataclass(frozen=True)
class JudgeAssessor:
    """Assesses the judges of one study.

    Attributes:
        study: Verdicts or scores, with one row for each answer.
        yardstick: The judge on whose scale drops are specified, or None for the reference.
        config: The prices and the graded system's model.
    """

    study: LabelStudy
    yardstick: str | None
    config: Config

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The encoded verdicts, or the scores, of the reference and each judge."""
        names = [self.study.reference, *self.study.judges]
        columns = [self.study.labels[name].to_numpy() for name in names]
        return dict(
            zip(names, columns if self.study.scale else encode_verdicts(*columns), strict=True)
        )

    def measure_errors(self, judge: str) -> JudgeErrors:
        yardstick: Yardstick = "reference"
        if self.yardstick:
            yardstick = "itself" if judge == self.yardstick else self.columns[self.yardstick]
        study = self.study
        return (measure_score_errors if study.scale else measure_verdict_errors)(
            self.columns[study.reference],
            self.columns[judge],
            StudyContext(
                study.design,
                self.config.goal.regression,
                encode_clusters(study.get_column("case_id")),
                study.get_column("system"),
            ),
            yardstick,
        )

    def assess_judge(self, judge: str, setting: PowerSetting, cases: int) -> Fitness:
        """Return the fitness of `judge`, with its power on a push of `cases`."""
        errors = self.measure_errors(judge)
        model = errors.statistics.build_power_model(setting)
        fit, obstacle = decide_fit(errors.statistics, model)
        cases_needed = model.cases_needed
        price = compute_judge_price(self.config, judge)
        return Fitness(
            fit=fit,
            obstacle=obstacle,
            observed_regression=model.predict_drop(),
            power=model.estimate_power(cases),
            power_interval=model.estimate_power_interval(cases),
            power_if_errors_repeat=model.with_noise(errors_repeat=True).estimate_power(cases),
            collapse_power=model.estimate_power(cases, COLLAPSE_DROP),
            cases_needed=cases_needed,
            dollars_per_case=price,
            dollars_needed=price * cases_needed if price is not None and cases_needed else None,
            same_family=find_same_family(judge, self._list_graded_systems()),
            power_model=model,
            **errors._asdict(),
        )

    def _list_graded_systems(self) -> list[str]:
        labels, model = self.study.labels, self.config.system.model
        systems = labels["system"].dropna().unique().tolist() if "system" in labels else []
        return [model, *systems] if model else systems
