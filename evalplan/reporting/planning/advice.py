"""A plan's answer, and the reason for it."""

import json
import math

from evalplan.planning.options import SEQUENTIAL, TWO_STAGE, Option
from evalplan.planning.plan import Plan
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.planning.nightly import format_open_fall
from evalplan.reporting.planning.options import format_cheapest_gate
from evalplan.reporting.regression.designs import format_detection, format_tier, format_trials
from evalplan.reporting.units import format_difference, get_metric_name


def format_answer(plan: Plan) -> str:
    warning = format_open_fall(plan.baseline) if plan.baseline else None
    return " ".join(filter(None, (warning, _format_recommendation(plan))))


def _format_recommendation(plan: Plan) -> str:
    best, suite = plan.recommendation.best, plan.suite
    if not best.trial_count:
        return f"No push fits the {plan.limit}, not even as a smoke test. Raise the {plan.limit}."
    text = f"On each push, run {_format_instruction(plan, best)}. "
    if best.design == SEQUENTIAL and best.tier == "gate":
        text += f"It catches {format_detection(best.power, plan.goal.regression, suite.scale)}."
    else:
        text += format_tier(best.tier == "gate", best.power, plan.goal.regression, suite.scale)
    if plan.config.judge.cheap_model and plan.builder.judge:
        text = f"{text.removesuffix('.')}, as the judge {plan.builder.judge} measures them."
    if (week := best.dollars_per_week) is None:
        return text
    text += f" With the nightly runs, it costs {format_dollars(week)} a week."
    if week < (whole_suite := plan.pricer.price_whole_suite_week() or 0):
        basis = " without caching" if plan.pricer.measured_price is None else ""
        text += f" The whole suite on every push{basis} costs {format_dollars(whole_suite)}"
        power = plan.model.estimate_power(suite.cases)
        text += "." if power >= plan.goal.power else f", and catches only {format_percent(power)}."
    return text


def _format_instruction(plan: Plan, option: Option) -> str:
    is_cheap = option.judge is not None and option.judge == plan.config.judge.cheap_model
    judge = f" with {option.judge}" * is_cheap
    if option.design == SEQUENTIAL:
        size = format_count(option.trial_count, "trial")
        return f"the sequential gate{judge}, which averages {size}"
    size = format_trials(option.trial_count, option.cases, plan.suite.cases)
    confirmation = f", and have {plan.builder.judge} confirm the changed verdicts"
    return size + judge + confirmation * (option.design == TWO_STAGE)


def format_select_command(plan: Plan, option: Option) -> str:
    """Return the command that selects the fixed subset `option`."""
    default = min(plan.config.levers.push_cases or 0, plan.suite.cases)
    is_own_judge = option.judge == plan.builder.judge
    if is_own_judge and option.sample_size == (default or plan.model.useful_trial_count):
        return "evalplan select"
    name = "--cases" if option.sample_size <= plan.suite.cases else "--trials"
    return f"evalplan select {name} {option.sample_size}"


def format_reason(plan: Plan) -> str:
    """Return the reason for the recommended design, or for there being no gate."""
    best, fixed = plan.recommendation.best, plan.options[0]
    if best.tier != "gate":
        return _format_no_gate_reason(plan)
    if best.judge != fixed.judge:
        return f"By the calibration of {best.judge}, it is the cheapest gate that fits."
    if best is fixed:
        return _format_fixed_subset_reason(plan)
    if fixed.tier != "gate":
        limit = f" that fits the {plan.limit}" * (plan.limit != "suite")
        return f"A fixed subset{limit} is only a smoke test."
    return (
        f"A fixed subset needs {fixed.trial_count / best.trial_count:.1f}× as many trials. If "
        f"your harness can start only once, run those {fixed.trial_count:,.0f} from "
        f"`{format_select_command(plan, fixed)}`."
    )


def _format_fixed_subset_reason(plan: Plan) -> str:
    if plan.baseline is None:
        return "With past runs (`--runs`), a weighted subset or the gate would need far fewer."
    if (gate := plan.get_option(SEQUENTIAL)) is None:
        reason = "The baseline, or the limit on waves, leaves no room to stop early."
    elif gate.breaks:
        reason = f"The sequential gate would not fit the {gate.breaks}."
    else:
        reason = "The sequential gate saves too little here to be worth several waves."
    return f"{reason} `{format_select_command(plan, plan.options[0])}` chooses the trials."


def format_added_runs(plan: Plan) -> str:
    assert plan.baseline_limit
    runs = format_count(plan.baseline_limit.added_runs, "more full run")
    dollars = plan.baseline_limit.dollars
    return f"{runs} of main" + ("" if dollars is None else f" ({format_dollars(dollars)})")


def _format_no_gate_reason(plan: Plan) -> str:
    if plan.comparison.cheapest_gate:
        return format_cheapest_gate(plan.comparison)
    if (shortfall := plan.shortfall) is None:
        return f"By its calibration, {plan.builder.judge} is not fit for a gate."
    scale, remedies = plan.suite.scale, []
    if plan.baseline_limit:
        cause = "The baseline is too uncertain, however many trials a push runs."
        remedies.append(f"add {format_added_runs(plan)}")
    elif shortfall.power_if_steady is not None:
        cause = (
            f"The {get_metric_name(scale)} varies between whole runs. Without that, the suite "
            f"would catch {format_percent(shortfall.power_if_steady)}."
        )
    else:
        repeats = ", even with repeats" * (plan.model.max_trial_count > plan.suite.cases)
        cause = f"The suite is too small for this goal{repeats}."
    if shortfall.suite_cases:
        remedies.append(f"grow the suite to about {format_count(shortfall.suite_cases, 'case')}")
    if not math.isnan(drop := plan.recommendation.detectable_regression):
        target = format_difference(math.ceil(100 * drop) / 100, scale)
        remedies.append(f"aim for a drop of {target}")
    return f"{cause} For a gate, {', or '.join(remedies)}." if remedies else cause


def format_commands(plan: Plan) -> str:
    """Return how to run the recommended option."""
    best = plan.recommendation.best
    if not best.trial_count:
        return f"Raise the {plan.limit} first."
    if best.design == TWO_STAGE:
        return "Run a random subset of that size, and decide it with `ep.compare_two_stage`."
    if best.design == SEQUENTIAL:
        return "`evalplan gate -- YOUR COMMAND`"
    if plan.baseline is None:
        return "Run that many random cases, and then `evalplan compare`."
    return f"`{format_select_command(plan, best)}`, your harness, and then `evalplan compare`"


def format_configuration(plan: Plan) -> str:
    """Return the lines of evalplan.toml that put the plan's goal and its judge into effect."""
    goal, best, suite = plan.config.goal, plan.recommendation.best, plan.suite
    lines = ["[goal]", f"regression = {goal.regression:g}"]
    lines += (
        f"{name} = {float(value):g}"
        for name in ("alpha", "power", "churn", "wait_seconds", "dollars_per_week")
        if name in goal.model_fields_set and (value := getattr(goal, name)) is not None
    )
    if best.judge and best.judge == plan.config.judge.cheap_model and best.design != TWO_STAGE:
        lines += ["", "[gate]", f"judge = {json.dumps(best.judge, ensure_ascii=False)}"]
    if best.design not in (SEQUENTIAL, TWO_STAGE) and 0 < best.sample_size <= suite.cases:
        lines += ["", "[levers]", f"push_cases = {best.sample_size}"]
    return "\n".join(lines) + "\n"
