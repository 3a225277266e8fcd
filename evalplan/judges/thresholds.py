"""The pass threshold at which a judge that gives scores makes the cheapest gate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from sklearn.model_selection import StratifiedGroupKFold

from evalplan.judges.encoding import FAIL, PASS
from evalplan.judges.fitness import MIN_YOUDEN_INDEX
from evalplan.judges.joint_counts import OUTCOME_COUNT, JointConfusionCounts
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.power import PowerSetting
from evalplan.stats.confusion import MISSING, SamplingDesign

FOLD_COUNT = 5  # The usual balance between the size of a training set and the run time.
MAX_CANDIDATES = 20  # Finer quantiles of a continuous score differ only by noise.
MIN_CLUSTERS_PER_LABEL = 10  # Two in each fold. With fewer, the choice is noise.
MIN_SAVING = 0.05  # A smaller one is not worth grading the baseline again.
Z_975 = 1.96  # For the lower bound of the Youden index, which the tier rule uses.


@dataclass(frozen=True)
class ThresholdAdvice:
    """The threshold that minimizes the trials, and so the dollars, of a gate with one judge.

    Attributes:
        current: The lowest score that passes in this calibration.
        best: The best threshold on all labelled items.
        relative_cost: The trials of a gate at a tuned threshold over those at `current`, with each
            item graded at a threshold that was tuned without it. It is NaN if neither can gate.
        folds: The number of cross-validation folds.
        recommended: `best` if the cross-validated saving is at least 5%, or else `current`.
    """

    current: float
    best: float
    relative_cost: float
    folds: int
    recommended: float


def recommend_threshold(
    reference: np.ndarray,
    scores: np.ndarray,
    design: SamplingDesign,
    setting: PowerSetting,
    *,
    current: float,
    yardstick: np.ndarray | None = None,
) -> ThresholdAdvice | None:
    """Tune the threshold of `scores` against encoded verdicts. None if there are too few labels.

    The items of one cluster stay in one fold. `yardstick` is the expensive judge's verdicts.
    """
    role: Literal["reference", "expensive judge"] = "expensive judge"
    if yardstick is None:
        role, yardstick = "reference", reference
    is_used = (np.minimum(reference, yardstick) != MISSING) & ~np.isnan(scores)
    is_used &= design.weights > 0
    clusters = np.arange(len(scores)) if design.clusters is None else design.clusters
    weights = design.compute_weights(is_used)[is_used]
    reference, scores, yardstick, clusters = (
        each[is_used] for each in (reference, scores, yardstick, clusters)
    )
    label_counts = (len(set(clusters[reference == label])) for label in (FAIL, PASS))
    if min(label_counts) < MIN_CLUSTERS_PER_LABEL or np.ptp(scores) == 0:
        return None

    def evaluate(passes: np.ndarray, rows: np.ndarray) -> tuple[bool, float]:
        """Return whether these verdicts can gate, and the inverse of the gate's relative size."""
        cells = (reference * OUTCOME_COUNT + 2 * yardstick + passes)[rows]
        totals, squares = (
            np.bincount(cells, weights[rows] ** power, 2 * OUTCOME_COUNT).reshape(2, -1)
            for power in (1, 2)
        )
        sizes = totals.sum(axis=1) ** 2 / squares.sum(axis=1)
        rates = totals / totals.sum(axis=1, keepdims=True)
        pass_rates = rates[:, PASS::2].sum(axis=1).clip(0, 1)
        margin = Z_975 * np.sqrt((pass_rates * (1 - pass_rates) / sizes).sum())
        can_gate = pass_rates[PASS] - pass_rates[FAIL] - margin >= MIN_YOUDEN_INDEX["gate"]
        bad, good = (rates * sizes[:, None]).tolist()
        noise = JudgeNoise(JointConfusionCounts(yardstick=role, bad=bad, good=good))
        drop, flip_rate = np.mean(
            noise.transform(setting.regression, setting.flip_rate, setting.pass_rate), axis=1
        )
        return bool(can_gate), float(drop**2 / (drop + flip_rate - drop**2))

    def tune(rows: np.ndarray) -> float:
        candidates = _list_candidates(scores[rows]) or [current]
        return max(candidates, key=lambda threshold: evaluate(scores >= threshold, rows))

    held_out_passes = np.zeros(len(scores), bool)
    folds = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0)
    for training, held_out in folds.split(scores, reference, clusters):
        held_out_passes[held_out] = scores[held_out] >= tune(training)
    all_rows = np.arange(len(scores))
    (could_gate, before), (can_gate, after) = (
        evaluate(passes, all_rows) for passes in (scores >= current, held_out_passes)
    )
    best, relative_cost = tune(all_rows), before / after if after else np.nan
    is_better = can_gate > could_gate or (
        can_gate == could_gate and relative_cost <= 1 - MIN_SAVING
    )
    is_different = ((scores >= best) != (scores >= current)).any()
    recommended = best if is_better and is_different else current
    return ThresholdAdvice(current, best, relative_cost, FOLD_COUNT, recommended)


def _list_candidates(scores: np.ndarray) -> list[float]:
    """Return observed scores at which some items pass and some fail."""
    values = np.unique(scores)
    if len(values) > MAX_CANDIDATES + 1:
        fractions = np.linspace(0, 1, MAX_CANDIDATES + 1)
        values = np.unique(np.quantile(scores, fractions, method="nearest"))
    return values[1:].tolist()
