"""What fixing or quarantining the worst cases would save, and the resolution that it would lose."""

from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from evalplan.parameters import Parameters
from evalplan.regression.baseline import Baseline
from evalplan.regression.history.check import solve_detectable_drop
from evalplan.regression.power import StratifiedPowerModel
from evalplan.stats.run_levels import RunMatrix

WORST_NOISE_FRACTION = 0.5
"""The worst cases are the fewest flaky ones that make this part of the suite's noise."""


class Action(StrEnum):
    NONE = auto()
    FIX_FLAKY = auto()
    QUARANTINE_FLAKY = auto()
    QUARANTINE_FAILING = auto()


@dataclass(frozen=True)
class Remedy:
    """The suite after one action.

    Attributes:
        action: What is done. "none" is today's suite.
        case_ids: The cases that it is done to.
        trial_count: The smallest one-wave push that detects the target, or None if none does.
        dollars_per_push: Those trials at the mean cost of a fresh trial, or None.
        dollars_per_run: One trial of every remaining case, or None.
        detectable_regression: The drop in the remaining cases that the nightly check detects
            from one such run, or NaN.
        unseen_drop: The drop in today's suite that the quarantined cases could have unnoticed.
    """

    action: Action
    case_ids: tuple[str, ...]
    trial_count: int | None
    dollars_per_push: Decimal | None
    dollars_per_run: Decimal | None
    detectable_regression: float
    unseen_drop: float


def list_remedies(
    cases: pd.DataFrame, main: Baseline, parameters: Parameters, max_repeats: int
) -> tuple[Remedy, ...]:
    """Return today's suite and then each action that applies, or nothing if none does."""
    cases = cases[cases.index.isin(main.ids)]
    noise = cases.loc[cases["status"] == "flaky", "noise_fraction"]
    noise = noise.sort_values(ascending=False, kind="stable")
    worst = noise.index[noise.cumsum() - noise < WORST_NOISE_FRACTION]
    # Cases that the baseline still counts as passing broke lately, and are to be fixed.
    is_low = cases.index.isin(main.ids[main.case_means < 0.5])
    failing = cases.index[(cases["status"] == "failing") & is_low]
    actions = [(Action.FIX_FLAKY, worst), (Action.QUARANTINE_FLAKY, worst)]
    actions = [
        (action, ids)
        for action, ids in [*actions, (Action.QUARANTINE_FAILING, failing)]
        if 0 < len(ids) < len(main.ids)
    ]
    if not actions or main.flip_rate is None:
        return ()
    return tuple(
        _evaluate_action(action, ids, main, parameters, max_repeats)
        for action, ids in [(Action.NONE, worst[:0]), *actions]
    )


def _evaluate_action(
    action: Action, ids: pd.Index, main: Baseline, parameters: Parameters, max_repeats: int
) -> Remedy:
    is_chosen, is_fix = main.ids.isin(ids), action == Action.FIX_FLAKY
    changed = _fix_cases(main, is_chosen) if is_fix else main.select_cases(~is_chosen)
    trial_count = None
    if changed.mean_score > parameters.regression:
        model = StratifiedPowerModel.from_baseline(changed, parameters, max_repeats)
        trial_count = model.required_trial_count
    price = None if changed.dollars is None else Decimal(f"{changed.dollars.mean():.12g}")
    return Remedy(
        action=action,
        case_ids=tuple(ids),
        trial_count=trial_count,
        dollars_per_push=None if price is None or trial_count is None else price * trial_count,
        dollars_per_run=None if price is None else price * len(changed.ids),
        detectable_regression=solve_detectable_drop(
            parameters, len(changed.ids), changed.mean_score, changed, nights=1
        ),
        unseen_drop=0.0 if is_fix else float(np.mean(main.case_means * is_chosen)),
    )


def _fix_cases(main: Baseline, is_fixed: np.ndarray) -> Baseline:
    """Return the baseline if these cases always passed, or always had their mean score."""
    counts, top = main.totals.counts, main.level_counts.shape[1] - 1
    means = np.ones(len(counts)) if main.scale is None else main.case_means
    level = (means * top).round().astype(int)
    sums, squares = (counts * (level / top) ** power for power in (1, 2))
    level_counts = counts[:, None] * np.eye(top + 1)[level]
    return replace(
        main,
        totals=RunMatrix(*np.where(is_fixed, [counts, sums, squares], main.totals)),
        level_counts=np.where(is_fixed[:, None], level_counts, main.level_counts),
        has_recent_failure=main.has_recent_failure & ~(is_fixed & (main.scale is None)),
    )
