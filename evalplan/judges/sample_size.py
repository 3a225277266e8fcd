"""The number of reference labels that a claim about kappa needs."""

import math
from dataclasses import dataclass
from decimal import Decimal

from evalplan.errors import InputError, check_fraction
from evalplan.parameters import DEFAULT_PASS_RATE, DEFAULT_POWER, check_error_rates
from evalplan.results import Result
from evalplan.stats.confusion import TAIL_PROBABILITY
from evalplan.stats.kappa_sample_size import (
    MAX_LABEL_COUNT,
    compute_cantor_sample_size,
    compute_donner_sample_size,
    solve_label_count,
)


@dataclass(frozen=True, repr=False)
class LabelsNeeded(Result):
    """The result of `labels_needed`, with its arguments.

    Attributes:
        labels: The size of a simple random sample that meets every goal.
        failures: The expected number of failures in it.
        dollars: Its cost, if a price was given.
        by_formula: The sizes for `floor` by Donner and Eliasziw's formula and by Cantor's.

    Example:
        >>> ep.labels_needed(0.6, floor=0.4, pass_rate=0.3).by_formula["Donner"]
        191
    """

    labels: int
    failures: int
    dollars: Decimal | None
    kappa: float
    floor: float | None
    width: float | None
    pass_rate: float
    power: float
    by_formula: dict[str, int]


def labels_needed(
    kappa: float,
    *,
    floor: float | None = None,
    width: float | None = None,
    pass_rate: float = DEFAULT_PASS_RATE,
    power: float = DEFAULT_POWER,
    dollars_per_label: Decimal | float | None = None,
) -> LabelsNeeded:
    """Compute the number of random labels at which the interval of `agreement` meets a goal.

    Args:
        kappa: The expected true kappa.
        floor: The value that the interval's lower end must exceed.
        width: The maximum expected width of the interval.
        pass_rate: The pass rate of both the judge and the reference.
        power: The probability with which the interval must exceed `floor`.
        dollars_per_label: The price of one label.

    Returns:
        The sample size and its cost.

    References:
        Donner and Eliasziw (1992), "A goodness-of-fit approach to inference procedures for the
        kappa statistic". Cantor (1996), "Sample-size calculations for Cohen's kappa".

    Example:
        >>> 300 < ep.labels_needed(0.7, width=0.2).labels < 500
        True
    """
    check_fraction("kappa", kappa)
    check_fraction("pass_rate", pass_rate)
    check_error_rates(TAIL_PROBABILITY, power)
    _check_goals(kappa, floor, width)
    if dollars_per_label is not None and not 0 <= float(dollars_per_label) < math.inf:
        raise InputError(f"`dollars_per_label` must be 0 or more, not {dollars_per_label}.")

    label_count = solve_label_count(kappa, pass_rate, floor=floor, width=width, power=power)
    if label_count is None:
        raise InputError(f"That goal needs more than {MAX_LABEL_COUNT:,} labels.")
    return LabelsNeeded(
        labels=label_count,
        failures=round(label_count * (1 - pass_rate)),
        dollars=None
        if dollars_per_label is None
        else Decimal(str(dollars_per_label)) * label_count,
        kappa=kappa,
        floor=floor,
        width=width,
        pass_rate=pass_rate,
        power=power,
        by_formula={} if floor is None else _apply_formulas(floor, kappa, pass_rate, power),
    )


def _check_goals(kappa: float, floor: float | None, width: float | None) -> None:
    if floor is None and width is None:
        raise InputError("Give `floor`, which kappa must be shown to exceed, or `width`.")
    if floor is not None and check_fraction("floor", floor, closed=True) >= kappa:
        raise InputError(f"`floor` ({floor:g}) must be less than `kappa` ({kappa:g}).")
    if width is not None:
        check_fraction("width", width)


def _apply_formulas(floor: float, kappa: float, pass_rate: float, power: float) -> dict[str, int]:
    """Return the published sizes at the interval's level. Only Donner's test is two-sided."""
    alpha = TAIL_PROBABILITY
    donner = compute_donner_sample_size(floor, kappa, pass_rate, alpha=2 * alpha, power=power)
    cantor = compute_cantor_sample_size(floor, kappa, pass_rate, alpha=alpha, power=power)
    return {"Donner": math.ceil(donner), "Cantor": math.ceil(cantor)}
