"""The parameters of a regression test, their defaults, and the scale of a score."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from evalplan.errors import InputError, check_fraction

DEFAULT_REGRESSION = 0.08
DEFAULT_ALPHA = 0.05
DEFAULT_POWER = 0.8
DEFAULT_CHURN = 0.02
DEFAULT_FLIP_RATE = 0.04
DEFAULT_PASS_RATE = 0.85
DEFAULT_MAX_WAVES = 8
DEFAULT_MAX_REPEATS = 30


@dataclass(frozen=True)
class Parameters:
    """One validated parameter set, shared by the plan, the subset, the comparison and the gate.

    Attributes:
        regression: The drop to detect, as a fraction of the scale.
        alpha: The maximum type I error rate.
        power: The minimum probability of detecting `regression`.
        churn: The fraction of the suite that a typical change fixes, and breaks in addition.
        flip_rate: The flip rate to assume where the history cannot measure it.
    """

    regression: float = DEFAULT_REGRESSION
    alpha: float = DEFAULT_ALPHA
    power: float = DEFAULT_POWER
    churn: float = DEFAULT_CHURN
    flip_rate: float = DEFAULT_FLIP_RATE

    def __post_init__(self) -> None:
        check_fraction("regression", self.regression)
        check_error_rates(self.alpha, self.power)
        check_fraction("churn", self.churn, closed=True)
        check_fraction("flip_rate", self.flip_rate, closed=True)


class Scale(NamedTuple):
    """The lowest and the highest possible score."""

    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low


def check_error_rates(alpha: float, power: float) -> None:
    """Raise InputError unless 0 < `alpha` < `power` < 1."""
    if check_fraction("power", power) <= check_fraction("alpha", alpha):
        raise InputError(f"`power` ({power:g}) must be greater than `alpha` ({alpha:g}).")


def parse_scale(scale: object) -> Scale:
    """Return a pair of finite, increasing numbers as a Scale."""
    match scale:
        case (Real() as low, Real() as high) if -math.inf < float(low) < float(high) < math.inf:
            return Scale(float(low), float(high))
    raise InputError(
        f"`scale` must be the lowest and the highest possible score, as in `scale=(1, 5)`, "
        f"not {scale!r}."
    )
