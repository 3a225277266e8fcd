"""The baseline of a configuration, with the costs and the limits of its trials."""

from collections.abc import Iterable
from typing import Any

from evalplan.config import Config
from evalplan.costs.calls import CallGraph
from evalplan.costs.forecast import build_call_graph
from evalplan.costs.measured import Measured
from evalplan.regression.baseline import Baseline, baseline
from evalplan.runs import Runs
lazy from evalplan import harnesses
lazy from evalplan.costs.measure import measure_case_costs, measure_usage
lazy from evalplan.readers.usage import read_usage


def fit_baseline(
    config: Config, history: Runs | Baseline, live_ids: Iterable[str] = ()
) -> Baseline:
    """Return the baseline under the configured screening policy."""
    suite = config.suite
    return baseline(
        history, baseline_from=suite.baseline_from, screening=suite.screening, live_ids=live_ids
    )


def measure_costs[Main: (Baseline, Baseline | None)](
    config: Config, main: Main, usage: Any = None
) -> tuple[Main, CallGraph]:
    """Return the baseline with the per-case costs that the usage records, and the call graph.

    `usage` defaults to the configured files. Costs in the runs table take precedence over it.
    """
    if isinstance(usage, Measured):
        return main, build_call_graph(config, usage)
    if usage is None and not config.spend.usage:
        return main, build_call_graph(config)
    usage = read_usage(list(config.spend.usage) if usage is None else usage)
    runs = main.runs if main else None
    sized = config.replace(suite=config.suite.replace(cases=main and len(main.ids)))
    graph = build_call_graph(config, measure_usage(usage, sized, runs))
    return main and main.add_costs(measure_case_costs(usage, sized, runs)), graph


def limit_repeats(config: Config, history: Runs) -> Config:
    """Return `config` without repeats if the history's harness would only copy its results."""
    name = (
        history.get_latest("harness", by="run_id").iloc[-1] if "harness" in history.table else None
    )
    if any(
        each.name == name and not each.can_repeat(history) for each in harnesses.HARNESSES if name
    ):
        return config.replace(harness=config.harness.replace(max_repeats=1))
    return config
