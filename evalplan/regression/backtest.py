"""The backtest: how four ways to gate a push would have done on the user's own history."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import joblib
import numpy as np
import pandas as pd
lazy from rich.console import Console
lazy from rich.progress import track

from evalplan import parameters as defaults
from evalplan.errors import InputError, check_count
from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.gate import Gate
from evalplan.regression.injection import SHAPES
from evalplan.regression.replay import HeldOutRun, replay_run
from evalplan.regression.screening import select_runs
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.stats.outliers import FULL_RUN_FRACTION
from evalplan.stats.power import check_detectable
from evalplan.stats.seeds import Seed
from evalplan.stats.sequential.scenarios import SCENARIO_PRIOR

MAX_CHANGE_POINTS = 3
"""The number of real changes that are replayed, newest first."""


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    """The result of `backtest`.

    Attributes:
        methods: For each method: its highest `false_alarms` and lowest `catches` over the simulated
            shapes; the `predicted_power` that `plan` would have stated before each held-out run, on
            average; and a typical push's `cases`, `trial_count` and `dollars`.
        pushes: For each kind of push and method: the fraction that `fired`, its standard `error`,
            and the mean `cases` and `trial_count`.
        held_out: The runs that were replayed as unchanged pushes.
        regression: The target drop.
        baseline: Today's main.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> ep.backtest(runs, pushes=10, nights=1, progress=False).held_out
        ('night-11-30',)
    """

    methods: pd.DataFrame
    pushes: pd.DataFrame
    held_out: tuple[str, ...]
    regression: float
    baseline: Baseline

    def to_frame(self) -> pd.DataFrame:
        return self.pushes.copy()


def backtest(
    history: Runs,
    regression: float = defaults.DEFAULT_REGRESSION,
    alpha: float = defaults.DEFAULT_ALPHA,
    power: float = defaults.DEFAULT_POWER,
    *,
    pushes: int = 2000,
    nights: int = 12,
    seed: Seed = 0,
    baseline_from: str | None = None,
    screening: bool = True,
    case_costs: pd.DataFrame | None = None,
    progress: bool = True,
    **gate_options: Any,
) -> Backtest:
    """Replay the newest runs against the earlier ones, unchanged and with simulated changes.

    The work goes through joblib: every core by default, or a cluster inside
    `joblib.parallel_config(backend="dask")`. The result depends on `seed` alone.

    Args:
        history: Runs of main, from `read_runs`.
        regression: The drop that should block a push, as a fraction of the scale.
        alpha: The maximum type I error rate.
        power: The minimum probability of blocking a drop of `regression`.
        pushes: About how many pushes of each kind to simulate in all.
        nights: The most runs to hold out.
        seed: For the simulation.
        baseline_from: The run from which to restart the baseline.
        screening: Whether the baseline excludes outliers and the runs before a change point.
        case_costs: `dollars` and `seconds` by case id, where the runs record none.
        progress: Whether to show a progress bar on standard error.
        gate_options: Further keywords of `Gate`, such as `churn`, `concurrency` and
            `dollars_per_case`.

    Returns:
        How often each method blocked each kind of push, and what it cost.

    Example:
        >>> runs = ep.read_runs(ep.example_path("runs.csv"))
        >>> len(ep.backtest(runs, pushes=10, nights=1, progress=False).methods)
        4
    """
    Parameters(regression, alpha, power)

    def fit_baseline(runs: Runs, start: str | None = None) -> Baseline:
        main = baseline(runs, baseline_from=start, screening=screening)
        return main if case_costs is None else main.add_costs(case_costs)

    main = fit_baseline(history, baseline_from)
    check_detectable(regression, main.mean_score)
    hold_out = partial(_hold_out_runs, fit_baseline=fit_baseline, regression=regression)
    unchanged = list(
        islice(hold_out(main.runs, main.runs.run_ids[:0:-1], False), check_count("nights", nights))
    )
    if not unchanged:
        raise InputError("a backtest needs two or more full runs of today's main.")
    changes = islice(hold_out(history, _list_change_points(history, main), True), MAX_CHANGE_POINTS)
    build_gate = partial(Gate, regression=regression, alpha=alpha, power=power, **gate_options)
    push_count = math.ceil(check_count("pushes", pushes) / len(unchanged))
    jobs = [
        joblib.delayed(replay_run)(run, build_gate, push_count, str(seed))
        for run in (*unchanged, *changes)
    ]
    results = joblib.Parallel(n_jobs=-1 if len(jobs) > 1 else 1, return_as="generator")(jobs)
    if progress:
        results = track(
            results, "Replaying", len(jobs), console=Console(stderr=True), transient=True
        )
    table = _pool_runs(pd.concat(list(results)))
    price = gate_options.get("dollars_per_case") if main.dollars is None else main.dollars.mean()
    return Backtest(
        _summarize_methods(table, price),
        table.drop(columns=["cost", "predicted_power"]),
        tuple(run.run_id for run in unchanged),
        regression,
        main,
    )


def _select_before(history: Runs, run_id: str) -> Runs:
    return select_runs(history, np.arange(history.run_ids.get_loc(run_id)))


def _list_change_points(history: Runs, main: Baseline) -> Iterator[str]:
    """Yield the first run after each change point, newest first."""
    while main.changed_at is not None:
        yield main.changed_at
        main = baseline(_select_before(history, main.changed_at))


def _get_first_scores(runs: Runs, run_id: str, ids: pd.Index) -> np.ndarray:
    trials = runs.trials[runs.trials["run"] == runs.run_ids.get_loc(run_id)]
    first = trials.groupby("case")["score"].first()
    return first.set_axis(runs.case_ids[first.index]).reindex(ids).to_numpy(float)


def _hold_out_runs(
    history: Runs,
    run_ids: Iterable[str],
    is_change_point: bool,
    *,
    fit_baseline: Callable[[Runs], Baseline],
    regression: float,
) -> Iterator[HeldOutRun]:
    for run_id in run_ids:
        before = fit_baseline(_select_before(history, run_id))
        listed = history.case_ids[history.is_listed[history.run_ids.get_loc(run_id)]]
        scores = _get_first_scores(history, run_id, before.ids)
        is_full = before.ids.isin(listed).mean() >= FULL_RUN_FRACTION and not np.isnan(scores).all()
        if is_full and before.mean_score > regression:
            # Each case's newest score, in case the previous run was partial.
            recent = [
                _get_first_scores(before.runs, each, before.ids)
                for each in before.runs.run_ids[-3:]
            ]
            previous = pd.DataFrame(recent).ffill().to_numpy()[-1]
            yield HeldOutRun(run_id, before, previous, scores, is_change_point)


def _pool_runs(by_run: pd.DataFrame) -> pd.DataFrame:
    """Average over the held-out runs. The error is the larger of those between and within them."""
    groups = by_run.groupby(["push", "drop", "method"], sort=False)
    table = groups.mean().assign(pushes=groups["pushes"].sum())
    within = np.sqrt(table["fired"] * (1 - table["fired"]) / table["pushes"])
    return table.assign(error=np.fmax(groups["fired"].sem(), within)).reset_index()


def _summarize_methods(table: pd.DataFrame, price: Decimal | float | None) -> pd.DataFrame:
    rows = []
    for method, group in table[table["push"].isin(SHAPES)].groupby("method", sort=False):
        is_harmful, sizes = (
            group["drop"] > 0,
            group.set_index("push")[["cases", "trial_count", "cost"]],
        )
        kinds = [sizes.loc["unchanged"], sizes.loc["churn"], sizes[is_harmful.to_numpy()].mean()]
        cases, trial_count, cost = SCENARIO_PRIOR @ np.array(kinds)
        rows.append({
            "method": method,
            "false_alarms": group.loc[~is_harmful, "fired"].max(),
            "catches": group.loc[is_harmful, "fired"].min(),
            "predicted_power": group["predicted_power"].iloc[0],
            "cases": cases,
            "trial_count": trial_count,
            "dollars": None if price is None else Decimal(f"{float(price) * cost:.6g}"),
        })  # fmt: skip
    return pd.DataFrame(rows)
