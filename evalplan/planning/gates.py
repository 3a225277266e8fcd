"""The gate of a configuration, with its prices and its harness's limits."""

from typing import Any

import pandas as pd

from evalplan.config import Config
from evalplan.costs.calls import NIGHTLY, CallGraph
from evalplan.costs.forecast import build_call_graph
from evalplan.costs.suite import fit_baseline, limit_repeats, measure_costs
from evalplan.planning.grading import apply_calibration
from evalplan.regression.gate import Gate
from evalplan.regression.rules import SuiteRules, select_must_pass
from evalplan.runs import Runs


def get_gate_options(config: Config, graph: CallGraph) -> dict[str, Any]:
    """Return the keywords of `Gate` that `config` and its call graph determine."""
    harness, concurrency = config.harness, config.judge.concurrency
    is_cheap = config.gate.judge is not None and config.gate.judge == config.judge.cheap_model
    has_price = not is_cheap or graph.find_rate(config.judge.cheap_model)
    wait = graph.estimate_wait(concurrency, NIGHTLY)
    return vars(config.get_parameters()) | {
        "concurrency": concurrency,
        "max_waves": harness.max_waves,
        "max_repeats": harness.max_repeats,
        "startup_seconds": harness.startup_seconds,
        "seconds_per_trial": harness.seconds_per_trial or (wait and wait.seconds / concurrency),
        "wait_seconds": config.goal.wait_seconds,
        "dollars_per_case": graph.price_trial(cheap=is_cheap) if has_price else None,
    }


def get_rule_options(
    config: Config, history: Runs | None, cases: pd.DataFrame | None = None
) -> dict[str, Any]:
    """Return the must-pass cases and the limits, as keywords of `Gate` and of `compare`."""
    rules = config.gate
    return {
        "must_pass": select_must_pass(rules.must_pass, history, cases),
        "category_limits": rules.category_limits,
        "criterion_limits": rules.criterion_limits,
    }


def reserve_rule_alpha(config: Config, rules: SuiteRules) -> Config:
    """Return `config` with the part of `alpha` that `rules` leave for the whole suite's test."""
    alpha = rules.compute_suite_alpha(config.goal.alpha)
    return config.replace(goal=config.goal.replace(alpha=alpha))


def build_gate(config: Config, history: Runs | None, cases: pd.DataFrame | None = None) -> Gate:
    """Return the gate that `evalplan plan` describes and `evalplan gate` runs.

    If the cheap judge grades the push, the drops are converted to that judge's scale by its
    calibration record. It does if `gate.judge` or the `judge` column of the runs names it.

    Args:
        config: The goal, the rules, the prices, the harness's limits and the judges.
        history: Runs of main, graded by the judge that will grade the push, or None.
        cases: The candidate's suite, with a `case_id` column. It is required without a `history`.

    Returns:
        The gate. Its `baseline.judge_scale` names the scale of its drops.

    Raises:
        InputError: The cheap judge grades the push, and its record is missing or stale, or does
            not show it fit for a gate.

    Example:
        >>> config = ep.load_config(ep.example_path())
        >>> config = config.replace(gate=config.gate.replace(judge="small"))
        >>> gate = ep.build_gate(config, ep.read_runs(ep.example_path("runs.csv")))
        >>> round(gate.parameters.regression, 2)
        0.06
    """
    main = None if history is None else fit_baseline(config, history)
    config, main = apply_calibration(config, main)
    rules = get_rule_options(config, history, cases)
    if main is None:
        options = get_gate_options(config, build_call_graph(config))
        case_ids = [] if cases is None else cases["case_id"]
        return Gate.from_cases(case_ids, config.suite.scale, **rules, **options)
    main, graph = measure_costs(config, main)
    return Gate(main, **rules, **get_gate_options(limit_repeats(config, main.runs), graph))
