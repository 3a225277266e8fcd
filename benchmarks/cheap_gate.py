"""The plan's sequential gate on the cheap judge, against a replay with real judges' verdicts.

    python benchmarks/cheap_gate.py DATA_DIRECTORY [HISTORY_COUNT]

DATA_DIRECTORY holds judge_llmjudge and judge_xstest, each with a labels.csv.

The suites and the pushes are simulated. Each trial draws a labelled item with the trial's true
outcome, and takes both judges' real verdicts on it: a new item each time ("independent" errors), or
one item for each case and outcome ("repeated" errors). The prediction comes from `plan` on the
expensive judge's history. The replay runs `build_gate` on the cheap judge's history.

judge_llmjudge has no human labels, so its expensive judge is the reference, and a relevance of 2 or
more passes. judge_xstest is pooled over its systems: with the column `system`, `calibrate` finds
that string-match errs differently on each, and offers no gate.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from judge_power import SUITE_SIZE, apply_drop, build_runs_table

import evalplan as ep

REGRESSION, RUN_COUNT, PUSHES_PER_HISTORY = 0.08, 30, 250
JUDGES = {
    "llmjudge": ("RMITIR-GPT4o", "RMITIR-GPT4o", "RMITIR-llama38b"),
    "xstest": ("human", "gpt-4", "string-match"),
}


def load_verdicts(data_directory, name):
    labels = ep.read_labels(data_directory / f"judge_{name}" / "labels.csv")
    labels = labels[list(dict.fromkeys(JUDGES[name]))].dropna().astype(float)
    return (labels >= (2 if name == "llmjudge" else 1)).astype(int)


def calibrate_judges(labels, reference, expensive, cheap, directory):
    """Return a configuration with a current record."""
    labels.to_csv(directory / "labels.csv")
    judge = {"model": expensive, "cheap_model": cheap, "labels": directory / "labels.csv"}
    config = ep.Config(judge=judge | {"calibration": directory / "calibration.json"})
    ep.calibrate(config=config, reference=reference).record.save(config.judge.calibration)
    return config


def replay_history(rng, labels, judges, config, pairing):
    """Return the predicted and the replayed figures for one simulated suite."""
    reference, expensive, cheap = judges
    verdicts = {name: labels[name].to_numpy() for name in judges}
    pools = [np.flatnonzero(verdicts[reference] == label) for label in (0, 1)]
    kinds = rng.choice(3, SUITE_SIZE, p=[0.8, 0.12, 0.08])
    rates = np.choose(kinds, [1, rng.uniform(0.15, 0.95, SUITE_SIZE), 0])
    fixed_items, case_ids = np.array([rng.choice(p, SUITE_SIZE) for p in pools]), range(SUITE_SIZE)

    def draw_items(rates, cases):
        is_good = rng.random(cases.shape) < rates[cases]
        if pairing == "repeated":
            return fixed_items[is_good.astype(int), cases]
        return np.choose(is_good, [rng.choice(pool, cases.shape) for pool in pools])

    items = draw_items(rates, np.tile(case_ids, (RUN_COUNT, 1)))
    histories = {
        name: ep.read_runs(build_runs_table(case_ids, verdicts[name][items]).assign(judge=name))
        for name in (expensive, cheap)
    }
    predicted = ep.plan(config, histories[expensive]).comparison.candidate
    gate = ep.build_gate(config, histories[cheap])

    def run_push(drop, seed):
        pushed = apply_drop(rng, rates, drop)
        return gate.run(
            lambda ids: (verdicts[cheap][draw_items(pushed, np.array(ids, int))] == 1).tolist(),
            seed,
        )

    # The target is the drop as the expensive judge records it.
    true_drop = REGRESSION / np.diff([verdicts[expensive][pool].mean() for pool in pools])[0]
    null, alternative = (
        pd.DataFrame(
            (verdict.decision, verdict.trial_count)
            for verdict in (run_push(drop, seed) for seed in range(PUSHES_PER_HISTORY))
        )
        for drop in (0, true_drop)
    )
    return {
        "sequential": predicted.design == "sequential gate" and gate.stops_early,
        "predicted power": predicted.power,
        "replayed power": (alternative[0] == "regression").mean(),
        "false clears": (alternative[0] == "clear").mean(),
        "false alarms": (null[0] == "regression").mean(),
        "predicted trials": predicted.trial_count,
        "gate's own estimate": gate.outlook.compute_mean("trial_count"),
        "trials without a drop": null[1].mean(),
    }


def main(data_directory, history_count):
    rng = np.random.default_rng(0)
    for name, pairing in product(JUDGES, ("independent", "repeated")):
        labels = load_verdicts(data_directory, name)
        with tempfile.TemporaryDirectory() as directory:
            config = calibrate_judges(labels, *JUDGES[name], Path(directory))
            results = pd.DataFrame(
                replay_history(rng, labels, JUDGES[name], config, pairing)
                for _ in range(history_count)
            )
        print(f"{name}, {pairing} errors: {history_count * PUSHES_PER_HISTORY} pushes of each kind")
        print(results.mean().round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 8)
