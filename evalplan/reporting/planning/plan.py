"""Text and JSON for a plan."""

from dataclasses import replace
from typing import Any

from evalplan.costs.forecast import Forecast
from evalplan.planning.plan import Advice, Plan
from evalplan.reporting.costs.forecast import build_ladder_table
from evalplan.reporting.numbers import format_count, format_percent
from evalplan.reporting.planning.advice import (
    format_added_runs,
    format_answer,
    format_commands,
    format_configuration,
    format_reason,
)
from evalplan.reporting.planning.assumptions import build_actual_table, build_assumption_table
from evalplan.reporting.planning.cheap_judge import format_cheap_judge_reason
from evalplan.reporting.planning.nightly import format_nightly_tier
from evalplan.reporting.planning.options import (
    build_option_table,
    format_decision,
    format_variation_notes,
    list_comparison_notes,
)
from evalplan.reporting.registry import get_public_fields, serialize, summarize, to_jsonable
from evalplan.reporting.regression.baseline import (
    format_judge_scale_notes,
    format_noise,
    format_run_variance_warnings,
)
from evalplan.reporting.runs import format_reading_notes
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_level


def build_plan_ladder_table(plan: Plan, forecast: Forecast) -> SummaryTable:
    table = build_ladder_table(forecast)
    if plan.cheap_judge and plan.cheap_judge.status != "proven":
        name, *cells = table.rows[-1]
        return replace(table, rows=[*table.rows[:-1], (f"{name} (unproven)", *cells)])
    return table


def _list_facts(plan: Plan) -> list[tuple[str, str]]:
    suite, facts = plan.suite, [("Why", format_reason(plan))]
    if plan.comparison.candidate_judge and plan.recommendation.best.tier == "gate":
        facts.append(("Cheap judge", format_decision(plan.comparison)))
    level = format_level(suite.pass_rate, suite.scale)
    level = f"mean score {level}" if suite.scale else f"{level} pass"
    noise = format_noise(suite.flip_rate, suite.scale)
    noise += "" if suite.flip_rate_measured else " (assumed)"
    facts.append(("Suite", f"{format_count(suite.cases, 'case')}, {level}; {noise}"))
    facts.append(("Nightly check", format_nightly_tier(plan.nightly, suite.scale)))
    if plan.limit != "suite":
        size = format_count(plan.largest_that_fits, "trial")
        facts.append((f"The {plan.limit}", f"allows {size} in one wave"))
    if count := min(plan.config.levers.push_cases or 0, suite.cases):
        power = plan.model.estimate_power(count)
        tier = "a gate" if power >= plan.goal.power else "only a smoke test"
        text = f"{format_count(count, 'case')} catch {format_percent(power)} of drops: {tier}"
        facts.append(("Your push_cases", text))
    return facts


def _list_notes(plan: Plan) -> list[str]:
    main, limit = plan.baseline, plan.baseline_limit
    notes = format_variation_notes(plan.recommendation.best)
    if count := plan.recommendation.best.rule_trial_count:
        notes.append(
            f"Must-pass cases and limits account for up to {format_count(count, 'trial')} of a "
            f"push, and leave {format_percent(plan.model.parameters.alpha)} of false alarms to the "
            "whole suite's test."
        )
    notes += list_comparison_notes(plan.comparison)
    if main and plan.pricer.is_cheap:
        notes += format_judge_scale_notes(main)
    if limit and plan.smallest_that_catches:
        notes.append(
            f"The baseline limits this plan. After {format_added_runs(plan)}, a fixed subset "
            f"would need about {limit.trial_count:,} trials, not {plan.smallest_that_catches:,}."
        )
    notes += format_run_variance_warnings(main) if main else []
    if plan.cheap_judge and plan.cheap_judge.status != "proven":
        notes.append(format_cheap_judge_reason(plan.cheap_judge))
    if not plan.pricer.is_priced:
        notes.append(
            "No prices were given. Add a column named dollars to the runs, give "
            "`--usage`, or run `evalplan init`."
        )
    if main and main.excluded_runs:
        kept, excluded = format_count(len(main.runs.run_ids), "run"), len(main.excluded_runs)
        notes.append(f"The baseline uses {kept}, and excludes {excluded:,}. The report says why.")
    if main and main.unscored:
        cases = format_count(len(main.unscored), "case")
        notes.append(f"Excluded for lack of a verdict on today's main: {cases}.")
    return notes + (format_reading_notes(main.runs) if main else [])


@summarize.register
def summarize_plan(plan: Plan) -> Summary:
    best = plan.recommendation.best
    # A single option without dollars or a wait would only repeat the answer.
    adds_detail = len(plan.options) > 1 or plan.pricer.is_priced or best.seconds
    tables = [build_option_table(plan.options)] if best.trial_count and adds_detail else []
    if actual := build_actual_table(plan):
        tables.append(actual)
    elif plan.forecast:
        tables.append(build_plan_ladder_table(plan, plan.forecast))
    return Summary(format_answer(plan), _list_facts(plan), tables, _list_notes(plan))


@summarize.register
def summarize_advice(advice: Advice) -> Summary:
    plan = advice.plan
    facts = [("Why", format_reason(plan)), ("To run it", format_commands(plan))]
    return Summary(format_answer(plan), facts)


@serialize.register
def serialize_advice(advice: Advice) -> dict[str, Any]:
    return {
        "answer": format_answer(advice.plan),
        "why": format_reason(advice.plan),
        "configuration": format_configuration(advice.plan),
    }


@serialize.register
def serialize_plan(plan: Plan) -> dict[str, Any]:
    internal = {"forecast", "config", "measured", "planner", "comparison"}
    data: dict[str, Any] = {"version": 1, "answer": format_answer(plan), "goal": plan.config.goal}
    data |= {
        name: to_jsonable(value)
        for name, value in get_public_fields(plan).items()
        if name not in internal
    }
    data["cuts"], data["recommendation"]["why"] = plan.cuts, format_reason(plan)
    data["judge_comparison"] = plan.comparison
    if plan.baseline and plan.baseline.fall:
        data["suite"]["fallen_pass_rate"] = plan.baseline.fall.mean_score
    if scale := plan.suite.scale:
        data["suite"]["mean_score"] = scale.low + scale.span * plan.suite.pass_rate
    if plan.forecast:
        data["forecast"] = plan.forecast.to_dict()
        data["ladder"] = data["forecast"].pop("ladder")
    elif plan.pricer.is_priced:
        # Recorded dollars say nothing about the judge's calls, so only this lever can be priced.
        bills = {
            "none": plan.pricer.price_whole_suite_week(),
            "subset": plan.recommendation.dollars_per_week,
        }
        data["ladder"] = [
            {"lever": lever, "judge_calls_per_week": None, "dollars_per_week": bill}
            for lever, bill in bills.items()
        ]
    else:
        del data["recommendation"]["dollars_per_week"]
    for name, table in (
        ("assumptions", build_assumption_table(plan)),
        ("actual", build_actual_table(plan)),
    ):
        if table:
            data[name] = [
                dict(zip(map(str.lower, table.header), row, strict=True)) for row in table.rows
            ]
    return data
