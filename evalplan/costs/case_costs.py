"""The cost of one fresh trial of each case, from recorded usage."""

import numpy as np
import pandas as pd
import polars as pl

from evalplan.costs.aggregation import PRICE_KEYS, TIME_SUMS, TOKEN_SUMS, GroupSums, prepare_events
from evalplan.costs.pricing import UNPRICED, GroupPricer
from evalplan.readers.usage import Usage
from evalplan.readers.usage_events import add_default_columns
from evalplan.runs import Runs

# Calls with the same values here are assumed to cost the same where their own cost is unknown.
_CALL_TYPE = ["case_id", "role", "model"]
_TRIAL_KEY = ["run_id", "case_id", "sample"]


def compute_case_costs(
    usage: Usage, pricer: GroupPricer, run_ids: list[str], runs: Runs | None
) -> pd.DataFrame:
    """Return the mean `dollars` and `seconds` of a trial in the runs `run_ids`, by case id."""
    call_sums = GroupSums((*PRICE_KEYS, "case_id", "role", "status"), TOKEN_SUMS | TIME_SUMS)
    trial_sums = GroupSums(_TRIAL_KEY, {"calls": "sum"})
    for batch in usage.iterate_events():
        events = add_default_columns(batch).filter(
            pl.col("case_id").is_not_null(), pl.col("run_id").is_in(run_ids)
        )
        if len(events):
            # The latency of a batch or of a replay is not that of a fresh call.
            is_fresh = ~pl.col("batch") & (pl.col("status") != "cached")
            events = events.with_columns(seconds=pl.when(is_fresh).then("seconds"), batch=False)
            events = prepare_events(events, pricer.rates)
            call_sums.add_batch(events)
            trial_sums.add_batch(events)
    groups = pricer.assign_tariffs(call_sums.to_frame())
    groups["call_type"] = groups.groupby(_CALL_TYPE).ngroup()
    # Some harnesses record a replay with zero tokens, which is not the size of a fresh call.
    is_empty_replay = (groups["status"] == "cached") & (groups["input_tokens"] == 0)
    is_known = (groups["tariff"] != UNPRICED) & groups["has_token_counts"] & ~is_empty_replay
    by_type = groups.assign(known_calls=groups["calls"] * is_known).groupby("call_type")
    sums = by_type[["calls", "known_calls", "timed_calls", "seconds"]].sum()
    dollars = pd.Series(pricer.sum_dollars_by(groups[is_known], "call_type"), dtype=float)
    totals = pd.DataFrame({
        "dollars": dollars * sums["calls"] / sums["known_calls"],
        "seconds": sums["seconds"] * sums["calls"] / sums["timed_calls"].replace(0, np.nan),
    }).groupby(by_type["case_id"].first()).sum(skipna=False)  # fmt: skip
    return totals.div(_count_trials(trial_sums.to_frame(), runs), axis="index").astype(float)


def _count_trials(trials: pd.DataFrame, runs: Runs | None) -> pd.Series:
    """Return each case's trials: its distinct samples in a run, or its trials in `runs` if more."""
    counts = trials.groupby(["run_id", "case_id"]).size()
    if runs is not None and len(counts):
        recorded = runs.trials.groupby(["run", "case"]).size()
        run_codes = runs.run_ids.get_indexer(counts.index.get_level_values("run_id"))
        case_codes = runs.case_ids.get_indexer(counts.index.get_level_values("case_id"))
        index = pd.MultiIndex.from_arrays([run_codes, case_codes])
        counts = counts.clip(lower=recorded.reindex(index, fill_value=0).to_numpy())
    return counts.groupby("case_id").sum()
