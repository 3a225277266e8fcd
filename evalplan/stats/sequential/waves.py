"""Which look each wave runs up to: the further a push is from a decision, the larger the wave."""

import itertools
from dataclasses import dataclass

import numpy as np

from evalplan.stats.sequential.rule import StoppingRule

MAX_MEAN_WAVES = 2.75
"""Leaves a margin below the three waves that a typical push may take on average."""
WAVE_OVERHEAD = 0.01
"""The cost of starting a wave, as a fraction of the first look. It breaks ties toward fewer."""
GAINS = (0.0, 0.3, 0.45, 0.7, 1.0, 1.5, 2.5)
CURVATURES = (1.0, 1.5, 2.2)
"""The grid that `select_schedule` searches."""


@dataclass(frozen=True, eq=False)
class WaveSchedule:
    """A policy for the size of the next wave.

    Attributes:
        looks: Looks × strata: the cumulative numbers of trials.
        min_looks: For each wave, the index of the least look that it reaches. The last wave reaches
            the last look.
        gain: The further trials for each unit of log loss ratio, over the geometric mean of the
            first look's size and the current one.
        rule: Gives that loss ratio. It stays fixed while the design's own rule is calibrated.
    """

    looks: np.ndarray
    min_looks: np.ndarray
    gain: float
    rule: StoppingRule

    def find_next_look(self, wave: int, look: np.ndarray, loss_ratio: np.ndarray) -> np.ndarray:
        """Return the look for `wave`, counted from 0, of pushes that are undecided at `look`."""
        sizes = self.looks.sum(axis=1)
        size = sizes[look]
        added = self.gain * np.log(np.maximum(loss_ratio, 1)) * np.sqrt(size * sizes[0])
        next_look = np.maximum(np.searchsorted(sizes, size + added), look + 1)
        return next_look.clip(self.min_looks[wave], len(sizes) - 1)


def select_schedule(
    looks: np.ndarray,
    rule: StoppingRule,
    loss_ratios: np.ndarray,
    path_weights: np.ndarray,
    trial_costs: np.ndarray,
    max_waves: int,
    max_mean_waves: float,
) -> WaveSchedule:
    """Return the cheapest schedule within the limits on waves, by replaying simulated pushes.

    Args:
        looks: Looks × strata: the cumulative numbers of trials.
        rule: The stopping rule of the simulation.
        loss_ratios: Looks × pushes, with 0 at the last look.
        path_weights: How typical each push is, adding up to 1.
        trial_costs: Of each stratum.
        max_waves: The most waves of any push.
        max_mean_waves: The most on average.
    """
    sizes, costs = looks.sum(axis=1), looks @ trial_costs

    def replay(schedule: WaveSchedule) -> tuple[float, float]:
        path = np.flatnonzero(path_weights > 0.02 / len(path_weights))
        weights = path_weights / path_weights[path].sum()
        look, cost, mean_waves = np.full(len(path), schedule.min_looks[0]), 0.0, 0.0
        for wave in itertools.count(1):
            ratio, mean_waves = loss_ratios[look, path], mean_waves + weights[path].sum()
            continues = ratio > 1
            cost += weights[path] * ~continues @ costs[look]
            if not continues.any():
                break
            path = path[continues]
            look = schedule.find_next_look(wave, look[continues], ratio[continues])
        return max(mean_waves, max_mean_waves), cost + WAVE_OVERHEAD * costs[0] * mean_waves

    stopped = np.logical_or.accumulate(loss_ratios <= 1) @ path_weights
    first_looks = np.unique(np.searchsorted(stopped, np.linspace(0.1, 0.9, 9)))
    schedules = []
    for first, gain, curvature in itertools.product(first_looks, GAINS, CURVATURES):
        growth = (sizes[-1] / sizes[first]) ** (np.linspace(1, 0, max_waves)[::-1] ** curvature)
        min_looks = np.searchsorted(sizes, sizes[first] * growth - 1e-6)
        schedules.append(WaveSchedule(looks, min_looks, gain, rule))
    return min(schedules, key=replay)
