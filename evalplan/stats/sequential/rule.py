"""The stopping rule: after each wave, compare the expected loss of stopping with that of going on.

Each loss is a weighted mixture of the scenarios' likelihoods: a type I error on the null
scenarios, a type II error on the alternative ones, and further trials on the typical ones. This is
the 2-SPRT (Lorden 1976, Annals of Statistics 4), with mixtures in place of simple hypotheses.

A large sample can be unlike every scenario, and the mixtures then compare shapes and not means. So
a z-test of the mean alone must agree with each decision, and it decides at the last look.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from evalplan.parameters import Parameters
from evalplan.stats.distributions import compute_variance, get_levels
from evalplan.stats.sequential.scenarios import Scenarios, compute_hypothesis_drops
from evalplan.stats.strata import Strata

CONTINUATION_EXPONENT = 0.3
"""The longer a push has been undecided, the more trials it is likely to need still."""
THRESHOLD_JITTER = 0.1
"""Randomizing the log threshold makes the error rates continuous in the loss weights."""
MULTIPLICITY_EXPONENT = 0.6
"""The z-test's levels are the error bounds over the number of waves to this power, much as in
Pocock's boundaries (1977)."""
VETOED_LOSS_RATIO = 2.0
"""The loss ratio that sizes the next wave when only the z-test prevents a decision."""
FULL_GUARD_FACTORS = (4.0, 10.0)
"""For an alarm and for "clear": the sample size, over the first look's, from which the z-test's
critical value applies in full. In smaller samples the normal approximation is poor, and the
scenarios are close enough to any outcome."""
_MIN_LOG_LIKELIHOOD = -30
"""Relative to the best scenario. Keeps float32 out of its slow subnormal range."""


class LookEvidence(NamedTuple):
    """For each push: its look, the scenarios' relative likelihoods, and two z statistics.

    Each is divided by its nominal critical value.
    """

    look: np.ndarray
    likelihoods: np.ndarray
    alarm_z: np.ndarray
    clear_z: np.ndarray


def draw_stopping_thresholds(rng: np.random.Generator, push_count: int) -> np.ndarray:
    """Return, for each push, the loss ratio at or below which it stops."""
    return np.exp(rng.uniform(-THRESHOLD_JITTER, THRESHOLD_JITTER, push_count)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class StoppingRule:
    """A mixture 2-SPRT, guarded by a z-test.

    Attributes:
        scenarios: The components of the mixtures.
        sizes: The number of trials at each look.
        max_waves: The most looks at which one push is tested.
        loss_weights: The loss of an error under each scenario, which is a Lagrange multiplier.
        is_detectable: The alternative scenarios that the last look detects with the full power.
        z_factors: Multiply the z-test's critical values, for an alarm and for "clear", where the
            normal approximation would exceed an error bound.
    """

    strata: Strata
    parameters: Parameters
    scenarios: Scenarios
    sizes: np.ndarray
    max_waves: int
    loss_weights: np.ndarray
    is_detectable: np.ndarray
    z_factors: tuple[float, float] = (1, 1)

    @cached_property
    def _log_pmf(self) -> np.ndarray:
        pmf = self.scenarios.pmf
        return np.log(pmf.reshape(len(pmf), -1)).T.astype(np.float32)

    @cached_property
    def _prior_variance(self) -> np.ndarray:
        return compute_variance(self.scenarios.pmf).max(axis=0)

    @cached_property
    def _critical_z(self) -> np.ndarray:
        """For an alarm and for "clear", at each look."""
        bounds = np.array([[self.parameters.alpha], [1 - self.parameters.power]])
        full_sizes = np.minimum(self.sizes[0] * np.array(FULL_GUARD_FACTORS), self.sizes[-1])
        fraction = np.minimum(self.sizes / full_sizes[:, None], 1)
        levels = np.minimum(bounds / self.max_waves**MULTIPLICITY_EXPONENT, 0.49)
        return -special.ndtri(levels) * fraction

    @cached_property
    def _mixtures(self) -> np.ndarray:
        scenarios = self.scenarios
        continuing = scenarios.prior * scenarios.effort
        # Blocking an unchanged push must never be cheaper than running another wave.
        alarm = np.where(scenarios.is_unchanged, continuing, self.loss_weights * scenarios.is_null)
        clear = self.loss_weights * scenarios.is_alternative
        return np.stack([alarm, clear, continuing], axis=1).astype(np.float32)

    def compute_evidence(self, level_counts: np.ndarray, look: np.ndarray) -> LookEvidence:
        """Return the evidence of pushes × strata × levels of counts."""
        log = level_counts.reshape(len(look), -1).astype(np.float32, copy=False) @ self._log_pmf
        log -= log.max(axis=1, keepdims=True)
        likelihoods = np.exp(np.maximum(log, _MIN_LOG_LIKELIHOOD, out=log), out=log)
        return LookEvidence(look, likelihoods, *self._compute_z(level_counts, look))

    def _compute_z(self, level_counts: np.ndarray, look: np.ndarray) -> np.ndarray:
        """Return the stratified Wald statistics against the null and against the alternative."""
        strata, level_count = self.strata, level_counts.shape[-1]
        powers = (get_levels(level_count)[:, None] ** np.arange(3)).astype(np.float32)
        moments = level_counts.reshape(-1, level_count) @ powers
        counts, sums, squares = moments.T.reshape(3, len(look), -1)
        means = np.where(counts > 0, sums / counts.clip(1e-9), strata.baseline_mean)
        # One trial's worth of prior variance keeps a stratum with few trials from looking certain.
        variance = (squares - sums * means + self._prior_variance) / counts.clip(1) ** 2
        error = np.sqrt(variance.clip(1e-12) @ strata.weights**2)
        drop = strata.mean_score - means @ strata.weights
        null, alternative = compute_hypothesis_drops(strata, self.parameters, means)
        return np.stack([drop - null, alternative - drop]) / (self._critical_z[:, look] * error)

    def compare_losses(self, evidence: LookEvidence) -> tuple[np.ndarray, np.ndarray]:
        """Return whether an alarm is the better way to stop, and the ratio of that loss to not."""
        alarm, clear, continuing = (evidence.likelihoods @ self._mixtures).T
        growth = (self.sizes / self.sizes[0]).astype(np.float32) ** CONTINUATION_EXPONENT
        is_last = evidence.look == len(self.sizes) - 1
        allows_alarm = evidence.alarm_z >= self.z_factors[0]
        allows_clear = evidence.clear_z >= self.z_factors[1]
        is_alarm = np.where(is_last & (allows_alarm != allows_clear), allows_alarm, alarm < clear)
        ratio = np.minimum(alarm, clear) / (continuing * growth[evidence.look]) * ~is_last
        is_allowed = np.where(is_alarm, allows_alarm, allows_clear)
        return is_alarm, np.where(is_allowed, ratio, np.maximum(ratio, VETOED_LOSS_RATIO))
