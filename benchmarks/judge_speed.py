"""Kappa with its interval on 400 items, against scikit-learn under SciPy's bootstrap.

python benchmarks/judge_speed.py
"""

import time
import timeit
from functools import partial

import numpy as np
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import evalplan as ep

ITEM_COUNT = 400


def compute_evalplan_interval(verdicts, reference):
    return ep.agreement(verdicts, reference).interval


def compute_bootstrap_interval(verdicts, reference):
    options = {"paired": True, "vectorized": False, "n_resamples": 2000, "method": "percentile"}
    return stats.bootstrap((verdicts, reference), cohen_kappa_score, **options).confidence_interval


def measure_cpu_seconds(name, function, repeat_count):
    timings = timeit.repeat(function, timer=time.process_time, repeat=repeat_count, number=1)
    print(f"{name}: {1000 * np.median(timings):.1f} ms, {np.round(function(), 3)}")
    return np.median(timings)


def main():
    rng = np.random.default_rng(0)
    reference = (rng.random(ITEM_COUNT) < 0.85).astype(int)
    labels = np.where(rng.random(ITEM_COUNT) < 0.07, 1 - reference, reference), reference
    seconds = measure_cpu_seconds("evalplan", partial(compute_evalplan_interval, *labels), 201)
    bootstrap_seconds = measure_cpu_seconds(
        "scikit-learn and SciPy", partial(compute_bootstrap_interval, *labels), 3
    )
    print(f"{bootstrap_seconds / seconds:.0f}x faster")


if __name__ == "__main__":
    main()
