"""The nightly tier: the drop that `evalplan history --check` detects, and how soon."""

from dataclasses import dataclass
from decimal import Decimal

from evalplan.regression.baseline import Baseline
from evalplan.regression.history.check import MONTHLY_FALSE_ALARM_RATE, solve_detectable_drop
from evalplan.regression.power import PowerModel

NIGHT_COUNTS = (1, 3, 7)
"""By morning, within a few days, and within a week."""


@dataclass(frozen=True)
class NightlyDetection:
    """A drop that the check detects within `nights` runs, or NaN if none, and their dollars."""

    nights: int
    detectable_regression: float
    dollars: Decimal | None


@dataclass(frozen=True)
class NightlyTier:
    """One trial of every case a night, followed by the check.

    Attributes:
        detections: For each of `NIGHT_COUNTS`.
        power: The minimum probability of detecting each of those drops in time.
        dollars_per_night: The cost of one run, or None.
        monthly_false_alarm_rate: The maximum probability of any false alarm in 30 checks.
    """

    detections: tuple[NightlyDetection, ...]
    power: float
    dollars_per_night: Decimal | None
    monthly_false_alarm_rate: float = MONTHLY_FALSE_ALARM_RATE


def plan_nightly_tier(
    model: PowerModel, main: Baseline | None, dollars_per_night: Decimal | None
) -> NightlyTier:
    """Return the drop that the check detects in each of `NIGHT_COUNTS` nights, and their cost."""
    detections = (
        NightlyDetection(
            nights,
            solve_detectable_drop(
                model.parameters, model.case_count, model.mean_score, main, nights
            ),
            None if dollars_per_night is None else nights * dollars_per_night,
        )
        for nights in NIGHT_COUNTS
    )
    return NightlyTier(tuple(detections), model.parameters.power, dollars_per_night)
