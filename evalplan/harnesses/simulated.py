"""A simulated harness for the worked example, to try the gate without calling a model.

evalplan gate --runs data/runs.csv -- python -m evalplan.harnesses.simulated --drop 0.12
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from evalplan.bundle import example_path
from evalplan.errors import InputError
from evalplan.readers.runs import read_runs
from evalplan.runs import Runs
from evalplan.tables.output import write_text


def simulate_trials(
    history: Runs, ids: Sequence[str], drop: float, seed: int, wave: int | None = None
) -> pd.DataFrame:
    """Return one independent trial for each of `ids`, from a push that lowers the metric by `drop`.

    Each trial is drawn from the case's trials in `history`. `seed` chooses the cases that the push
    breaks, which then get the lowest score. `wave` seeds the draws; None uses fresh entropy.
    """
    means = history.score_sums.sum(axis=0) / np.maximum(history.trial_counts.sum(axis=0), 1)
    order = np.random.default_rng(seed).permutation(len(means))
    remaining_loss = drop * len(means) - (np.cumsum(means[order]) - means[order])
    break_probability = np.zeros(len(means))
    break_probability[order] = np.clip(remaining_loss / np.maximum(means[order], 1e-12), 0, 1)

    rng = np.random.default_rng(None if wave is None else [seed, wave])
    trials = history.trials.dropna(subset="score")
    past_scores = {case: group.to_numpy() for case, group in trials.groupby("case")["score"]}
    scores = np.full(len(ids), np.nan)
    for index, case in enumerate(history.case_ids.get_indexer(ids)):
        if case in past_scores:
            is_broken = rng.random() < break_probability[case]
            scores[index] = 0 if is_broken else rng.choice(past_scores[case])

    results = pd.DataFrame({"case_id": ids})
    results["sample"] = results.groupby("case_id").cumcount() + 1
    if history.scale is None:
        return results.assign(passed=pd.array(scores, dtype="Int8"))
    low, high = history.scale
    return results.assign(score=low + scores * (high - low))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drop", type=float, default=0, help="the true drop, such as 0.12")
    parser.add_argument("--runs", default=example_path("runs.csv"), help="the history to imitate")
    parser.add_argument("--seed", type=int, default=0, help="which push to simulate")
    parser.add_argument(
        "--scale",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="write scores on this scale, of which --drop is then a fraction",
    )
    options = parser.parse_args()
    if "EVALPLAN_CASES" not in os.environ:
        parser.error("this is a command for the gate to run: evalplan gate -- COMMAND")
    if not 0 <= options.drop <= 1:
        parser.error("--drop must be between 0 and 1, such as 0.12")
    if options.seed < 0:
        parser.error("--seed must not be negative")
    try:
        history = read_runs(options.runs, scale=options.scale and tuple(options.scale))
    except InputError as error:
        parser.error(str(error))
    ids = Path(os.environ["EVALPLAN_CASES"]).read_text(encoding="utf-8").splitlines()
    wave = int(os.environ["EVALPLAN_WAVE"]) if "EVALPLAN_WAVE" in os.environ else None
    results = simulate_trials(history, ids, options.drop, options.seed, wave)
    write_text(os.environ["EVALPLAN_RESULTS"], results.to_csv(index=False))


if __name__ == "__main__":
    main()
