"""Text and JSON for a cost forecast."""

from typing import Any

from evalplan.costs.forecast import Forecast, RetryScenario
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.registry import get_public_fields, serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable

LEVER_NAMES = {
    "none": "None: the whole suite on every push",
    "prompt_cache": "Prompt cache",
    "deterministic_checks": "Deterministic checks first",
    "verdict_cache": "Verdict cache",
    "subset": "A subset on pushes, all nightly",
    "cheap_judge": "Cheap judge on pushes",
}


def format_tradeoff(forecast: Forecast, lever: str) -> str:
    hit_rate = format_percent(forecast.config.levers.verdict_cache_hit_rate)
    return {
        "none": "Nothing.",
        "prompt_cache": "A case's first call must start before its others.",
        "deterministic_checks": "A case that fails a check gets no verdict on the rest.",
        "verdict_cache": "An unchanged answer is not judged again, so judge flips stay hidden.",
        "subset": f"Small drops wait for the nightly run. The {hit_rate} verdict-cache hit rate is "
        "assumed to hold on rotating subsets.",
        "cheap_judge": "Its mistakes hide part of each drop. It cannot reuse nightly verdicts, so "
        f"its {hit_rate} hit rate is assumed.",
    }[lever]


def format_retry_scenario(forecast: Forecast, scenario: RetryScenario) -> str:
    retries = forecast.config.retries
    return {
        "normal": f"Normal: {format_percent(retries.failure_rate, 1)} of attempts fail",
        "storm": f"A storm: {format_percent(retries.storm_failure_rate)} fail",
        "capped storm": f"A storm, retries capped at {format_percent(retries.cap)} of calls",
    }[scenario.kind]


def list_bill_facts(forecast: Forecast) -> list[tuple[str, str]]:
    calls = format_count(forecast.judge_calls_per_run, "judge call")
    size = f"{format_count(forecast.cases, 'case')} and {calls}"
    facts = [
        ("A judge call", format_dollars(forecast.dollars_per_call)),
        ("A run", f"{format_dollars(forecast.dollars_per_run)} for {size}"),
        ("A merged pull request", format_dollars(forecast.dollars_per_pull_request)),
        ("A week", format_dollars(forecast.dollars_per_week)),
        ("A year", format_dollars(forecast.dollars_per_year)),
    ]
    if production := forecast.production_dollars_per_week:
        ratio = float(forecast.dollars_per_week / production)
        facts.append(
            ("Production", f"{format_dollars(production)} a week; evals are {ratio:,.3g}× that")
        )
    return facts


def build_ladder_table(forecast: Forecast) -> SummaryTable:
    rows = [
        (
            LEVER_NAMES[rung.lever],
            f"{rung.judge_calls_per_week:,.0f}",
            format_dollars(rung.dollars_per_week),
        )
        for rung in forecast.ladder
    ]
    return SummaryTable("Levers, added in turn", ("Lever", "Judge calls a week", "A week"), rows)


def list_forecast_advice(forecast: Forecast) -> list[str]:
    notes = []
    if forecast.better_prompt_order:
        notes.append(
            f"Reorder the judge's prompt to {', '.join(forecast.better_prompt_order)}. The prompt "
            f"cache then saves {format_dollars(forecast.reordering_saves_per_week)} more a week, "
            "which the ladder assumes."
        )
    if forecast.batching_saves_per_week:
        notes.append(
            "Sending the nightly judge calls as a batch would save another "
            f"{format_dollars(forecast.batching_saves_per_week)} a week, but it can take a day."
        )
    return notes


@summarize.register
def summarize_forecast(forecast: Forecast) -> Summary:
    first, last = forecast.dollars_per_week, forecast.ladder[-1].dollars_per_week
    answer = f"The whole suite on every push costs {format_dollars(first)} a week."
    if last < first:
        cut = format_percent(float(1 - last / first), 1)
        answer += f" All the levers together bring that to {format_dollars(last)}, a cut of {cut}."
    return Summary(
        answer,
        list_bill_facts(forecast),
        [build_ladder_table(forecast)],
        list_forecast_advice(forecast),
    )


@serialize.register
def serialize_forecast(forecast: Forecast) -> dict[str, Any]:
    data = get_public_fields(forecast)
    del data["config"]
    data["ladder"] = [
        vars(rung) | {"gives_up": format_tradeoff(forecast, rung.lever)} for rung in forecast.ladder
    ]
    data["retries"] = [
        vars(each) | {"name": format_retry_scenario(forecast, each)} for each in forecast.retries
    ]
    return data
