"""`select`, `compare` and `backtest` for a configuration, as the commands run them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from evalplan.config import Config
from evalplan.costs.suite import fit_baseline, limit_repeats, measure_costs
from evalplan.planning.gates import get_gate_options, get_rule_options, reserve_rule_alpha
from evalplan.planning.grading import apply_calibration
from evalplan.readers.runs import read_suite
from evalplan.regression.baseline import Baseline
from evalplan.regression.comparison import Comparison, compare
from evalplan.regression.power import build_power_model
from evalplan.regression.rules import SuiteRules
from evalplan.regression.subsets import Subset, select
from evalplan.runs import Runs
lazy from evalplan.regression.backtest import Backtest, backtest
lazy from evalplan.regression.candidates import Ranking, compare_candidates


def select_subset(
    config: Config, cases: int | None, trial_count: int | None, seed: str
) -> tuple[Subset, Baseline, float]:
    """Return a subset, its baseline and its power.

    The size defaults to `levers.push_cases`, or else to the smallest gate.
    """
    main, _ = measure_costs(config, fit_baseline(config, read_suite(config)))
    config, main = apply_calibration(config, main)
    rules = SuiteRules.parse(**get_rule_options(config, main.runs))
    model = build_power_model(reserve_rule_alpha(limit_repeats(config, main.runs), rules), main)
    if trial_count is None:
        configured = min(config.levers.push_cases or 0, model.case_count)
        trial_count = (configured or model.useful_trial_count) if cases is None else cases
    cases = min(trial_count, model.case_count) if cases is None else cases
    subset = select(main, cases, seed, trial_count=trial_count, must_pass=rules.must_pass)
    return subset, main, model.estimate_power(trial_count)


def find_subset(path: Path, main: Baseline, candidate: Runs) -> Subset | None:
    """Return the manifest at `path` if the candidate ran only its cases, not the whole suite."""
    if not path.is_file() or main.ids.isin(candidate.case_ids).all():
        return None
    subset = Subset.load(path)
    return subset if candidate.case_ids.isin(subset.ids).all() else None


def compare_push(
    config: Config,
    history: Runs | Baseline,
    candidate: Runs | Mapping[str, Runs],
    subset: Subset | None = None,
) -> Comparison | Ranking:
    """Run `compare` with the settings of a configuration, as `evalplan compare` does.

    If the cheap judge grades the push, the target drop is converted to that judge's scale by its
    calibration record. It does if `gate.judge` or the `judge` column of the runs names it.

    Args:
        config: The goal, the baseline's screening policy, the rules and the judges.
        history: Runs of main, graded by the same judge as the candidate, or their baseline.
        candidate: The push's results or, by name, those of several candidates.
        subset: The result of `select`, if the candidate ran a subset.

    Returns:
        The comparison, or for several candidates their ranking. Its `baseline.judge_scale` names
        the scale of its drops.

    Raises:
        InputError: The cheap judge grades the push, and its record is missing or stale, or does
            not show it fit for a gate.

    Example:
        >>> config = ep.load_config(ep.example_path())
        >>> config = config.replace(gate=config.gate.replace(judge="small"))
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> push = ep.read_runs(runs, {"run_id": "night-11-30"})
        >>> round(ep.compare_push(config, runs, push).regression, 2)
        0.06
    """
    is_single = not isinstance(candidate, Mapping)
    candidates = list(candidate.values()) if isinstance(candidate, Mapping) else [candidate]
    main = fit_baseline(config, history, {case for each in candidates for case in each.case_ids})
    config, main = apply_calibration(config, main, *candidates)
    cases = None
    if config.gate.must_pass:  # The candidate's columns count too, for a new must-pass case.
        tables = [each.table.drop_duplicates("case_id") for each in candidates]
        cases = pd.concat(tables).astype({"case_id": str})
    goal, rules = config.goal, get_rule_options(config, main.runs, cases)
    test: Any = compare if is_single else compare_candidates
    return test(
        main, candidate, subset, goal.regression, alpha=goal.alpha, power=goal.power, **rules
    )


def run_backtest(config: Config, **options: Any) -> Backtest:
    """Return the backtest of the gate that `config` describes. `options` go to `backtest`."""
    history = read_suite(config)
    main, graph = measure_costs(config, fit_baseline(config, history))
    config, main = apply_calibration(config, main)
    result = backtest(
        history,
        baseline_from=config.suite.baseline_from,
        screening=config.suite.screening,
        case_costs=main.to_frame().filter(["dollars", "seconds"]),
        **get_gate_options(limit_repeats(config, history), graph),
        **options,
    )
    return replace(result, baseline=replace(result.baseline, judge_scale=main.judge_scale))
