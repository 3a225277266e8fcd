"""One held-out run, replayed as many pushes through each of four methods."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from evalplan.regression.baseline import Baseline
from evalplan.regression.gate import Gate
from evalplan.regression.injection import SHAPES, InjectedPushes, inject_change
from evalplan.regression.power import McNemarPowerModel
from evalplan.stats.distributions import bin_scores
from evalplan.stats.intervals import compute_mcnemar_p_value
from evalplan.stats.power import rule_of_thumb
from evalplan.stats.score_test import StratifiedSample
from evalplan.stats.seeds import make_rng

RULE_OF_THUMB, WEIGHTED_SUBSET, SEQUENTIAL_GATE = (
    "rule of thumb",
    "weighted subset",
    "sequential gate",
)
MCNEMAR, T_TEST = "fixed McNemar", "paired t-test"
MAX_BATCH_CELLS = 500_000
"""Pushes × cases × levels that are held in memory at once."""


@dataclass(frozen=True, eq=False)
class HeldOutRun:
    """A run and what was known before it. Scores are on 0–1 or NaN, for the baseline's cases."""

    run_id: str
    baseline: Baseline
    previous_scores: np.ndarray
    scores: np.ndarray
    is_change_point: bool


class _ReplayMethods:
    """Each method at the size that it would have had on the day.

    A method returns, for each push: whether it blocked, its distinct cases, its trials, and its
    cost in trials of an average case.
    """

    def __init__(self, run: HeldOutRun, gate: Gate, rng: np.random.Generator) -> None:
        self.run, self.gate, self.rng, self.main = run, gate, rng, gate.model.design.baseline
        self.parameters, self.case_count = gate.parameters, len(self.main.ids)
        self.case_index = {case_id: index for index, case_id in enumerate(self.main.ids)}
        flip_rate = (
            self.parameters.flip_rate if self.main.flip_rate is None else self.main.flip_rate
        )
        paired = McNemarPowerModel(
            replace(self.parameters, flip_rate=flip_rate), self.case_count, self.main.mean_score
        )
        self.paired_size = paired.useful_trial_count

    def _draw_differences(self, pushes: InjectedPushes, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a random subset's drops from the previous run, and the subset."""
        push_count = len(pushes.break_probability)
        case = self.rng.random((push_count, self.case_count)).argsort(axis=1)[:, :size]
        scores = pushes.draw_scores(np.arange(push_count)[:, None], case, 0)
        return np.nan_to_num(self.run.previous_scores[case] - scores), case

    def _tabulate(
        self, is_blocked: np.ndarray, case: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        cost = (repeats * self.main.cost_ratios[case]).sum(axis=1)
        return np.array(np.broadcast_arrays(is_blocked, case.shape[1], repeats.sum(axis=1), cost))

    def run_rule_of_thumb(self, pushes: InjectedPushes) -> np.ndarray:
        mean = self.main.mean_score
        # The rule for one case, scaled from the standard deviation of verdicts to that of the
        # scores.
        variance = np.mean(self.main.totals.squares / self.main.totals.counts) - mean**2
        threshold = rule_of_thumb(0.5, 1) * 2 * math.sqrt(max(variance, 0))
        size = min(
            math.ceil((threshold / self.parameters.regression) ** 2) or self.case_count,
            self.case_count,
        )
        drops, case = self._draw_differences(pushes, size)
        return self._tabulate(
            drops.mean(axis=1) > threshold / math.sqrt(size), case, np.ones(case.shape)
        )

    def run_paired_test(self, pushes: InjectedPushes) -> np.ndarray:
        drops, case = self._draw_differences(pushes, self.paired_size)
        if self.main.scale is None:
            p_value = compute_mcnemar_p_value((drops > 0).sum(axis=1), (drops < 0).sum(axis=1))
        else:
            degrees = max(self.paired_size - 1, 1)
            p_value = special.stdtr(
                degrees, -drops.mean(axis=1) * degrees**0.5 / (drops.std(axis=1) + 1e-12)
            )
        return self._tabulate(p_value <= self.parameters.alpha, case, np.ones(case.shape))

    def run_weighted_subset(self, pushes: InjectedPushes) -> np.ndarray:
        model, push = self.gate.model, np.arange(len(pushes.break_probability))[:, None]
        size, level_count = model.useful_trial_count, self.main.level_counts.shape[1]
        case = model.design.draw_cases(size, self.rng, len(push))
        repeats = model.design.allocate_repeats(size)[case]
        counts = np.sum([
            bin_scores(pushes.draw_scores(push, case, repeat), level_count)
            * (repeat < repeats)[..., None]
            for repeat in range(repeats.max())
        ], axis=0)  # fmt: skip
        weights = model.design.compute_weights(size)[case]
        sample = StratifiedSample.from_cases(
            model.strata, model.label[case], weights, self.main.case_means[case], counts
        )
        return self._tabulate(sample.compute_p_value() <= self.parameters.alpha, case, repeats)

    def run_gate(self, pushes: InjectedPushes) -> np.ndarray:
        return np.transpose(
            [self._gate_push(pushes, push) for push in range(len(pushes.break_probability))]
        )

    def _gate_push(self, pushes: InjectedPushes, push: int) -> tuple[bool, int, int, float]:
        trials: Counter[int] = Counter()
        low, high = self.main.scale or (0, 1)

        def run_cases(ids: list[str]) -> list[float]:
            case, repeat = [self.case_index[case_id] for case_id in ids], []
            for each in case:
                repeat.append(trials[each])
                trials[each] += 1
            scores = pushes.draw_scores(push, np.array(case), np.array(repeat))
            return (low + (high - low) * scores).tolist()

        verdict = self.gate.run(run_cases, seed=int(self.rng.integers(2**62)))
        cost = self.main.cost_ratios[list(trials)] @ list(trials.values())
        return verdict.decision == "regression", verdict.cases_run, verdict.trial_count, cost


def replay_run(
    run: HeldOutRun, build_gate: Callable[[Baseline], Gate], push_count: int, seed: str
) -> pd.DataFrame:
    """Return one row for each kind of push and method: the alarm rate and the mean size."""
    rng, gate = make_rng(f"{seed} {run.run_id}"), build_gate(run.baseline)
    runner = _ReplayMethods(run, gate, rng)
    methods = {
        RULE_OF_THUMB: (runner.run_rule_of_thumb, math.nan),
        MCNEMAR if run.baseline.scale is None else T_TEST: (runner.run_paired_test, math.nan),
        WEIGHTED_SUBSET: (
            runner.run_weighted_subset,
            gate.model.estimate_power(gate.model.useful_trial_count),
        ),
        SEQUENTIAL_GATE: (runner.run_gate, gate.outlook.power),
    }
    batch_size = max(MAX_BATCH_CELLS // run.baseline.level_counts.size, 1)
    real_drop = float(np.nanmean(run.baseline.case_means - run.scores))
    shapes = (
        {f"real change at {run.run_id}": SHAPES["unchanged"]} if run.is_change_point else SHAPES
    )
    rows = []
    for name, shape in shapes.items():
        batches = (
            inject_change(
                run.scores, run.baseline, shape, gate.parameters, min(batch_size, left), rng
            )
            for left in range(push_count, 0, -batch_size)
        )
        results = [[method(pushes) for method, _ in methods.values()] for pushes in batches]
        drop = real_drop if run.is_change_point else shape.drop * gate.parameters.regression
        means = np.concatenate(results, axis=-1).mean(axis=-1)
        rows += [
            (name, drop, method, *mean, power, push_count)
            for (method, (_, power)), mean in zip(methods.items(), means, strict=True)
        ]
    columns = [
        "push",
        "drop",
        "method",
        "fired",
        "cases",
        "trial_count",
        "cost",
        "predicted_power",
        "pushes",
    ]
    return pd.DataFrame(rows, columns=columns)
