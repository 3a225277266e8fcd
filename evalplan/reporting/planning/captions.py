"""Captions for a plan's figures. Each describes what is drawn, or says what data it lacks."""

import html

from evalplan.planning.options import SEQUENTIAL
from evalplan.planning.plan import Plan
from evalplan.reporting.numbers import format_count, format_dollars, format_duration, format_percent
from evalplan.reporting.units import format_difference


class Caption(str):
    """Plain text that a notebook shows as a paragraph."""

    def _repr_html_(self) -> str:
        return f'<p class="mathjax_ignore tex2jax_ignore">{html.escape(self)}</p>'


def describe_power_curves(plan: Plan) -> Caption:
    """Return the caption of `plots.plan.power_curves`."""
    goal, scale = plan.goal, plan.suite.scale
    text = f"The thick line is your target, a drop of {format_difference(goal.regression, scale)}. "
    if required := plan.smallest_that_catches:
        size = format_count(required, "trial")
        text += f"It reaches {format_percent(goal.power)} at {size}, the smallest one-wave gate."
        text += " That runs some cases more than once." * (required > plan.suite.cases)
    else:
        text += f"It never reaches {format_percent(goal.power)}, so no subset is a gate."
    if plan.baseline and scale is None:
        text += " The dashed line compares random cases with a single earlier run."
    return Caption(text)


def describe_cost_curve(plan: Plan) -> Caption:
    """Return the caption of `plots.plan.cost_curve`."""
    if plan.curve["regression"].isna().all():
        return Caption("No size catches any drop reliably. More cases would fill this figure.")
    text = "The smaller the drop to catch, the faster the cost climbs."
    if (gate := plan.get_option(SEQUENTIAL)) and gate.judge == plan.builder.judge:
        text += (
            " The sequential gate stops as soon as it can decide. Its lines assume that it saves "
            "the same fraction at other drops as at your target."
        )
    if any(each.judge != plan.builder.judge and each.tier == "gate" for each in plan.options):
        text += f" The diamonds are gates with {plan.comparison.candidate_judge}."
    if not plan.pricer.is_priced:
        text += " There are no prices, so the cost is in trials."
    return Caption(text)


def describe_wall_clock(plan: Plan) -> Caption:
    """Return the caption of `plots.plan.wall_clock`."""
    if plan.options[0].seconds is None:
        return Caption(
            "No timing is known. A column seconds in the runs, recorded usage, or seconds_per_call "
            "under [judge] would fill this section."
        )
    calls = format_count(plan.config.judge.concurrency, "call")
    text = (
        f"These waits are for {calls} at a time (concurrency under [judge]), with no hit in the "
        "verdict cache. "
    )
    if (startup := plan.config.harness.startup_seconds) is None:
        return Caption(text + "The harness's start-up is added once a gate has measured it.")
    return Caption(text + f"Each wave includes {format_duration(startup)} to start the harness.")


def describe_ladder(plan: Plan) -> Caption:
    """Return the caption of `plots.costs.ladder`."""
    if (forecast := plan.forecast) is None:
        return Caption(
            "This needs the tokens of each call. Recorded usage, or the judge's prompt and rates "
            "in the configuration, would fill this section."
        )
    text = (
        "Each lever is a way to cut the bill, and is added to those above it. From the subset on, "
        f"a push runs {format_count(forecast.push_cases, 'trial')}, and the whole suite runs at "
        "night."
    )
    before, after = (
        forecast.get_rung(each).dollars_per_week for each in ("verdict_cache", "subset")
    )
    if after > before:
        text += (
            f" Here that adds {format_dollars(after - before)} a week, because a subset that "
            "large saves less than the nightly runs cost."
        )
    if (judge := plan.cheap_judge) and judge.status == "proven":
        power = judge.power(forecast.push_cases)
        is_gate = judge.cases_needed and power >= plan.goal.power
        text += (
            f" At that size, {judge.model} catches {format_percent(power)} of drops, so the last "
            f"step is {'a gate' if is_gate else 'only a smoke test'}. The table of options "
            "compares the judges at equal power."
        )
    elif judge:
        text += f" The saving from {judge.model} is unproven."
    return Caption(text)
