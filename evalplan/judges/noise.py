"""A judge's errors as a transformation of a suite's drop and flip rate.

Between two runs, a case stays good, stays bad, breaks or is fixed. A judge records only some of
the breaks, which shrinks the drop, and records changes where there are none, which adds flips.
The suite is described on the yardstick's scale, so the yardstick's errors are removed first.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evalplan.judges.joint_counts import JointConfusionCounts

POSTERIOR_DRAW_COUNT = 2000  # The Monte Carlo error of a power is then below half a point.
MIN_YARDSTICK_YOUDEN_INDEX = 0.05  # Below it, a drop on the yardstick's scale is meaningless.
MIN_FLIP_RESPONSE = 0.01  # Keeps the inversion finite for a rater at chance.
TRANSITION_PRIOR_COUNT = 2  # Pseudo-pairs, which shrink measured pairs toward independence.

# The change that a rater records when a case moves from the row's joint outcome to the column's:
# 1 for a break and -1 for a fix.
YARDSTICK_CHANGES = np.subtract.outer([0, 0, 1, 1], [0, 0, 1, 1])
JUDGE_CHANGES = np.subtract.outer([0, 1, 0, 1], [0, 1, 0, 1])
TWO_STAGE_CHANGES = YARDSTICK_CHANGES * np.abs(JUDGE_CHANGES)
# One bad pseudo-answer and one good one, each spread over the joint outcomes that can occur.
OUTCOME_PRIORS = {
    "reference": [[0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5]],
    "expensive judge": [[0.25] * 4] * 2,
    "itself": [[0.5, 0, 0, 0.5]] * 2,
}


class _RaterResponse(NamedTuple):
    """Posterior draws of the probability that a rater records a change, by true transition."""

    youden_index: np.ndarray  # Recorded breaks minus recorded fixes, for a case that broke.
    broke: np.ndarray
    stayed_good: np.ndarray
    stayed_bad: np.ndarray

    def with_repeated_errors(self) -> _RaterResponse:
        zeros = np.zeros_like(self.broke)
        return self._replace(stayed_good=zeros, stayed_bad=zeros)

    def compute_noise_flip_rate(self, drop: np.ndarray | float, pass_rate: float) -> np.ndarray:
        """Return the recorded changes beyond the net drop, if the true flip rate is 0."""
        unchanged = (pass_rate - drop) * self.stayed_good + (1 - pass_rate) * self.stayed_bad
        return unchanged + drop * (self.broke - self.youden_index)

    def compute_flip_response(self) -> np.ndarray:
        """Return the derivative of the recorded flip rate with respect to the true one."""
        return np.maximum(self.broke - (self.stayed_good + self.stayed_bad) / 2, MIN_FLIP_RESPONSE)


@dataclass(frozen=True)
class JudgeNoise:
    """The posterior of a judge's errors, relative to those of its yardstick.

    Attributes:
        counts: The joint outcomes of the two raters on the labelled items.
        is_two_stage: Whether a change counts only if the yardstick confirms it.
        errors_repeat: Whether to assume that errors on an unchanged case repeat in every run.
            Otherwise the labels decide or, if they cannot, the noisier extreme is assumed.
    """

    counts: JointConfusionCounts
    is_two_stage: bool = False
    errors_repeat: bool = False

    @property
    def is_repetition_measured(self) -> bool:
        """Whether the labels show how often errors repeat on a case."""
        return self.counts.stayed_good is not None

    def estimate_yardstick_flip_rate(self, pass_rate: float) -> float:
        """Return the flip rate from the yardstick's errors alone, or 0 if it is not measured."""
        if not self.is_repetition_measured:
            return 0.0
        yardstick, _ = self._responses
        return float(yardstick.compute_noise_flip_rate(0, pass_rate).mean())

    def transform(
        self, drop: float, flip_rate: float, pass_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the judge's drop and flip rate, given the yardstick's.

        For the yardstick itself there is a single draw, which equals the arguments.
        """
        if self.counts.yardstick == "itself":
            return np.array([drop]), np.array([flip_rate])
        yardstick, judge = self._responses
        youden_index = np.maximum(yardstick.youden_index, MIN_YARDSTICK_YOUDEN_INDEX)
        is_informative = yardstick.youden_index > MIN_YARDSTICK_YOUDEN_INDEX
        true_drops = is_informative * np.minimum(drop / youden_index, pass_rate)

        def convert_flip_rate(
            source: _RaterResponse, target: _RaterResponse
        ) -> tuple[np.ndarray, np.ndarray]:
            excess = flip_rate - source.compute_noise_flip_rate(true_drops, pass_rate)
            true_rates = excess / source.compute_flip_response()
            noise_rates = target.compute_noise_flip_rate(true_drops, pass_rate)
            return true_rates, noise_rates + true_rates * target.compute_flip_response()

        _, flip_rates = convert_flip_rate(
            yardstick.with_repeated_errors(), judge.with_repeated_errors()
        )
        if not self.errors_repeat:
            true_rates, fresh_rates = convert_flip_rate(yardstick, judge)
            # A negative true flip rate means that the labels contradict the suite's flip rate.
            is_trusted = self.is_repetition_measured & (true_rates >= 0)
            flip_rates = np.where(is_trusted, fresh_rates, np.maximum(fresh_rates, flip_rates))
        drops = np.clip(true_drops * judge.youden_index, 0, 1)
        return drops, np.clip(flip_rates, 0, 1 - drops)

    @cached_property
    def _responses(self) -> tuple[_RaterResponse, _RaterResponse]:
        """The responses of the yardstick and of the judge, on the same posterior draws."""
        counts, rng = self.counts, np.random.default_rng(0)

        def draw_dirichlet(concentration: np.ndarray) -> np.ndarray:
            draws = rng.standard_gamma(concentration, (POSTERIOR_DRAW_COUNT, concentration.size))
            return draws / draws.sum(axis=1, keepdims=True)

        def draw_transitions(
            observed: list[list[float]] | None, first: np.ndarray, second: np.ndarray
        ) -> np.ndarray:
            independent = (first[:, :, None] * second[:, None, :]).reshape(POSTERIOR_DRAW_COUNT, -1)
            if observed is None:
                return independent
            prior = TRANSITION_PRIOR_COUNT * independent.mean(axis=0)
            return draw_dirichlet(np.ravel(observed) + prior)

        bad_prior, good_prior = np.array(OUTCOME_PRIORS[counts.yardstick])
        bad, good = draw_dirichlet(counts.bad + bad_prior), draw_dirichlet(counts.good + good_prior)
        broke = draw_transitions(counts.broke, good, bad)
        stayed_good = draw_transitions(counts.stayed_good, good, good)
        stayed_bad = draw_transitions(counts.stayed_bad, bad, bad)

        def compute_response(changes: np.ndarray) -> _RaterResponse:
            is_change = np.abs(changes.ravel())
            rates = (transitions @ is_change for transitions in (broke, stayed_good, stayed_bad))
            return _RaterResponse(broke @ changes.ravel(), *rates)

        judge_changes = TWO_STAGE_CHANGES if self.is_two_stage else JUDGE_CHANGES
        return compute_response(YARDSTICK_CHANGES), compute_response(judge_changes)
