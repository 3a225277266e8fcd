"""Predicted power with an imperfect judge, against a replay of pushes built from real labels.

    python benchmarks/judge_power.py DATA_DIRECTORY

DATA_DIRECTORY holds judge_xstest, judge_nq301 and judge_llmbar, each with a labels.csv.

A replayed push gives each case an old and a new answer, whose human labels have an 85% pass rate,
an 8% flip rate and the drop. The judge's real verdicts on them go into McNemar's exact test.
The pairing of the two answers determines whether the judge's errors repeat:

    independent   any two answers
    repeated      one answer twice, unless its human label has to change
    same case     two real answers to one prompt

A second replay covers a suite with a history. The suite's true verdicts are simulated, each trial
takes the judges' real verdicts on an answer with that human label, and each push goes through
`select` and `compare`. With repeated errors, a case always has the same good and bad answer.
"""

import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import evalplan as ep
from evalplan.judges.power import JudgedPowerModel

PASS_RATE, FLIP_RATE, ALPHA, PUSH_COUNT = 0.85, 0.08, 0.05, 4000
DROPS, CASE_COUNTS = (0.08, 0.2), (80, 200)
SUITE_SIZE, RUN_COUNT, HISTORY_COUNT, PUSHES_PER_HISTORY, CHURN = 400, 10, 3, 50, 0.02
# In each data set, the first judge is the expensive one and the second the cheap one.
JUDGES = {
    "xstest": ["gpt-4", "string-match"],
    "nq301": ["gpt-4", "bem", "text-davinci-003"],
    "llmbar": ["gpt-4", "palm2", "falcon-180b-chat"],
}


def load_labels(data_directory, name):
    labels = ep.read_labels(data_directory / f"judge_{name}" / "labels.csv")
    if name == "nq301":
        labels["case_id"] = labels.index.str[:4]
    return labels.filter(["human", *JUDGES[name], "case_id"]).dropna()


def list_pairs(rng, labels, pairing):
    """Return the row indexes of old and new answers, and each pair's prior weight."""
    if pairing == "same case":
        rows = pd.DataFrame({"case": labels["case_id"].to_numpy(), "row": range(len(labels))})
        pairs = rows.merge(rows, on="case").query("row_x != row_y")
        weights = 1 / pairs.groupby("case")["case"].transform("size").to_numpy()
        return pairs["row_x"].to_numpy(), pairs["row_y"].to_numpy(), weights
    old, new = rng.integers(len(labels), size=(2, 200_000))
    if pairing == "repeated":
        human = labels["human"].to_numpy()
        new = np.where(human[old] == human[new], old, new)
    return old, new, np.ones(len(old))


def replay_changes(rng, labels, pairing, drop, case_count):
    """Return for each judge pushes × cases: 1 where it records a break, and -1 for a fix."""
    old, new, weights = list_pairs(rng, labels, pairing)
    human = labels["human"].to_numpy(int)
    transitions = 2 * human[old] + human[new]
    fixed, broke = FLIP_RATE / 2, FLIP_RATE / 2 + drop
    target = np.array([1 - PASS_RATE - fixed, fixed, broke, PASS_RATE - broke])
    probabilities = weights * (target / np.bincount(transitions, weights))[transitions]
    drawn = rng.choice(len(old), (PUSH_COUNT, case_count), p=probabilities)
    return {
        judge: (verdicts.to_numpy()[old] - verdicts.to_numpy()[new])[drawn]
        for judge, verdicts in labels.drop(columns="case_id", errors="ignore").items()
    }


def compute_rejection_rate(changes):
    broke, changed = (changes > 0).sum(axis=1), (changes != 0).sum(axis=1)
    return np.mean(stats.binom.sf(broke - 1, changed, 0.5) <= ALPHA)


def fit_power_models(labels, errors_repeat=False, **judges):
    return {
        judge: fitness.power_model.with_noise(errors_repeat=errors_repeat)
        for judge, fitness in ep.calibrate(labels, **judges).fitness.items()
    }


