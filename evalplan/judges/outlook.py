"""Whether more reference labels could change a judge's tier."""

import math
from dataclasses import dataclass, replace

import numpy as np

from evalplan.judges.equivalence import LABEL_STEP
from evalplan.judges.fitness import (
    MAX_RELATIVE_BIAS,
    MIN_YOUDEN_INDEX,
    Fit,
    Statistics,
    decide_fit,
)
from evalplan.judges.power import JudgedPowerModel, Noise
from evalplan.stats.confusion import TAIL_PROBABILITY, Estimate

FIT_ORDER: tuple[Fit, ...] = ("nothing", "smoke test", "gate", "reported number")


@dataclass(frozen=True)
class LabelOutlook:
    """The tiers that the 95% intervals of a judge's errors leave open.

    Attributes:
        best_fit: Its tier if the favourable end of each interval is true.
        worst_fit: Its tier if the unfavourable end of each is true.
        additional_labels: The further labels that would show the next higher tier, if the
            estimates stay as they are. None if the estimates themselves fall short of that tier.
    """

    best_fit: Fit
    worst_fit: Fit
    additional_labels: int | None

    @property
    def could_change(self) -> bool:
        return self.best_fit != self.worst_fit


@dataclass(frozen=True)
class _QuantileNoise:
    """The one draw of `noise` at a quantile of the signal-to-noise ratio."""

    noise: Noise
    quantile: float
    is_two_stage: bool = False

    def transform(
        self, drop: float, flip_rate: float, pass_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        drops, flip_rates = self.noise.transform(drop, flip_rate, pass_rate)
        order = np.argsort(drops / np.sqrt(drops + flip_rates + np.finfo(float).tiny))
        index = [order[int(self.quantile * len(order))]]
        return drops[index], flip_rates[index]


def forecast_tiers(
    fit: Fit,
    statistics: Statistics,
    model: JudgedPowerModel,
    *,
    youden_index: Estimate,
    shift: Estimate,
    label_count: int,
) -> LabelOutlook:
    """Return the outlook of a judge whose tier is `fit` on `label_count` labelled answers."""

    def decide(youden: float, max_shift: float, quantile: float | None) -> Fit:
        bounds = {"min_youden_index": youden, "max_shift": max_shift}
        noise = model.noise if quantile is None else _QuantileNoise(model.noise, quantile)
        return decide_fit(statistics.model_copy(update=bounds), replace(model, noise=noise))[0]

    if math.isnan(youden_index.value):  # The reference has one label, so nothing is known.
        return LabelOutlook(FIT_ORDER[-1], fit, None)
    min_shift = max(shift.interval.low, -shift.interval.high, 0)
    best = decide(youden_index.interval.high, min_shift, 1 - TAIL_PROBABILITY)
    worst = decide(statistics.min_youden_index, statistics.max_shift, TAIL_PROBABILITY)
    expected = decide(youden_index.value, abs(shift.value), None)

    additional_labels = None
    if (rank := FIT_ORDER.index(fit)) < FIT_ORDER.index(expected):
        # An interval narrows with the square root of the sample size, until it clears its bound.
        target = FIT_ORDER[rank + 1]
        value, bound = youden_index.value, MIN_YOUDEN_INDEX[target]
        margins = [(value - statistics.min_youden_index, value - bound)]
        if target == "reported number":
            value, bound = abs(shift.value), MAX_RELATIVE_BIAS * model.setting.regression
            margins.append((statistics.max_shift - value, bound - value))
        if all(room > 0 for _, room in margins):
            growth = max(width / room for width, room in margins) ** 2 - 1
            additional_labels = LABEL_STEP * max(math.ceil(growth * label_count / LABEL_STEP), 1)
    return LabelOutlook(
        best_fit=max(best, expected, fit, key=FIT_ORDER.index),
        worst_fit=min(worst, fit, key=FIT_ORDER.index),
        additional_labels=additional_labels,
    )
