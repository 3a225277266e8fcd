"""Rows that share a run, case, sample and criterion: copies, retries, repeats and conflicts."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.readers.scoring import Locator
from evalplan.tables.layout import RUN_KEY


def drop_copies(rows: pd.DataFrame, locate: Locator) -> pd.DataFrame:
    """Return `rows` without those that equal another in every column.

    Raises:
        InputError: Two rows have the same key and differ in another column.
    """
    key = [name for name in RUN_KEY if name in rows]
    if _is_unique(rows[name] for name in key):
        return rows
    rows = rows.drop_duplicates()
    conflicts = rows[rows.duplicated(key, keep=False)]
    if conflicts.empty:
        return rows
    group = conflicts[conflicts.groupby(key, observed=True, dropna=False, sort=False).ngroup() == 0]
    differing = [name for name in group if group[name].iloc[:2].nunique(dropna=False) > 1]
    advice = (
        "If they are repeats, number them in a column sample; if they are checks, name them in a "
        "column criterion; if they are different runs or cases, give each its own run_id or "
        "case_id."
    )
    if "judge" in group and group["judge"].nunique() > 1:
        judges = format_list(group["judge"].unique())
        advice = f'Choose a judge with `where={{"judge": "NAME"}}`: {judges}.'
    raise InputError(
        f"{locate(group.index[1])}: a duplicate of case {group['case_id'].iloc[0]!r} in run "
        f"{group['run_id'].iloc[0]!r} conflicts with {locate(group.index[0])}, which differs in "
        f"{format_list(differing)}. {advice}"
    )


def merge_retries(logs: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return harness logs in which those that share a `trial_id` form one run.

    A retry copies the finished trials into a new log and runs the others again. The newest log
    therefore replaces the trials of the earlier ones, and gives the run its id and its status.
    """
    indices = [index for index, log in enumerate(logs) if "trial_id" in log and len(log)]
    if all("timestamp" in logs[index] for index in indices):
        indices.sort(key=lambda index: logs[index]["timestamp"].max())
    logs = list(logs)
    first_log: dict[str, int] = {}
    successor: dict[int, int] = {}
    for index in indices:
        trial_ids = logs[index]["trial_id"].dropna().unique()
        for earlier in {first_log.setdefault(trial_id, index) for trial_id in trial_ids}:
            latest = _find_latest(earlier, successor)
            if latest != index:
                successor[latest] = index
    renamed: dict[str, str] = {}
    for earlier in reversed(indices):
        if earlier not in successor:
            continue
        log, later = logs[earlier], earlier
        latest_log = logs[_find_latest(earlier, successor)]
        renamed[log["run_id"].iloc[0]] = latest_log["run_id"].iloc[0]
        while later in successor:
            later = successor[later]
            log = log[~_get_trial_keys(log).isin(_get_trial_keys(logs[later]))]
        if "run_status" in log and "run_status" in latest_log:
            log = log.assign(run_status=_repeat_text(latest_log["run_status"].iloc[0], len(log)))
        logs[earlier] = log
    for index in indices:
        log = logs[index]
        if len(log) and (run_id := renamed.get(log["run_id"].iloc[0])):
            logs[index] = log.assign(run_id=_repeat_text(run_id, len(log)))
    return logs


def number_repeats(rows: pd.DataFrame, log_indices: np.ndarray) -> pd.DataFrame:
    """Return the rows of a wave, in which each occurrence of a case has its own `sample`.

    `log_indices` gives each row the index of its harness log, or -1 if it came from a table.
    """
    key = [name for name in ("case_id", "sample", "criterion", "judge") if name in rows]
    occurrence = rows.groupby([log_indices, *key], observed=True, dropna=False).cumcount()
    if "criterion" in rows and "sample" not in rows:
        groups = occurrence.groupby([log_indices, rows["case_id"]], observed=True)
        for _, group in groups:
            # If a trial lacks criteria, the nth row of each criterion is not of the same trial.
            if group.value_counts().nunique() > 1:
                occurrence[group.index] = _split_trials(rows.loc[group.index, key])
    trials = pd.DataFrame({
        "case_id": rows["case_id"], "log": log_indices,
        "sample": rows["sample"].cat.codes if "sample" in rows else 0, "occurrence": occurrence,
    })  # fmt: skip
    trial_index = trials.groupby(list(trials), observed=True).ngroup()
    numbers = trial_index.groupby(rows["case_id"], observed=True).rank(method="dense").astype(int)
    if "sample" not in rows and numbers.max() == 1:
        return rows
    names = [str(number) for number in range(1, numbers.max() + 1)]
    return rows.assign(sample=pd.Categorical.from_codes(numbers - 1, names))


def _split_trials(keys: pd.DataFrame) -> list[int]:
    """Return the trial of each row, where a new trial starts whenever a key repeats."""
    observed: set[tuple[str, ...]] = set()
    trial_indices, trial_index = [], 0
    for key in keys.astype(str).fillna("").itertuples(index=False):
        if key in observed:
            trial_index, observed = trial_index + 1, set()
        observed.add(key)
        trial_indices.append(trial_index)
    return trial_indices


def _find_latest(index: int, successor: dict[int, int]) -> int:
    while index in successor:
        index = successor[index]
    return index


def _get_trial_keys(log: pd.DataFrame) -> pd.MultiIndex:
    samples = log["sample"].astype(object).fillna("1") if "sample" in log else ["1"] * len(log)
    return pd.MultiIndex.from_arrays([log["case_id"].astype(object), samples])


def _repeat_text(text: str, count: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(count, np.int8), [text])


def _is_unique(columns: Iterable[pd.Series]) -> bool:
    """Return True only if no two rows are equal. An overflow can only give a false False."""
    key = np.zeros(1, np.int64)
    for column in columns:
        key = key * (len(column.cat.categories) + 1) + column.cat.codes.to_numpy()
    key.sort()
    return bool((key[1:] != key[:-1]).all())
