"""A comparison in which the cheap judge screens, and the expensive judge confirms each change."""

from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from evalplan.errors import HarnessError, InputError
from evalplan.parameters import DEFAULT_ALPHA, DEFAULT_POWER
from evalplan.readers.runs import read_runs
from evalplan.regression.comparison import Comparison, compare
from evalplan.runs import Runs


def compare_two_stage(
    baseline: Runs,
    cheap_baseline: Runs,
    cheap_candidate: Runs,
    confirm: Callable[[list[str]], Sequence[bool | None]],
    *,
    regression: float,
    alpha: float = DEFAULT_ALPHA,
    power: float = DEFAULT_POWER,
) -> Comparison:
    """Compare a candidate with a baseline, counting only the changes that both judges record.

    Args:
        baseline: One run of the main branch, graded by the expensive judge.
        cheap_baseline: The same answers, graded by the cheap judge.
        cheap_candidate: The candidate's answers to a random subset, graded by the cheap judge.
        confirm: Returns the expensive judge's verdicts on the candidate's answers to the given
            case ids, in order. It is called at most once.
        regression: The drop to detect, on the scale of both stages together. The plan gives it.
        alpha: The maximum type I error rate.
        power: The minimum probability that a drop of `regression` is not called clear.

    Returns:
        The result of `compare`. Its drop is smaller than the expensive judge's would be, because
        a change that the cheap judge misses is never confirmed.

    Example:
        >>> import pandas as pd
        >>> main, push = (
        ...     ep.read_runs(pd.DataFrame({"case_id": range(100), "passed": passed}))
        ...     for passed in ([True] * 100, [False] * 10 + [True] * 90)
        ... )
        >>> confirm = lambda ids: [False] * len(ids)
        >>> ep.compare_two_stage(main, main, push, confirm, regression=0.06).decision
        'regression'
    """
    baseline_verdicts = _extract_verdicts("baseline", baseline)
    screened = _extract_verdicts("cheap_candidate", cheap_candidate)
    screened = screened[screened.index.isin(baseline_verdicts.index)]
    if screened.empty:
        raise InputError("`baseline` and `cheap_candidate` have no case in common.")
    previous = _extract_verdicts("cheap_baseline", cheap_baseline).reindex(screened.index)
    changed_ids = screened.index[screened != previous].tolist()  # A missing verdict is a change.
    confirmed = list(confirm(changed_ids)) if changed_ids else []
    if len(confirmed) != len(changed_ids):
        raise HarnessError(
            f"`confirm` returned {len(confirmed)} verdicts for {len(changed_ids)} cases."
        )
    candidate_verdicts = baseline_verdicts[screened.index].to_dict()
    candidate_verdicts.update(zip(changed_ids, confirmed, strict=True))
    return compare(
        _build_run("main", baseline_verdicts.to_dict()),
        _build_run("push", candidate_verdicts),
        regression=regression,
        alpha=alpha,
        power=power,
    )


def _extract_verdicts(name: str, runs: Runs) -> pd.Series:
    if not isinstance(runs, Runs) or len(runs.run_ids) != 1 or runs.trial_counts.max() > 1:
        raise InputError(f"`{name}` must be one run from read_runs(), with one trial per case.")
    if runs.scale is not None:
        raise InputError(f"`{name}` must hold verdicts. Read its scores with `threshold`.")
    return pd.Series(runs.score_sums[0], runs.case_ids, dtype=float).where(runs.trial_counts[0] > 0)


def _build_run(run_id: str, verdicts: Mapping[str, object]) -> Runs:
    columns = {"run_id": run_id, "case_id": list(verdicts), "passed": list(verdicts.values())}
    return read_runs(pd.DataFrame(columns))
