"""Simulated pushes: changes of a known size, injected into the scores of a real run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline
from evalplan.stats.allocation import allocate_in_order
from evalplan.stats.distributions import bin_scores, compute_mean, compute_variance, get_levels

FLAKY_VARIANCE_FRACTION = 0.2
"""A case counts as flaky above this fraction of the largest variance among the cases."""


class ChangeShape(NamedTuple):
    """A change, with its drop and its churn as multiples of the target regression."""

    drop: float
    churn: float = 0.0
    location: Literal["anywhere", "everywhere", "category", "stable", "flaky"] = "anywhere"


SHAPES = {
    "unchanged": ChangeShape(0),
    "churn": ChangeShape(0, 0.5),
    "spread thinly": ChangeShape(1, location="everywhere"),
    "in one category": ChangeShape(1, location="category"),
    "in steady cases": ChangeShape(1, location="stable"),
    "in flaky cases": ChangeShape(1, location="flaky"),
    "masked by fixes": ChangeShape(1, 0.25),
    "thin and masked": ChangeShape(1, 0.25, "everywhere"),
}


@dataclass(frozen=True, eq=False)
class InjectedPushes:
    """Pushes × cases of the probabilities that a trial is broken or fixed, over a real run.

    A case's first trial starts from its real score. The run has no more, so repeats start from
    draws from the case's posterior distribution, which is drawn anew for each push.
    """

    scores: np.ndarray
    posterior_counts: np.ndarray
    break_probability: np.ndarray
    fix_probability: np.ndarray
    rng: np.random.Generator

    @cached_property
    def _cumulative_pmf(self) -> np.ndarray:
        shape = (len(self.break_probability), *self.posterior_counts.shape)
        cumulative = self.rng.standard_gamma(self.posterior_counts, shape).cumsum(axis=-1)
        return cumulative / cumulative[..., -1:]

    def draw_scores(
        self, push: np.ndarray | int, case: np.ndarray, repeat: np.ndarray | int
    ) -> np.ndarray:
        """Return the score on 0–1, or NaN, of each trial. The arguments broadcast."""
        broken, fixed = self.break_probability[push, case], self.fix_probability[push, case]
        scores, uniform = self.scores[case], self.rng.random((3, *broken.shape))
        if np.any(repeat):
            level = (self._cumulative_pmf[push, case] < uniform[0, ..., None]).sum(axis=-1)
            simulated = get_levels(self.posterior_counts.shape[1])[level] + 0 * scores
            scores = np.where(repeat, simulated, scores)
        return scores * (uniform[1] >= broken) + (1 - scores) * (uniform[2] < fixed)


def inject_change(
    scores: np.ndarray,
    main: Baseline,
    shape: ChangeShape,
    parameters: Parameters,
    push_count: int,
    rng: np.random.Generator,
) -> InjectedPushes:
    """Return pushes that differ from a run with these `scores` by a change of this `shape`."""
    pmf, size = main.estimate_case_pmf(parameters.flip_rate), (push_count, len(scores))
    mean, variance = compute_mean(pmf), compute_variance(pmf)
    gain = min(shape.churn * parameters.regression, 1 - mean.mean())
    loss = shape.drop * parameters.regression + gain
    rank, is_flaky = rng.random(size), variance > FLAKY_VARIANCE_FRACTION * variance.max()
    if shape.location == "category":
        category = pd.factorize(main.category)[0]
        rank += rng.random((push_count, category.max() + 1)).argsort(axis=1)[:, category]
    elif shape.location in ("stable", "flaky"):
        rank += is_flaky if shape.location == "stable" else ~is_flaky
    if shape.location == "everywhere":
        broken = np.full(size, loss / mean.mean())
        fixed = np.full(size, gain / max(1 - mean.mean(), 1e-9))
    else:
        broken = allocate_in_order(loss * len(mean), mean, rank)
        fixed = allocate_in_order(gain * len(mean), 1 - mean, rng.random(size))
    counts = main.level_counts + main.estimate_prior_counts(parameters.flip_rate)
    return InjectedPushes(scores, counts + bin_scores(scores, pmf.shape[1]), broken, fixed, rng)
