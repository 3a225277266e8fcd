"""The cost forecast: today's bill, and the ladder of levers that bring it down."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal

import pandas as pd

from evalplan.config import Config
from evalplan.costs.calls import NIGHTLY, PUSH, ActiveLevers, CallGraph, compute_retries_per_call
from evalplan.costs.measured import Measured
from evalplan.costs.prices import Number, price_tokens, to_decimal
from evalplan.costs.prompt_cache import list_prompt_orders
from evalplan.errors import InputError, check_count
from evalplan.results import Result


@dataclass(frozen=True)
class Rung:
    """The bill with this lever and all those before it. Calls do not count retries."""

    lever: str
    judge_calls_per_week: float
    dollars_per_week: Decimal
    dollars_per_push: Decimal


@dataclass(frozen=True)
class CallPart:
    """One part of an uncached judge call."""

    name: str
    tokens: float
    dollars: Decimal


@dataclass(frozen=True)
class RetryScenario:
    """One full run with no levers, at some rate of failure."""

    kind: Literal["normal", "storm", "capped storm"]
    retries_per_call: float
    dollars_per_run: Decimal
    seconds: float | None


@dataclass(frozen=True, repr=False)
class Forecast(Result):
    """What the suite costs with no levers, and after each of them.

    Attributes:
        cases, push_cases: The size of the suite, and the trials of a push from the subset rung on.
        judge_calls_per_run: For the whole suite with no levers, as are the next five.
        dollars_per_call, dollars_per_run, dollars_per_pull_request: The bill.
        dollars_per_week, dollars_per_year: The same, by the schedule.
        production_dollars_per_week: As configured, for comparison.
        ladder: The bill as each lever is added.
        call_parts: The parts of one judge call.
        retries: A full run at three rates of failure.
        better_prompt_order: The order of the prompt that caches best, if it is not the given one.
        reordering_saves_per_week: What that saves, with the whole suite on every push.
        batching_saves_per_week: What sending the nightly judge calls as a batch would save.
        config: The configuration, with measured values in place of assumed ones.

    Example:
        >>> ep.forecast(ep.load_config(ep.example_path())).ladder[0].judge_calls_per_week
        350000.0
    """

    cases: int
    push_cases: int
    judge_calls_per_run: float
    dollars_per_call: Decimal
    dollars_per_run: Decimal
    dollars_per_pull_request: Decimal
    dollars_per_week: Decimal
    dollars_per_year: Decimal
    production_dollars_per_week: Decimal | None
    ladder: tuple[Rung, ...]
    call_parts: tuple[CallPart, ...]
    retries: tuple[RetryScenario, ...]
    better_prompt_order: tuple[str, ...] | None
    reordering_saves_per_week: Decimal
    batching_saves_per_week: Decimal
    config: Config

    def get_rung(self, lever: str) -> Rung:
        return next(rung for rung in self.ladder if rung.lever == lever)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.ladder)


def build_call_graph(config: Config, measured: Measured | None = None) -> CallGraph:
    """Return the call graph, with measured values in place of assumed ones."""
    graph = CallGraph(measured.apply_to(config), measured) if measured else CallGraph(config)
    judge, system = graph.config.judge, graph.config.system
    if graph.is_priced and judge.model and not judge.prompt:
        raise InputError("judge.prompt is needed for a cost: list its parts, or give usage.")
    if graph.is_priced and judge.prompt and not judge.model:
        raise InputError("judge.model is needed for a cost: name one of the [rates] tables.")
    if graph.is_priced and system.model and not system.input_tokens + system.output_tokens:
        raise InputError("system.input_tokens and output_tokens are needed for a cost.")
    return graph


def compute_dollars_per_case(config: Config, *, cheap: bool = False) -> Decimal | None:
    """Return the cost of one freshly judged trial, at the configured rates, or None."""
    return build_call_graph(config).price_trial(cheap=cheap)


def count_pushes_per_week(config: Config) -> Decimal:
    """Return the pushes of a week, by the schedule."""
    schedule = config.schedule
    return to_decimal(schedule.pushes_per_pull_request) * to_decimal(
        schedule.pull_requests_per_week
    )


def compute_nightly_dollars(graph: CallGraph, cases: Number, **changes: bool) -> Decimal:
    """Return the cost of a week of nightly runs. They skip the verdict cache, to measure flips."""
    active = replace(NIGHTLY, **{"batch": graph.config.levers.batch_nightly} | changes)
    return to_decimal(graph.config.schedule.nightly_runs_per_week) * graph.compute_dollars(
        cases, active
    )


def forecast(
    config: Config,
    *,
    cases: int | None = None,
    push_cases: int | None = None,
    measured: Measured | None = None,
) -> Forecast:
    """Forecast a suite's bill from its calls, tokens and rates.

    Args:
        config: The judge, the system, the rates and the schedule.
        cases: The size of the suite; `suite.cases` by default.
        push_cases: The trials of a push; `levers.push_cases` by default, or else the whole suite.
        measured: Estimates from recorded usage, which replace the configured ones.

    Returns:
        The bill with no levers, and after each lever.

    Example:
        >>> ep.forecast(ep.load_config(ep.example_path())).judge_calls_per_run
        2000.0
    """
    return forecast_graph(build_call_graph(config, measured), cases, push_cases)


def forecast_graph(graph: CallGraph, cases: int | None, push_cases: int | None) -> Forecast:
    """Return `forecast` for a call graph, which may be calibrated to recorded prices."""
    config = graph.config
    if not graph.is_priced:
        raise InputError("a forecast needs prices: set judge.model, and a [rates] table for it.")
    if (cases := cases or config.suite.cases) is None:
        raise InputError("a forecast needs the size of the suite: set suite.cases.")
    push_cases = push_cases or min(config.levers.push_cases or cases, check_count("cases", cases))
    run, pushes = graph.compute_dollars(cases, ActiveLevers()), count_pushes_per_week(config)
    parts = _list_call_parts(graph)
    order, reordering = _find_best_order(graph, cases)
    return Forecast(
        cases=cases,
        push_cases=push_cases,
        judge_calls_per_run=float(graph.count_judge_calls(cases, ActiveLevers()).call_count),
        dollars_per_call=sum((part.dollars for part in parts), Decimal(0)),
        dollars_per_run=run,
        dollars_per_pull_request=run * to_decimal(config.schedule.pushes_per_pull_request),
        dollars_per_week=run * pushes,
        dollars_per_year=run * pushes * 52,
        production_dollars_per_week=config.spend.production_dollars_per_week,
        ladder=_build_ladder(graph, cases, push_cases),
        call_parts=parts,
        retries=_list_retry_scenarios(graph, cases),
        better_prompt_order=order,
        reordering_saves_per_week=reordering * pushes,
        batching_saves_per_week=compute_nightly_dollars(graph, cases)
        - compute_nightly_dollars(graph, cases, batch=True),
        config=config,
    )


def _build_ladder(graph: CallGraph, cases: int, push_cases: int) -> tuple[Rung, ...]:
    config = graph.config
    steps = [
        ("none", ActiveLevers()),
        ("prompt_cache", ActiveLevers(prompt_cache=True)),
        ("deterministic_checks", NIGHTLY),
        ("verdict_cache", PUSH),
        ("subset", PUSH),
        ("cheap_judge", replace(PUSH, cheap_judge=True)),
    ]
    pushes, rungs = count_pushes_per_week(config), []
    for lever, active in steps if config.judge.cheap_model else steps[:-1]:
        is_subset = lever in ("subset", "cheap_judge")
        size = push_cases if is_subset else cases
        push = graph.compute_dollars(size, active)
        calls, week = graph.count_judge_calls(size, active).call_count * pushes, push * pushes
        if is_subset:
            nights = to_decimal(config.schedule.nightly_runs_per_week)
            calls += graph.count_judge_calls(cases, NIGHTLY).call_count * nights
            week += compute_nightly_dollars(graph, cases)
        rungs.append(Rung(lever, float(calls), week, push))
    return tuple(rungs)


def _list_call_parts(graph: CallGraph) -> tuple[CallPart, ...]:
    judge = graph.config.judge
    if not judge.model:
        return ()
    rate, output = graph.get_rate(judge.model), judge.output_tokens
    parts = [
        CallPart(
            part.name, part.tokens, price_tokens(rate, input_tokens=part.tokens, output_tokens=0)
        )
        for part in judge.prompt
    ]
    return (
        *parts,
        CallPart("output", output, price_tokens(rate, input_tokens=0, output_tokens=output)),
    )


def _find_best_order(graph: CallGraph, cases: int) -> tuple[tuple[str, ...] | None, Decimal]:
    """Return the prompt order that is cheaper than the given one, and its saving on a full run."""
    judge = graph.config.judge
    # Cache hits in the usage show that the prompt is in order already.
    if not judge.model or graph.observed_levers.prompt_cache:
        return None, Decimal(0)
    prompts, rate = list_prompt_orders(judge.prompt), graph.get_rate(judge.model)
    costs = [
        graph.count_judge_calls(cases, ActiveLevers(prompt_cache=True), p).compute_dollars(rate)
        for p in prompts
    ]
    best = costs.index(min(costs))
    return tuple(part.name for part in prompts[best]) if best else None, costs[0] - costs[best]


def _list_retry_scenarios(graph: CallGraph, cases: int) -> tuple[RetryScenario, ...]:
    settings = graph.config.retries
    storm = compute_retries_per_call(settings.storm_failure_rate, settings.max_attempts)
    rates: dict[Literal["normal", "storm", "capped storm"], Decimal] = {
        "normal": graph.retries,
        "storm": storm,
        "capped storm": min(storm, to_decimal(settings.cap)),
    }
    rows = []
    for kind, retries in rates.items():
        wait = graph.estimate_wait(cases, ActiveLevers(), retries)
        run = graph.compute_dollars(cases, ActiveLevers(), retries)
        rows.append(RetryScenario(kind, float(retries), run, wait.seconds if wait else None))
    return tuple(rows)