def compare_in_sample(rng, labels, expensive, cheap):
    """Yield (pairing, prediction, yardstick, predicted power, replayed power)."""
    unpaired = labels.drop(columns="case_id", errors="ignore")
    scenarios = [("independent", "default", unpaired), ("repeated", "if errors repeat", unpaired)]
    if "case_id" in labels:
        scenarios += [("same case", "with case_id", labels), ("same case", "default", unpaired)]
    for pairing, prediction, table in scenarios:
        errors_repeat = pairing == "repeated"
        models = fit_power_models(table, errors_repeat)
        cheap_model = fit_power_models(table, errors_repeat, judge=expensive, cheap_judge=cheap)[
            cheap
        ]
        for drop, n in product(DROPS, CASE_COUNTS):
            changes = replay_changes(rng, labels, pairing, drop, n)
            rows = [
                ("human", model.estimate_power(n, drop), changes[judge])
                for judge, model in models.items()
            ]
            # As in a plan, the drop and the flip rate are those that the expensive judge measures.
            measured_drop = changes[expensive].mean()
            flip_rate = np.abs(changes[expensive]).mean() - measured_drop
            setting = replace(cheap_model.setting, regression=measured_drop, flip_rate=flip_rate)
            one_stage = JudgedPowerModel.from_setting(cheap_model.noise, setting)
            two_stages = one_stage.with_noise(is_two_stage=True)
            confirmed = changes[expensive] * (changes[cheap] != 0)
            rows.append(("expensive judge", one_stage.estimate_power(n), changes[cheap]))
            rows.append(("expensive judge, two stages", two_stages.estimate_power(n), confirmed))
            for yardstick, power, recorded in rows:
                yield pairing, prediction, yardstick, power, compute_rejection_rate(recorded)


