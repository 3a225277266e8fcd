"""Which trials of two sets of runs are comparable: the same judge and the same criteria."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.runs import Runs

_JudgesByCriterion = dict[str, set[str]]


def align_candidate(baseline_runs: Runs, candidate: Runs) -> pd.DataFrame:
    """Return the candidate's trials, with `case_id`, `score` on 0–1 or NaN, and `weight`.

    A replayed answer has no score. A trial that lacks a criterion of the case's newest baseline run
    has no score, unless it failed. A criterion that the baseline lacks is left out of a mean score,
    which it would shift.
    """
    if baseline_runs.scale != candidate.scale:
        raise InputError(
            f"the baseline has `scale={baseline_runs.scale and tuple(baseline_runs.scale)}` and "
            f"the candidate {candidate.scale and tuple(candidate.scale)}. Read both with the same "
            "one."
        )
    candidate = align_criteria(baseline_runs, candidate)
    trials = candidate.trials
    is_fresh = ~(trials["cached"].to_numpy() & marks_replayed_answers(candidate))
    return pd.DataFrame({
        "case_id": candidate.case_ids[trials["case"]],
        "score": trials["score"].where(is_fresh).to_numpy(),
        "weight": compute_trial_weights(candidate) * is_fresh,
    })  # fmt: skip


def marks_replayed_answers(runs: Runs) -> bool:
    """Return whether `trials["cached"]` marks replayed answers, and not just cached verdicts."""
    return "replayed" in runs.table or "harness" in runs.table


def align_criteria(reference: Runs, runs: Runs) -> Runs:
    """Return `runs` with an unscored row for each criterion of `reference` that a trial lacks."""
    if "criterion" not in reference.table or "criterion" not in runs.table:
        return runs
    scored = reference.table.dropna(subset=["criterion", reference.metric_column])
    run = scored["run_id"].cat.codes
    is_newest = run == run.groupby(scored["case_id"], observed=True).transform("max")
    expected = scored.loc[is_newest, ["case_id", "criterion"]].drop_duplicates()
    table = runs.table
    dtypes = table.dtypes[["case_id", "criterion"]].to_dict()
    criteria = dtypes["criterion"].categories.union(expected["criterion"].cat.categories)
    dtypes["criterion"] = pd.CategoricalDtype(criteria)
    expected = expected[expected["case_id"].isin(runs.case_ids)].astype(object).astype(dtypes)
    table = table.assign(criterion=table["criterion"].cat.set_categories(criteria))
    trial_key = [name for name in ("run_id", "case_id", "sample") if name in table]
    required = table[trial_key].drop_duplicates().merge(expected, on="case_id")
    table = table.merge(required, how="outer", on=[*trial_key, "criterion"], indicator=True)
    origin = table.pop("_merge")
    for name in {"cached", "replayed"} & set(table):
        # An added row must not make a replayed trial look fresh.
        table[name] = table[name].fillna(True).astype(bool)
    if runs.scale is not None:
        table = table[(origin != "left_only") | ~table["case_id"].isin(expected["case_id"])]
    return replace(runs, table=table)


def compute_trial_weights(runs: Runs) -> np.ndarray:
    """Return each trial's weight in the statistics: 0 without a score, and otherwise at most 1.

    A missing criterion removes a pass from the count and leaves a failure in, which would look
    like a drop. So each run gives up the same fraction of its failures, taken from those that also
    lack a criterion. Criteria that are skipped only after a failure therefore cost nothing.
    """
    trials = runs.trials
    is_scored, run = trials["score"].notna().to_numpy(), trials["run"].to_numpy()
    if runs.scale is not None or "criterion" not in runs.table:
        return is_scored.astype(float)
    fraction = trials["scored_fraction"].to_numpy()
    is_failed, is_open = (trials["score"] == 0).to_numpy(), ~is_scored & (fraction > 0)

    def count_by_run(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(run, is_counted)[run]

    kept = 1 - count_by_run(is_open) / count_by_run(~is_failed & (fraction > 0)).clip(1)
    # A failure is already lost when its own criterion is the missing one.
    kept **= 1 - len(trials) / len(runs.table)
    is_incomplete = is_failed & (fraction < 1)
    removed = (1 - kept) * count_by_run(is_failed) / count_by_run(is_incomplete).clip(1)
    return np.where(is_incomplete, 1 - removed.clip(max=1), is_scored)


def find_current_inputs(runs: Runs, run_indices: np.ndarray) -> np.ndarray:
    """Return runs × cases: whether the case had the same input as in the newest of these runs."""
    is_current = np.ones((len(runs.run_ids), len(runs.case_ids)), bool)
    if "input_hash" in runs.table:
        rows = pd.DataFrame(
            {name: runs.table[name].cat.codes for name in ("run_id", "case_id", "input_hash")}
        )
        rows = rows[(rows["input_hash"] >= 0) & rows["run_id"].isin(run_indices)].sort_values(
            "run_id", kind="stable"
        )
        newest = rows["run_id"] == rows.groupby("case_id")["run_id"].transform("max")
        old = rows.merge(
            rows.loc[newest, ["case_id", "input_hash"]].drop_duplicates(), how="left_anti"
        )
        is_current[old["run_id"], old["case_id"]] = False
    return is_current


def find_edited_cases(baseline_runs: Runs, candidate: Runs) -> pd.Index:
    """Return the candidate's cases whose input differs from the baseline's newest."""
    if "input_hash" not in baseline_runs.table or "input_hash" not in candidate.table:
        return candidate.case_ids[:0]
    now = candidate.get_latest("input_hash")
    before = baseline_runs.get_latest("input_hash").reindex(now.index, fill_value="")
    return now.index[(now != before) & (now != "") & (before != "")]


def find_other_judge_runs(history: Runs, run_indices: np.ndarray) -> np.ndarray:
    """Return, for each of these runs, whether its judge differs from that of the newest."""
    judges = _list_judges(history)
    newest = _merge_newest([judges[index] for index in run_indices])
    return np.array([bool(_find_other_judges(newest, judges[index])) for index in run_indices])


def check_same_judge(baseline_runs: Runs, candidate: Runs) -> None:
    """Raise InputError if the judges differ, since a drop could then be the judge's."""
    known = _merge_newest(_list_judges(baseline_runs))
    for run in _list_judges(candidate):
        if others := _find_other_judges(known, run):
            raise InputError(
                f"the baseline was graded by {format_list(sorted(set().union(*known.values())))} "
                f"and the candidate by {format_list(sorted(others))}, so a drop could be the "
                "judge's. Grade main again with the new judge, and check it with `evalplan drift`."
            )


def _list_judges(runs: Runs) -> list[_JudgesByCriterion]:
    judges: list[_JudgesByCriterion] = [defaultdict(set) for _ in runs.run_ids]
    if "judge" in runs.table:
        columns = [name for name in ("run_id", "criterion", "judge") if name in runs.table]
        rows = runs.table[columns].dropna(subset="judge").drop_duplicates()
        for run, row in zip(rows["run_id"].cat.codes, rows.to_dict("records"), strict=True):
            judges[run][str(row.get("criterion"))].add(row["judge"])
    return judges


def _find_other_judges(known: _JudgesByCriterion, run: _JudgesByCriterion) -> set[str]:
    """Return the judges in `run` that `known` does not use for the same criterion."""
    all_known = set().union(*known.values())
    others = (judges - known.get(criterion, all_known) for criterion, judges in run.items())
    return set().union(*others) if known else set()


def _merge_newest(judges: list[_JudgesByCriterion]) -> _JudgesByCriterion:
    return {criterion: names for run in judges for criterion, names in run.items()}
