"""The error rates of the gate on the worst pushes that a random search finds.

python benchmarks/worst_pushes.py DATA

The pushes are simulated on real suites, and the calibration has not seen them. Each fixes up to 15
points, and concentrates its fixes and its breaks in random strata. The baseline's error is drawn
anew for each push. The worst shapes are simulated again, so that selecting them adds little bias.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from real_suites import list_suites
from scipy import stats

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.stats.distributions import compute_mean, fit_constrained_mle
from evalplan.stats.sequential import rule
from evalplan.stats.sequential.design import SequentialDesign, calibrate_design
from evalplan.stats.strata import COLLAPSE_SEVERITY, Strata

SHAPE_COUNT, SEARCH_PUSH_COUNT, PUSH_COUNT = 24, 1000, 4000
BASELINE_ERRORS = stats.norm.ppf((np.arange(25) + 0.5) / 25)


def simulate_pushes(sequential: SequentialDesign, pmf: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Return the alarm rate, the mean cost and the mean waves of pushes × strata × levels."""
    rng, schedule = np.random.default_rng(1), sequential.schedule
    thresholds, results = rule.draw_stopping_thresholds(rng, len(pmf)), np.zeros((3, len(pmf)))
    active, look = np.arange(len(pmf)), np.full(len(pmf), schedule.min_looks[0])
    counts = rng.multinomial(schedule.looks[look], pmf)
    for wave in range(1, len(schedule.min_looks) + 1):
        evidence = sequential.rule.compute_evidence(counts, look)
        is_alarm, ratio = sequential.rule.compare_losses(evidence)
        stops = ratio <= thresholds[active]
        results[:, active] = (
            is_alarm & stops,
            schedule.looks[look] @ cost,
            np.full(len(active), wave),
        )
        continues = ~stops & (look < len(schedule.looks) - 1)
        if not continues.any():
            break
        ratio = schedule.rule.compare_losses(evidence)[1][continues]
        active, previous = active[continues], look[continues]
        look = schedule.find_next_look(wave, previous, ratio)
        counts = counts[continues] + rng.multinomial(
            schedule.looks[look] - schedule.looks[previous], pmf[active]
        )
    return results.mean(axis=1)


def simulate_drop(
    sequential: SequentialDesign,
    strata: Strata,
    pmf: np.ndarray,
    drop: float,
    push_count: int = PUSH_COUNT,
    baseline_errors: ArrayLike = BASELINE_ERRORS,
) -> np.ndarray:
    """Simulate the shape with this `drop` that the first wave can least tell from `pmf`."""
    deviation = np.sqrt(strata.compute_irreducible_variance(compute_mean(strata.pmf)))
    means = strata.mean_score - drop + deviation * np.asarray(baseline_errors)
    allocation = sequential.schedule.looks[sequential.schedule.min_looks[0]] + 0.1
    pmf = fit_constrained_mle(pmf, allocation, strata.weights, means)
    return simulate_pushes(sequential, np.resize(pmf, (push_count, *strata.pmf.shape)), strata.cost)


def find_worst_error_rate(sequential: SequentialDesign, strata: Strata, drop: float) -> float:
    """Return the highest rate of alarms if `drop` is 0, and otherwise of pushes with no alarm."""

    def estimate_error_rate(pmf: np.ndarray, push_count: int) -> float:
        alarm_rate = simulate_drop(sequential, strata, pmf, drop, push_count)[0]
        return 1 - alarm_rate if drop else alarm_rate

    rng, opposite = np.random.default_rng(2), sequential.rule.parameters.regression - drop
    fixes, breaks = rng.gamma(0.4, size=(2, SHAPE_COUNT, len(strata.size))) + 1e-6
    concentrated = strata.apply_change(
        drop,
        np.resize([0, 0.02, 0.04, 0.08, 0.15, 0.03], SHAPE_COUNT),
        fix_exposure=fixes,
        break_exposure=breaks,
        severity=np.resize([*[COLLAPSE_SEVERITY] * 3, 0, -1], SHAPE_COUNT),
    )
    disguised = strata.apply_change(opposite, np.array([0, 0.02, 0.04]), severity=0.5)
    shapes = sorted(
        [*concentrated, *disguised], key=lambda pmf: estimate_error_rate(pmf, SEARCH_PUSH_COUNT)
    )
    return max(estimate_error_rate(pmf, PUSH_COUNT) for pmf in shapes[-3:])


def main(data_directory: Path) -> None:
    rng = np.random.default_rng(1)
    for index, suite in enumerate(list_suites(data_directory)):
        run_count = (20, 5)[index % 2]
        strata = ep.baseline(suite.simulate_history(run_count, rng)).stratify(0.04)[1]
        sequential = calibrate_design(
            strata,
            Parameters(suite.regression),
            max_trial_count=30 * strata.size.sum(),
            concurrency=1,
            max_waves=8,
        )
        label = f"{suite.name[:50]:50} {run_count:2} runs"
        if sequential is None:
            print(label, "no sequential design", flush=True)
            continue
        type_1, type_2 = (
            find_worst_error_rate(sequential, strata, drop) for drop in (0, suite.regression)
        )
        print(
            f"{label}  type I {type_1:.1%}  type II {type_2:.1%}  "
            f"stated worst-case power {sequential.worst_case_power:.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
