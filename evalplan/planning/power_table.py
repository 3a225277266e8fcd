"""`evalplan power`: what two runs of some sizes can tell apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from evalplan.config import Config, Goal
from evalplan.planning.suite import SuiteEstimates, estimate_suite
from evalplan.regression.baseline import Baseline
from evalplan.results import Result
from evalplan.stats import power as paired
from evalplan.stats.intervals import check_sizes, exact_interval, standard_error, wilson_interval

DEFAULT_SUITE_SIZE = 400


@dataclass(frozen=True, repr=False, eq=False)
class PowerTable(Result):
    required_cases: int
    """For the paired test on a random subset: exact McNemar, or for scores a z-test."""
    suite: SuiteEstimates
    goal: Goal
    repeats: int
    sizes: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        return self.sizes.copy()


def build_power_table(
    config: Config, main: Baseline | None = None, sizes: Sequence[int] = (), *, repeats: int = 1
) -> PowerTable:
    """Return the textbook estimates at `sizes`, or at the required size, half and the suite's."""
    goal = config.goal
    if main and main.scale:
        return _build_score_table(config, main, sizes, repeats)
    suite = estimate_suite(config, main, config.suite.cases or DEFAULT_SUITE_SIZE)
    rate, flip_rate = suite.pass_rate, paired.add_churn(suite.flip_rate, goal.churn)
    required = paired.required_cases(
        goal.regression, flip_rate, goal.alpha, goal.power, pass_rate=rate
    )
    n = np.unique(check_sizes(list(sizes) or [max(required // 2, 1), required, suite.cases]))
    columns = {
        "cases": n,
        "standard_error": standard_error(rate, n, repeats=repeats, flip_rate=suite.flip_rate),
        "wilson_interval": [wilson_interval(round(rate * size), size) for size in n.tolist()],
        "exact_interval": [exact_interval(round(rate * size), size) for size in n.tolist()],
        "rule_of_thumb": paired.rule_of_thumb(rate, n),
        "unpaired_regression": paired.compute_unpaired_regression(rate, n, power=goal.power),
        "detectable_regression": paired.detectable_regression(n, flip_rate, goal.alpha, goal.power),
        "power": paired.paired_power(n, goal.regression, flip_rate, goal.alpha),
    }
    if repeats > 1:
        # The normal approximation is optimistic for small counts, so only its ratio is used.
        once, repeated = (
            paired.compute_repeated_regression(
                n,
                between=2 * goal.churn + goal.regression,
                within=suite.flip_rate / 2,
                repeats=trial_count,
                alpha=goal.alpha,
                power=goal.power,
            )
            for trial_count in (1, repeats)
        )
        columns["repeated_regression"] = columns["detectable_regression"] * repeated / once
    return PowerTable(required, suite, goal, repeats, pd.DataFrame(columns))


def _build_score_table(
    config: Config, main: Baseline, sizes: Sequence[int], repeats: int
) -> PowerTable:
    """Return the same for a paired z-test of mean scores, where a changed case falls to 0."""
    goal, suite = config.goal, estimate_suite(config, main, len(main.ids))
    paired.check_detectable(goal.regression, suite.pass_rate)
    mean_square = float(np.mean(main.totals.squares / main.totals.counts))
    deviation = np.sqrt(max(mean_square - suite.pass_rate**2, 0))

    def compute_detectable(n: np.ndarray, trial_count: int = 1) -> np.ndarray:
        between = (2 * goal.churn + goal.regression) * mean_square / suite.pass_rate
        return paired.compute_repeated_regression(
            n,
            between=between,
            within=suite.flip_rate / 2,
            repeats=trial_count,
            alpha=goal.alpha,
            power=goal.power,
        )

    required = int(np.ceil((compute_detectable(np.array(1)) / goal.regression) ** 2))
    n = np.unique(check_sizes(list(sizes) or [max(required // 2, 1), required, suite.cases]))
    z = special.ndtri(goal.power) - special.ndtri(goal.alpha)
    # A pass rate of one half has a standard deviation of one half.
    columns = {
        "cases": n,
        "standard_error": 2 * deviation * standard_error(0.5, n),
        "rule_of_thumb": 2 * deviation * paired.rule_of_thumb(0.5, n),
        "unpaired_regression": 2
        * deviation
        * paired.compute_unpaired_regression(0.5, n, power=goal.power),
        "detectable_regression": compute_detectable(n),
        "power": special.ndtr(
            z * goal.regression / compute_detectable(n) + special.ndtri(goal.alpha)
        ),
    }
    if repeats > 1:
        columns["repeated_regression"] = compute_detectable(n, repeats)
    return PowerTable(required, suite, goal, repeats, pd.DataFrame(columns))
