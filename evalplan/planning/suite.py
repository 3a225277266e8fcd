"""The estimates that a plan starts from: measured where there are runs, and otherwise assumed."""

from dataclasses import dataclass

import numpy as np

from evalplan.config import Config
from evalplan.parameters import Scale
from evalplan.regression.baseline import Baseline
from evalplan.stats.intervals import clustered_standard_error


@dataclass(frozen=True)
class SuiteEstimates:
    """`runs` includes the excluded ones. With a `scale`, `pass_rate` is the mean score on 0–1."""

    cases: int
    runs: int
    pass_rate: float
    flip_rate: float
    flip_rate_measured: bool
    clustered_standard_error: float | None = None
    scale: Scale | None = None


def estimate_suite(config: Config, main: Baseline | None, assumed_cases: int) -> SuiteEstimates:
    assumed = config.suite
    if main is None:
        scale = assumed.scale if assumed.threshold is None else None
        rates = assumed.pass_rate, assumed.flip_rate
        return SuiteEstimates(assumed_cases, 0, *rates, flip_rate_measured=False, scale=scale)
    return SuiteEstimates(
        cases=len(main.ids),
        runs=len(main.runs.run_ids) + len(main.excluded_runs),
        pass_rate=main.mean_score,
        flip_rate=assumed.flip_rate if main.flip_rate is None else main.flip_rate,
        flip_rate_measured=main.flip_rate is not None,
        clustered_standard_error=_compute_clustered_error(main),
        scale=main.scale,
    )


def _compute_clustered_error(main: Baseline) -> float | None:
    names = main.runs.get_latest("cluster")[main.ids].to_numpy()
    clusters = np.where(names == "", "case " + main.id_array, "cluster " + names)
    has_clusters = 1 < len(set(clusters)) < len(clusters)
    return clustered_standard_error(main.case_means, clusters) if has_clusters else None
