"""The inputs of a plan, marked as measured or assumed; and its forecast beside the actual bill."""

from evalplan.config import Config
from evalplan.costs.calls import NIGHTLY, PUSH, CallGraph
from evalplan.costs.forecast import forecast
from evalplan.costs.measured import Measured
from evalplan.planning.options import SEQUENTIAL
from evalplan.planning.plan import Plan
from evalplan.reporting.numbers import format_dollars, format_duration, format_percent
from evalplan.reporting.summary import SummaryTable
from evalplan.reporting.units import format_difference, format_level, get_metric_name
from evalplan.stats.sequential.scenarios import SCENARIO_PRIOR

_Row = tuple[str, str, bool]
"""A name, a value, and whether it was measured."""


def _list_call_rows(config: Config, measured: Measured) -> list[_Row]:
    judge, calls = config.judge, measured.judge
    seconds = format_duration(judge.seconds_per_call) if judge.seconds_per_call else "not given"
    return [
        ("Judge tokens in", f"{sum(part.tokens for part in judge.prompt):,.0f}", bool(calls)),
        ("Judge tokens out", f"{judge.output_tokens:,.0f}", bool(calls)),
        ("Time per judge call", seconds, bool(calls and calls.seconds_per_call)),
        (
            "Verdict-cache hits",
            format_percent(config.levers.verdict_cache_hit_rate),
            measured.verdict_cache_hit_rate is not None,
        ),
        (
            "Attempts that fail",
            format_percent(config.retries.failure_rate, 1),
            measured.failure_rate is not None,
        ),
    ]


def _list_suite_rows(plan: Plan) -> list[_Row]:
    suite, goal, scale = plan.suite, plan.goal, plan.suite.scale
    noise = ("Verdicts that flip between runs", format_percent(suite.flip_rate, 1))
    if scale:
        noise = (
            "A case's standard deviation",
            format_difference((suite.flip_rate / 2) ** 0.5, scale),
        )
    rows = [
        ("Cases", f"{suite.cases:,}", bool(suite.runs)),
        (
            get_metric_name(scale).capitalize(),
            format_level(suite.pass_rate, scale, 1),
            bool(suite.runs),
        ),
        (*noise, suite.flip_rate_measured),
        ("Drop to catch", format_difference(goal.regression, scale), False),
        ("False alarms, at most", format_percent(goal.alpha), False),
        ("Power, at least", format_percent(goal.power), False),
        ("Churn: what a typical change fixes", format_difference(goal.churn, scale), False),
    ]
    if plan.get_option(SEQUENTIAL):
        rows.append(
            (
                "Pushes with no change, only churn, or a drop",
                ", ".join(map(format_percent, SCENARIO_PRIOR)),
                False,
            )
        )
    if plan.baseline and (dollars := plan.baseline.dollars) is not None:
        low, mean, high = map(format_dollars, (dollars.min(), dollars.mean(), dollars.max()))
        rows.append(("A trial", f"{mean} on average, from {low} to {high}", True))
    if plan.baseline and (seconds := plan.baseline.seconds) is not None:
        rows.append(("A trial's time", f"{format_duration(seconds.mean())} on average", True))
    return rows


def _list_forecast_rows(plan: Plan) -> list[_Row]:
    graph = plan.pricer.graph
    config, measured, system = graph.config, graph.measured, graph.config.system
    calls = graph.count_judge_calls(plan.suite.cases, NIGHTLY)
    hit_rate = float(calls.traffic.read / calls.input_tokens) if calls.input_tokens else 0
    system_calls = (
        f"{system.calls_per_case:.2g} a case, {system.input_tokens:,.0f} tokens in, "
        f"{system.output_tokens:,.0f} out"
    )
    rows = [
        *_list_call_rows(config, measured),
        (
            "Cases that fail a deterministic check",
            format_percent(config.levers.short_circuit_share),
            False,
        ),
        (
            "Prompt-cache hits",
            f"{format_percent(hit_rate)} of input tokens",
            bool(measured.judge and measured.judge.cached_input_tokens),
        ),
        (
            "The system's own calls",
            system_calls if system.model else "not priced",
            bool(measured.system),
        ),
    ]
    for model in filter(None, (system.model, config.judge.model, config.judge.cheap_model)):
        rate = graph.get_rate(model)
        source = "" if CallGraph(plan.config).find_rate(model) else " (list price)"
        rows.append(
            (
                f"{model}, a million tokens",
                f"{format_dollars(rate.input)} in, {format_dollars(rate.output)} out{source}",
                False,
            )
        )
    return rows


def build_assumption_table(plan: Plan) -> SummaryTable:
    config, rows = plan.config, _list_suite_rows(plan)
    if plan.pricer.is_priced:
        rows += [
            ("Pushes per pull request", f"{config.schedule.pushes_per_pull_request:g}", False),
            ("Pull requests a week", f"{config.schedule.pull_requests_per_week:g}", False),
            ("Nightly runs a week", f"{config.schedule.nightly_runs_per_week:g}", False),
        ]
    if plan.forecast or plan.options[0].seconds is not None:
        rows.append(("Calls at once", f"{config.judge.concurrency:,}", False))
    rows += _list_forecast_rows(plan) if plan.forecast else []
    cells = [
        (name, value, "measured" if is_measured else "assumed") for name, value, is_measured in rows
    ]
    return SummaryTable("The plan's inputs", ("Figure", "Value", "Source"), cells, labels=3)


def build_actual_table(plan: Plan) -> SummaryTable | None:
    """Return the configuration's own forecast beside the usage, with the levers that it shows."""
    if (measured := plan.measured) is None:
        return None
    graph, configured = CallGraph(plan.pricer.graph.config, measured), CallGraph(plan.config)
    has_forecast = configured.is_priced and bool(plan.config.judge.prompt)
    pairs = zip(
        _list_call_rows(plan.config, measured), _list_call_rows(graph.config, measured), strict=True
    )
    rows = [
        (name, assumed, actual)
        for (name, assumed, is_measured), (_, actual, _) in pairs
        if has_forecast and is_measured
    ]
    levers, cases = graph.observed_levers, measured.cases_per_run
    if has_forecast and plan.forecast and levers == PUSH and measured.dollars_per_week is not None:
        # Pushes and nightly runs differ in size and in caching, so only the whole week compares.
        expected = forecast(
            plan.config, cases=plan.suite.cases, push_cases=plan.forecast.push_cases
        )
        week = expected.get_rung("subset").dollars_per_week
        rows.append(
            (
                "A week, with a subset on pushes",
                format_dollars(week),
                format_dollars(measured.dollars_per_week),
            )
        )
    elif graph.is_priced and cases and measured.dollars_per_case is not None:
        run = (configured if has_forecast else graph).compute_dollars(cases, levers)
        rows.append(
            (
                f"A run of {cases:,.0f} cases",
                format_dollars(run),
                format_dollars(float(measured.dollars_per_case) * cases),
            )
        )
    return (
        SummaryTable("Forecast beside actual", ("Figure", "Forecast", "Actual"), rows)
        if rows
        else None
    )
