"""Text for a backtest."""

import math

from evalplan.regression.backtest import Backtest
from evalplan.regression.injection import SHAPES
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.registry import summarize
from evalplan.reporting.regression.baseline import format_baseline_notes
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.reporting.units import format_change, format_difference

# With fewer held-out runs, the error between them is itself too uncertain to report.
_MIN_RUNS_FOR_ERROR = 6


@summarize.register
def summarize_backtest(result: Backtest) -> Summary:
    methods, scale = result.methods, result.baseline.scale
    _, paired, _, gate = methods.to_dict("records")
    answer = (
        f"On your history the sequential gate ran {format_count(gate['trial_count'], 'trial')} a "
        "push, and caught "
        f"{format_percent(gate['catches'])} of drops of "
        f"{format_difference(result.regression, scale, names_scale=True)} "
        "in their hardest shape, where the plan promises "
        f"{format_percent(gate['predicted_power'])}. It raised at most "
        f"{format_percent(gate['false_alarms'])} false alarms. The plain paired test ran "
        f"{paired['trial_count']:,.0f} and caught {format_percent(paired['catches'])}."
    )
    rows = []
    for (push, drop), group in result.pushes.groupby(["push", "drop"], sort=False):
        name = (
            (f"drop {push}" if drop else push)
            if push in SHAPES
            else f"{push}: {format_change(drop, scale)}"
        )
        cells = (
            f"{format_percent(rate)} ±{max(196 * error, 1):.0f}"
            for rate, error in group[["fired", "error"]].to_numpy()
        )
        rows.append((name[0].upper() + name[1:], *cells))
    rows.append(
        (
            "Power in the plan",
            *(
                "" if math.isnan(each) else format_percent(each)
                for each in methods["predicted_power"]
            ),
        )
    )
    rows.append(("Trials a push", *(f"{count:,.0f}" for count in methods["trial_count"])))
    if methods["dollars"].notna().all():
        rows.append(("Dollars, uncached", *map(format_dollars, methods["dollars"])))
    header = ("Push", "Rule of thumb", "t-test" if scale else "McNemar", "Weighted", "Sequential")
    notes = [
        f"'Unchanged' replays {format_count(len(result.held_out), 'run')} of yours, each against "
        "earlier runs only. "
        "Churn, drops and repeats are simulated on top of those runs. The plan's power is for the "
        "hardest possible shape, and for the shorter history before each run.",
        "± is the 95% simulation error in points, including the variation between these runs."
        if len(result.held_out) >= _MIN_RUNS_FOR_ERROR
        else "With so few runs to replay, chance can move these rates far more than the ± shown, "
        "which is the simulation error in points.",
    ]
    table = SummaryTable("How often each method blocked", header, rows)
    return Summary(answer, tables=[table], notes=notes + format_baseline_notes(result.baseline))