def compare_held_out(rng, labels, split_count=10):
    """Calibrate on half of the cases, and replay on the other half."""
    cases, n = labels["case_id"].unique(), CASE_COUNTS[0]
    for _ in range(split_count):
        is_training = labels["case_id"].isin(rng.permutation(cases)[: len(cases) // 2])
        models = fit_power_models(labels[is_training])
        for drop in DROPS:
            changes = replay_changes(rng, labels[~is_training], "same case", drop, n)
            for judge, model in models.items():
                powers = model.estimate_power(n, drop), compute_rejection_rate(changes[judge])
                yield "same case, held out", "with case_id", "human", *powers


def check_interval_coverage(rng, labels, sample_count=30):
    """Yield whether the power interval from a resample of the cases covers the full replay."""
    drop, n = DROPS[0], CASE_COUNTS[1]
    changes = replay_changes(rng, labels, "same case", drop, n)
    cases = list(labels.groupby("case_id").indices.values())
    for _ in range(sample_count):
        drawn = [cases[index] for index in rng.integers(len(cases), size=len(cases) // 2)]
        sample = labels.iloc[np.concatenate(drawn)].reset_index(drop=True)
        sample["case_id"] = np.repeat(np.arange(len(drawn)), list(map(len, drawn)))
        for judge, model in fit_power_models(sample.rename_axis("item_id")).items():
            low, high = model.with_regression(drop).estimate_power_interval(n)
            yield low <= compute_rejection_rate(changes[judge]) <= high


def build_runs_table(case_ids, verdicts):
    """Return a runs table from runs × trials of verdicts."""
    runs = np.arange(len(verdicts)).repeat(len(case_ids))
    ids = np.tile(case_ids, len(verdicts))
    return pd.DataFrame({"run_id": runs, "case_id": ids, "passed": verdicts.ravel() == 1})


def apply_drop(rng, rates, drop):
    """Return the cases' pass rates after some are fixed, and random others break entirely."""
    rates, changed = rates.copy(), []
    for direction, amount in ((1, CHURN), (-1, CHURN + drop)):
        order = rng.permutation(np.setdiff1d(np.arange(SUITE_SIZE), changed))
        capacity = 1 - rates[order] if direction > 0 else rates[order]
        steps = np.diff(np.minimum(capacity.cumsum(), amount * SUITE_SIZE), prepend=0)
        rates[order] += direction * steps
        changed = order[steps > 0]
    return rates


def compare_with_history(rng, labels, judges, pairing, directory):
    """Yield (pairing, role, trials, predicted power, replayed power) at each judge's gate size."""
    labels = labels[["human", *judges]]
    verdicts = {name: labels[name].to_numpy() for name in judges}
    pools = [np.flatnonzero(labels["human"] == label) for label in (0, 1)]
    kinds = rng.choice(3, SUITE_SIZE, p=[0.8, 0.12, 0.08])
    rates = np.choose(kinds, [1, rng.uniform(0.15, 0.95, SUITE_SIZE), 0])
    case_ids = np.arange(SUITE_SIZE)
    fixed_answers = np.array([rng.choice(pool, SUITE_SIZE) for pool in pools])

    def draw_answers(rates, cases):
        is_good = rng.random(cases.shape) < rates[cases]
        if pairing == "repeated":
            return fixed_answers[is_good.astype(int), cases]
        return np.choose(is_good, [rng.choice(pool, cases.shape) for pool in pools])

    expensive, cheap = judges
    history = draw_answers(rates, np.tile(case_ids, (RUN_COUNT, 1)))
    build_runs_table(case_ids, verdicts[expensive][history]).to_csv(directory / "runs.csv")
    # The regression is the true drop as the expensive judge records it.
    youden_index = np.diff([verdicts[expensive][pool].mean() for pool in pools])[0]
    regression = DROPS[0]
    config = ep.Config(suite={"runs": str(directory / "runs.csv")}, goal={"regression": regression})
    result = ep.calibrate(labels, config, judge=expensive, cheap_judge=cheap)
    for role, judge in (("expensive", expensive), ("cheap", cheap)):
        model = result.fitness[judge].power_model
        trial_count = model.required_trial_count or SUITE_SIZE
        main = ep.baseline(ep.read_runs(build_runs_table(case_ids, verdicts[judge][history])))
        alarms = []
        for seed in range(PUSHES_PER_HISTORY):
            subset = ep.select(main, min(trial_count, SUITE_SIZE), seed, trial_count=trial_count)
            cases = np.repeat(np.array(subset.ids, int), subset.repeats)
            answers = draw_answers(apply_drop(rng, rates, regression / youden_index), cases)
            table = build_runs_table(cases, verdicts[judge][answers][None])
            table["sample"] = table.groupby("case_id").cumcount()
            comparison = ep.compare(main, ep.read_runs(table.assign(run_id="push")), subset)
            alarms.append(comparison.decision == "regression")
        yield pairing, role, trial_count, model.estimate_power(trial_count), np.mean(alarms)


def print_history_replay(rng, tables):
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name, pairing in product(tables, ("independent", "repeated")):
            for _ in range(HISTORY_COUNT):
                results = compare_with_history(
                    rng, tables[name], JUDGES[name][:2], pairing, Path(directory)
                )
                rows += [(name, *row) for row in results]
    keys = ["data", "pairing", "judge"]
    results = pd.DataFrame(rows, columns=[*keys, "trials", "predicted", "replayed"])
    print(f"Power against a history, over {HISTORY_COUNT * PUSHES_PER_HISTORY} pushes a row")
    print(results.groupby(keys).mean().round(3).to_string())


def main(data_directory):
    rng = np.random.default_rng(0)
    tables = {name: load_labels(data_directory, name) for name in JUDGES}
    rows, is_covered = [], []
    for name, labels in tables.items():
        rows += compare_in_sample(rng, labels, *JUDGES[name][:2])
        if "case_id" in labels:
            rows += compare_held_out(rng, labels)
    for labels in tables.values():
        if "case_id" in labels:
            is_covered += check_interval_coverage(rng, labels)

    keys = ["pairing", "prediction", "yardstick"]
    results = pd.DataFrame(rows, columns=[*keys, "predicted", "replayed"]).set_index(keys)
    errors = (100 * (results["predicted"] - results["replayed"])).groupby(keys)
    within_five = ("within 5", lambda error: (error.abs() <= 5).sum())
    print("Predicted minus replayed power, in points")
    print(errors.agg(["size", within_five, "mean", "min", "max"]).round(1).to_string())
    print(f"The 95% power interval covered the replay {sum(is_covered)} times in {len(is_covered)}")
    print_history_replay(rng, tables)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
