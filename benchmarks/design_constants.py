"""What each tuning constant of the sequential design is worth: the design without it.

python benchmarks/design_constants.py DATA

Each design is tried on simulated pushes that its calibration has not seen: typical ones for the
cost, and random changes at the exact hypotheses for the error rates, with the baseline's error
drawn anew for each push. `unlucky` is the type II error of a thin drop when the baseline is one
standard error too low.
"""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from real_suites import list_suites
from worst_pushes import find_worst_error_rate, simulate_drop

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.stats import strata as strata_module
from evalplan.stats.sequential import calibration, design, looks, rule, scenarios, waves
from evalplan.stats.sequential.design import calibrate_design
from evalplan.stats.strata import COLLAPSE_SEVERITY, Strata

REMOVALS = {
    "MIN_SPLIT_GAIN": (strata_module, 1e-9),
    "MIN_STRATUM_FRACTION": (strata_module, 0),
    "MAX_STRATA": (strata_module, 2),
    "VARIANCE_FLOOR": (strata_module, 1e-9),
    "TYPICAL_SEVERITY": (scenarios, 0),
    "RANDOM_SHAPE_COUNT": (scenarios, 1),
    "ATYPICAL_PRIOR": (scenarios, 1e-6),
    "MAX_BASELINE_MARGIN": (scenarios, 0),
    "ATYPICAL_STRICTNESS": (calibration, 1e-3),
    "MIN_EFFECTIVE_SAMPLE_SIZE": (calibration, np.inf),
    "CONTINUATION_EXPONENT": (rule, 0),
    "THRESHOLD_JITTER": (rule, 0),
    "MULTIPLICITY_EXPONENT": (rule, 0),
    "FULL_GUARD_FACTORS": (rule, (1, 1)),
    "ALLOCATION_ITERATIONS": (looks, 0),
    "LOOK_SPACING_EXPONENT": (looks, 1),
    "GAINS": (waves, (0.0,)),
    "CURVATURES": (waves, (1.0,)),
    "WAVE_OVERHEAD": (waves, 0),
    "LATE_EMPHASIS": (design, design.EARLY_EMPHASIS),
    "MAX_LAST_LOOK_FACTOR": (design, 1),
}


def evaluate_design(strata: Strata, parameters: Parameters) -> dict[str, float]:
    sequential = calibrate_design(
        strata, parameters, max_trial_count=30 * strata.size.sum(), concurrency=1, max_waves=8
    )
    if sequential is None:
        return {}
    regression = parameters.regression
    simulate = partial(simulate_drop, sequential, strata)
    thin, masked = (
        strata.apply_change(regression, churn, severity=COLLAPSE_SEVERITY) for churn in (0, 0.02)
    )
    typical = [(strata.pmf, 0), (strata.apply_change(0, regression / 2), 0), (masked, regression)]
    _, cost, wave_count = scenarios.SCENARIO_PRIOR @ [simulate(*each) for each in typical]
    return {
        "cost": cost,
        "waves": wave_count,
        "type I": find_worst_error_rate(sequential, strata, 0),
        "type II": find_worst_error_rate(sequential, strata, regression),
        "unlucky": 1 - simulate(thin, regression, baseline_errors=[1])[0],
    }


def main(data_directory: Path) -> None:
    suites, rng = list(list_suites(data_directory))[1::3], np.random.default_rng(0)
    baselines = [
        ep.baseline(suite.simulate_history(count, rng))
        for suite, count in zip(suites, (20, 5, 5, 20), strict=True)
    ]
    reference = None
    for name, removal in ({"nothing": None} | REMOVALS).items():
        with mock.patch.object(removal[0], name, removal[1]) if removal else nullcontext():
            table = pd.DataFrame(
                evaluate_design(main.stratify(0.04)[1], Parameters(suite.regression))
                for suite, main in zip(suites, baselines, strict=True)
            )
        reference = table["cost"] if reference is None else reference
        row = table.assign(cost=table["cost"] / reference).mean(skipna=False)
        print(
            f"without {name:26}",
            "  ".join(f"{key} {value:.3f}" for key, value in row.items()),
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
