"""The two ways in which a gate draws and tests trials: in several waves, or in one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalplan.regression.baseline import Baseline
from evalplan.regression.power import StratifiedPowerModel
from evalplan.stats.score_test import StratifiedSample
from evalplan.stats.sequential.design import SequentialDesign, calibrate_design
from evalplan.stats.sequential.rule import draw_stopping_thresholds
from evalplan.stats.strata import Strata

EARLY_STOPPING_MARGIN = 0.7
"""Stop early only if the largest design's type II error is at most this × (1 − `power`)."""


class Draw(NamedTuple):
    """One push's trials in order: each one's case, and the count of its earlier trials."""

    case: np.ndarray
    repeat: np.ndarray
    stopping_threshold: float = 1.0


class GateDesign(ABC):
    """Look k tests the first `sizes[k]` trials of a draw. `level_counts` is trials × levels."""

    @property
    @abstractmethod
    def sizes(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def stop_probabilities(self) -> np.ndarray:
        """Waves × looks: how often a typical push ends there."""

    @abstractmethod
    def draw_trials(self, rng: np.random.Generator, keys: np.ndarray) -> Draw:
        """Draw a push's trials. Within a stratum, cases are taken in the order of their `keys`."""

    @abstractmethod
    def compute_case_trials(self, look: int) -> np.ndarray:
        """Return the expected number of trials of each case up to `look`."""

    @abstractmethod
    def build_sample(self, draw: Draw, level_counts: np.ndarray) -> StratifiedSample: ...

    @abstractmethod
    def test(self, draw: Draw, level_counts: np.ndarray, look: int) -> tuple[bool, bool]:
        """Return whether the trials raise an alarm, and whether they clear the push."""

    @abstractmethod
    def find_look(self, draw: Draw, level_counts: np.ndarray, look: int, wave: int) -> int:
        """Return the look for `wave`, counted from 0, of a push that is undecided at `look`."""

    @property
    def first_look(self) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class SingleWaveDesign(GateDesign):
    """`select` and then `compare`, with `trial_count` trials."""

    model: StratifiedPowerModel
    trial_count: int

    @property
    def sizes(self) -> np.ndarray:
        return np.array([self.trial_count])

    @property
    def stop_probabilities(self) -> np.ndarray:
        return np.ones((1, 1))

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.model.design.compute_weights(self.trial_count)

    @cached_property
    def _repeats(self) -> np.ndarray:
        return self.model.design.allocate_repeats(self.trial_count)

    def draw_trials(self, rng: np.random.Generator, keys: np.ndarray) -> Draw:
        cases = rng.permutation(self.model.design.select_lowest(self.trial_count, keys[None])[0])
        repeat, index = np.nonzero(np.arange(self._repeats.max())[:, None] < self._repeats[cases])
        return Draw(cases[index], repeat)

    def compute_case_trials(self, look: int) -> np.ndarray:
        return self._repeats / self._weights

    def build_sample(self, draw: Draw, level_counts: np.ndarray) -> StratifiedSample:
        model = self.model
        cases, index = np.unique(draw.case[: len(level_counts)], return_inverse=True)
        counts = np.zeros((len(cases), level_counts.shape[1]))
        np.add.at(counts, index, level_counts)
        means = model.design.baseline.case_means[cases]
        return StratifiedSample.from_cases(
            model.strata, model.label[cases], self._weights[cases], means, counts
        )

    def test(self, draw: Draw, level_counts: np.ndarray, look: int) -> tuple[bool, bool]:
        is_alarm, is_clear = self.build_sample(draw, level_counts).test(self.model.parameters)
        return bool(is_alarm), bool(is_clear)

    def find_look(self, draw: Draw, level_counts: np.ndarray, look: int, wave: int) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class MultiWaveDesign(GateDesign):
    """A sequential design, which takes each stratum's cases in a random order and then again."""

    label: np.ndarray
    strata: Strata
    sequential: SequentialDesign

    @property
    def sizes(self) -> np.ndarray:
        return self.sequential.rule.sizes

    @property
    def stop_probabilities(self) -> np.ndarray:
        return self.sequential.stop_probabilities

    @property
    def first_look(self) -> int:
        return int(self.sequential.schedule.min_looks[0])

    @cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each trial's stratum, its index among the cases sorted by stratum, and its repeat."""
        looks, size = self.sequential.schedule.looks, self.strata.size
        stratum = np.repeat(np.arange(len(size)), looks[-1])
        ordinal = np.concatenate([np.arange(count) for count in looks[-1]])
        look = (ordinal >= looks[:, stratum]).sum(axis=0)
        # Strata alternate within a look, so that a wave cut short by a budget is balanced too.
        order = np.lexsort(((ordinal + 0.5) / looks[look, stratum], look))
        stratum, ordinal = stratum[order], ordinal[order]
        return (
            stratum,
            (size.cumsum() - size)[stratum] + ordinal % size[stratum],
            ordinal // size[stratum],
        )

    def draw_trials(self, rng: np.random.Generator, keys: np.ndarray) -> Draw:
        label, (_, index, repeat) = self.label, self._slots
        threshold = float(draw_stopping_thresholds(rng, 1)[0])
        return Draw(np.argsort(label + keys)[index], repeat, threshold)

    def compute_case_trials(self, look: int) -> np.ndarray:
        return (self.sequential.schedule.looks[look] / self.strata.size)[self.label]

    def _sum_by_stratum(self, level_counts: np.ndarray) -> np.ndarray:
        stratum = self._slots[0][: len(level_counts)]
        return (stratum == np.arange(len(self.strata.size))[:, None]) @ level_counts

    def build_sample(self, draw: Draw, level_counts: np.ndarray) -> StratifiedSample:
        return StratifiedSample.from_counts(self.strata, self._sum_by_stratum(level_counts))

    def test(self, draw: Draw, level_counts: np.ndarray, look: int) -> tuple[bool, bool]:
        return self.sequential.test(
            self._sum_by_stratum(level_counts), look, draw.stopping_threshold
        )

    def find_look(self, draw: Draw, level_counts: np.ndarray, look: int, wave: int) -> int:
        return self.sequential.find_next_look(self._sum_by_stratum(level_counts), look, wave)


def choose_design(model: StratifiedPowerModel, concurrency: int, max_waves: int) -> GateDesign:
    """Return a sequential design where the suite leaves room to stop early, or else one wave."""
    parameters = model.parameters
    min_miss_rate = 1 - model.compute_power(model.max_trial_count, parameters.regression)
    if max_waves > 1 and min_miss_rate <= EARLY_STOPPING_MARGIN * (1 - parameters.power):
        sequential = calibrate_design(
            model.strata,
            parameters,
            max_trial_count=model.max_trial_count,
            concurrency=concurrency,
            max_waves=max_waves,
        )
        if sequential:
            return MultiWaveDesign(model.label, model.strata, sequential)
    return SingleWaveDesign(model, model.useful_trial_count)


def tabulate_endings(design: GateDesign, main: Baseline | None = None) -> pd.DataFrame:
    """Return `OperatingCharacteristics.endings`."""
    main = design.model.design.baseline if isinstance(design, SingleWaveDesign) else main
    wave, look = np.nonzero(design.stop_probabilities)
    case_trials = np.array([design.compute_case_trials(each) for each in range(len(design.sizes))])
    columns = {
        "probability": design.stop_probabilities[wave, look],
        "waves": wave + 1,
        "trial_count": design.sizes[look],
        "cases": case_trials.clip(max=1).sum(axis=1).round()[look],
        "cost": (case_trials @ main.cost_ratios if main else design.sizes)[look],
    }
    return pd.DataFrame(
        columns
        | (
            {}
            if main is None or main.seconds is None
            else {"seconds": (case_trials @ main.seconds)[look]}
        )
    )
