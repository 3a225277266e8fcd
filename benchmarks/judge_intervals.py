"""Simulated coverage and error rates of the judge statistics, under complex sampling designs.

python benchmarks/judge_intervals.py
"""

from functools import partial

import numpy as np
import pandas as pd

import evalplan as ep
from evalplan.stats.kappa import build_agreement_weights, compute_kappa
from evalplan.stats.kappa_sample_size import build_expected_proportions

SIMULATION_COUNT = 500
KAPPA, PASS_RATE = 0.7, 0.85
SENSITIVITY, SPECIFICITY = 0.96, 0.75
SPECIFICITY_AT_TOLERANCE = 0.60


def draw_labels(rng, proportions, n):
    """Return the reference's labels and a judge's."""
    return np.divmod(rng.choice(proportions.size, n, p=proportions.ravel()), len(proportions))


def draw_verdicts(rng, reference, sensitivity=SENSITIVITY, specificity=SPECIFICITY):
    pass_probabilities = np.where(reference, sensitivity, 1 - specificity)
    return (rng.random(len(reference)) < pass_probabilities).astype(int)


def simulate_clusters(rng, cluster_count, cluster_size, copy_rate):
    """Each item is a copy of its cluster's first with probability `copy_rate`."""
    items = np.arange(cluster_count * cluster_size)
    reference, verdicts = draw_labels(rng, build_expected_proportions(KAPPA, PASS_RATE), len(items))
    clusters = items // cluster_size
    sources = np.where(rng.random(len(items)) < copy_rate, clusters * cluster_size, items)
    return ep.agreement(verdicts[sources], reference[sources], clusters=clusters), KAPPA


def simulate_oversampled_failures(rng):
    reference, verdicts = draw_labels(rng, build_expected_proportions(KAPPA, PASS_RATE), 600)
    probabilities = np.where(verdicts, 0.12, 0.6)
    is_drawn = rng.random(600) < probabilities
    return ep.agreement(verdicts[is_drawn], reference[is_drawn], 1 / probabilities[is_drawn]), KAPPA


def simulate_slice(rng, n, kappa):
    proportions = build_expected_proportions(kappa, PASS_RATE)
    reference, verdicts = map(pd.Series, draw_labels(rng, proportions, 1500))
    known = pd.DataFrame({"cheap": verdicts, "other": draw_verdicts(rng, reference, 0.98, 0.9)})
    subset = ep.choose_slice(known, n, int(rng.integers(2**31)))
    return ep.agreement(verdicts, reference[list(subset.ids)], subset=subset), kappa


def simulate_five_levels(rng, n, scheme):
    scores = np.arange(5)
    proportions = np.exp(-2.0 * np.abs(scores[:, None] - scores)) * np.c_[[1, 2, 3, 8, 12]]
    proportions /= proportions.sum()
    reference, verdicts = draw_labels(rng, proportions, n)
    result = ep.agreement(verdicts, reference, scheme=scheme, levels=list(range(5)))
    return result, compute_kappa(proportions, build_agreement_weights(scores, scheme))


def simulate_slice_drift(rng, new_specificity):
    reference = pd.Series(rng.random(3000) < PASS_RATE)
    old = pd.Series(draw_verdicts(rng, reference))
    new = pd.Series(draw_verdicts(rng, reference, specificity=new_specificity))
    subset = ep.choose_slice(old.to_frame("old"), 600, int(rng.integers(2**31)))
    return ep.drift(reference[list(subset.ids)], old, new, subset=subset).decision


def simulate_cluster_drift(rng, new_specificity):
    reference = rng.random(400) < PASS_RATE
    old = draw_verdicts(rng, reference)
    new = draw_verdicts(rng, reference, specificity=new_specificity)
    copies = (column.repeat(4) for column in (reference, old, new))
    return ep.drift(*copies, clusters=np.arange(1600) // 4).decision


def print_coverage(rng):
    designs = {
        "5 clusters of 20, correlated": partial(simulate_clusters, rng, 5, 20, 0.7),
        "10 clusters of 20, independent": partial(simulate_clusters, rng, 10, 20, 0),
        "10 clusters of 20, correlated": partial(simulate_clusters, rng, 10, 20, 0.7),
        "60 clusters of 5, correlated": partial(simulate_clusters, rng, 60, 5, 0.7),
        "failures oversampled five times": partial(simulate_oversampled_failures, rng),
        "a chosen slice of 40, kappa 0.88": partial(simulate_slice, rng, 40, 0.88),
        "a chosen slice of 120, kappa 0.7": partial(simulate_slice, rng, 120, 0.7),
        "five levels, 40 items, unweighted": partial(simulate_five_levels, rng, 40, "unweighted"),
        "five levels, 40 items, quadratic": partial(simulate_five_levels, rng, 40, "quadratic"),
        "five levels, 400 items, quadratic": partial(simulate_five_levels, rng, 400, "quadratic"),
    }
    for name, simulate in designs.items():
        results, kappas = zip(*(simulate() for _ in range(SIMULATION_COUNT)), strict=True)
        low, high = np.transpose([result.interval for result in results])
        coverage = np.mean((low <= kappas) & (kappas <= high))
        print(f"{name}: coverage {coverage:.1%}, width {np.mean(high - low):.2f}")


def print_floor_power(rng):
    for kappa, floor, pass_rate in ((0.71, 0.5, 0.85), (0.88, 0.6, 0.95), (0.8, 0.6, 0.5)):
        n = ep.labels_needed(kappa, floor=floor, pass_rate=pass_rate).labels
        proportions = build_expected_proportions(kappa, pass_rate)
        samples = (draw_labels(rng, proportions, n) for _ in range(4 * SIMULATION_COUNT))
        power = np.mean([ep.agreement(*sample).interval.low > floor for sample in samples])
        print(f"{n} labels show kappa {kappa} above {floor}: {power:.1%} (planned 80%)")


def print_drift_error_rates(rng):
    for name, simulate in (("slice", simulate_slice_drift), ("clusters", simulate_cluster_drift)):
        for specificity, error in ((SPECIFICITY, "drifted"), (SPECIFICITY_AT_TOLERANCE, "holds")):
            rate = np.mean([simulate(rng, specificity) == error for _ in range(SIMULATION_COUNT)])
            print(f"drift on {name}: false {error} {rate:.1%}")


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    print_coverage(generator)
    print_floor_power(generator)
    print_drift_error_rates(generator)
