"""Text for `evalplan power`."""

import math

from evalplan.planning.power_table import PowerTable
from evalplan.reporting.numbers import format_count, format_percent, format_points
from evalplan.reporting.registry import summarize
from evalplan.reporting.regression.baseline import format_noise
from evalplan.reporting.regression.designs import format_detection
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_difference, format_level, get_metric_name


def _build_size_table(result: PowerTable) -> SummaryTable:
    scale = result.suite.scale

    def format_drop(drop: float) -> str:
        return (
            "none"
            if math.isnan(drop)
            else format_difference(drop, scale)
            if scale
            else f"{100 * drop:.1f}"
        )

    names = {
        "standard_error": "Standard error",
        "rule_of_thumb": "Rule of thumb",
        "unpaired_regression": "Unpaired test",
        "detectable_regression": "Paired test",
    }
    if result.repeats > 1:
        names["repeated_regression"] = f"Paired, {result.repeats} trials"
    rows = [
        (
            f"{row['cases']:,}",
            *(format_drop(row[name]) for name in names),
            format_percent(row["power"]),
        )
        for row in result.sizes.to_dict("records")
    ]
    target = format_difference(result.goal.regression, scale)
    unit = "score units" if scale else "points"
    title = f"The smallest detectable drop, in {unit}, and the paired power for {target}"
    return SummaryTable(title, ("Cases", *names.values(), "Power"), rows, labels=0)


def _format_source(is_measured: bool) -> str:
    return "measured" if is_measured else "assumed"


@summarize.register
def summarize_power_table(result: PowerTable) -> Summary:
    suite, goal, largest = result.suite, result.goal, result.sizes.iloc[-1]
    level = f"{format_level(suite.pass_rate, suite.scale, 1)}, {_format_source(bool(suite.runs))}"
    noise = format_noise(suite.flip_rate, suite.scale)
    if not suite.scale:
        low, high = (format_percent(end, 1) for end in largest["wilson_interval"])
        level += (
            f"; on {format_count(largest['cases'], 'case')} its 95% interval is {low} to {high}"
        )
    facts = [
        (get_metric_name(suite.scale).capitalize(), level),
        ("Noise", f"{noise}, {_format_source(suite.flip_rate_measured)}"),
        ("Churn", f"{format_points(goal.churn)} fixed and as much broken by a change, assumed"),
    ]
    if (error := suite.clustered_standard_error) is not None:
        facts.append(
            ("Related cases", f"make the standard error {format_difference(error, suite.scale)}")
        )
    return Summary(
        f"A paired test of two runs needs {format_count(result.required_cases, 'random case')} "
        f"to catch {format_detection(goal.power, goal.regression, suite.scale)}.",
        facts,
        [_build_size_table(result)],
        [
            "The rule of thumb is 1.96 × √2 × the standard error. Its own test catches a drop of "
            "that size only half the time.",
            "With a history of runs, `evalplan plan` finds designs that need fewer trials.",
        ],
    )
