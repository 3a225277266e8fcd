"""Coverage, drift error rates and power for judges that give scores.

    python benchmarks/judge_scores.py coverage
    python benchmarks/judge_scores.py drift
    python benchmarks/judge_scores.py power DATA

DATA is a directory with judge_llmjudge/labels.csv. Everything else is simulated.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import evalplan as ep
from evalplan.judges.power import PowerSetting
from evalplan.judges.version_pairs import build_version_pair
from evalplan.stats.confusion import SamplingDesign
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior

COVERAGE_SAMPLES, DRIFT_SAMPLES, PUSH_COUNT = 1000, 400, 200
CLUSTER_SIZE, SUITE_SIZE, RUN_COUNT = 5, 400, 10


def simulate_scores(rng, name, count):
    """Return the reference's scores and a judge's, on 0–1."""
    skewed = rng.choice(5, count, p=[0.03, 0.05, 0.12, 0.3, 0.5]) / 4
    noise = rng.normal(size=count)
    match name:
        case "ordinal":
            return skewed, np.round(4 * (0.2 + 0.7 * skewed + 0.12 * noise)).clip(0, 4) / 4
        case "rare gross errors":
            return skewed, np.where(rng.random(count) < 0.05, rng.integers(0, 5, count) / 4, skewed)
        case "clustered":
            noise = 0.7 * noise + 0.7 * rng.normal(size=count // CLUSTER_SIZE).repeat(CLUSTER_SIZE)
    reference = rng.beta(4, 2, count)
    return reference, (0.1 + 0.8 * reference + 0.1 * noise).clip(0, 1)


def measure_coverage():
    statistics = ScoreMoments.compute_kappa, ScoreMoments.compute_slope
    print("scores, items: coverage of kappa and of the slope")
    for name in ("ordinal", "continuous", "rare gross errors", "clustered"):
        rng = np.random.default_rng(0)
        pool = simulate_scores(rng, name, 500_000)
        moments = fit_score_posterior(pool, SamplingDesign(np.ones(500_000))).moments
        for count in (50, 200):
            clusters = np.arange(count) // CLUSTER_SIZE if name == "clustered" else None
            design, hits = SamplingDesign(np.ones(count), clusters), np.zeros(2)
            for _ in range(COVERAGE_SAMPLES):
                posterior = fit_score_posterior(simulate_scores(rng, name, count), design)
                for index, statistic in enumerate(statistics):
                    low, high = posterior.estimate(statistic).interval
                    hits[index] += low <= statistic(moments) <= high
            print(f"{name}, {count}:", *(f"{x:.1%}" for x in hits / COVERAGE_SAMPLES), flush=True)


def simulate_versions(rng, name, count):
    """Return the reference and two versions. Each change equals its default tolerance."""
    reference = rng.integers(0, 5, count) / 4

    def grade(slope=0.6, deviation=0.05):
        return 0.5 + slope * (reference - 0.5) + deviation * 3**0.5 * rng.uniform(-1, 1, count)

    old = grade()
    changed = {
        "unchanged": grade(),
        "unchanged, with rare errors": np.where(rng.random(count) < 0.05, 1 - old, old),
        "mean": grade() + 0.05,
        "slope": grade(slope=0.45),
        "error": grade(deviation=0.1),
    }
    if name == "unchanged, with rare errors":
        old = np.where(rng.random(count) < 0.05, 1 - old, old)
    return {"reference": reference, "old": old, "new": changed[name]}


def measure_drift_errors():
    setting = PowerSetting(None, 0.85, 0.08, 0.08, 0.05, 0.8)
    scenarios = [("unchanged", 60), ("unchanged", 300), ("unchanged, with rare errors", 300)]
    for name, count in [*scenarios, ("mean", 1000), ("slope", 1000), ("error", 1000)]:
        rng, decisions = np.random.default_rng(0), Counter()
        for _ in range(DRIFT_SAMPLES):
            inputs = simulate_versions(rng, name, count)
            pair = build_version_pair(pd.RangeIndex(count), inputs, None, (0, 1), 0.08)
            decisions[pair.test_changes(setting, 0.15, 0.05).decision] += 1
        rates = {decision: f"{n / DRIFT_SAMPLES:.1%}" for decision, n in sorted(decisions.items())}
        print(f"{name}, {count}:", rates, flush=True)


def replay_power(data_directory):
    """Grade a simulated suite with real judges' scores, drawn anew for each trial."""
    labels = ep.read_labels(Path(data_directory, "judge_llmjudge/labels.csv")).dropna()
    reference, scale = "RMITIR-GPT4o", (0, 3)
    ids = pd.Index([f"case-{index}" for index in range(SUITE_SIZE)])
    for judge in ("RMITIR-llama38b", "willia-umbrela1"):
        rng = np.random.default_rng(0)
        table = pd.crosstab(labels[reference], labels[judge], normalize="index").cumsum(axis=1)
        levels = rng.choice(4, SUITE_SIZE, p=[0.05, 0.1, 0.35, 0.5])

        def draw_truth(levels, rng=rng):
            return (levels + rng.choice([-1, 0, 1], len(levels), p=[0.1, 0.8, 0.1])).clip(0, 3)

        def grade(truth, rng=rng, table=table):
            return (rng.random((len(truth), 1)) > table.to_numpy()[truth, :3]).sum(axis=1)

        truths = np.concatenate([draw_truth(levels) for _ in range(RUN_COUNT)])
        run_ids = np.arange(RUN_COUNT).repeat(SUITE_SIZE)
        history = pd.DataFrame({"run_id": run_ids, "case_id": np.tile(ids, RUN_COUNT)})
        with tempfile.TemporaryDirectory() as directory:
            history.assign(score=truths).to_csv(path := Path(directory, "runs.csv"), index=False)
            config = ep.Config().replace(suite={"runs": [path], "scale": scale})
            result = ep.calibrate(labels[[reference, judge]], config, reference=reference)
        fitness, churn = result.fitness[judge], config.goal.churn
        main = ep.baseline(ep.read_runs(history.assign(score=grade(truths)), scale=scale))
        size, detections = fitness.cases_needed, 0
        for seed in range(PUSH_COUNT):
            # Cases collapse to 0 until the mean has dropped by the target, and a few are fixed.
            pushed, order = draw_truth(levels), rng.permutation(SUITE_SIZE)
            total = pushed.sum() - 0.08 * 3 * SUITE_SIZE
            low = np.flatnonzero(levels < 2)
            pushed[rng.choice(low, round(churn * SUITE_SIZE), replace=False)] = 3
            pushed[order[pushed.sum() - pushed[order].cumsum() >= total - 1]] = 0
            subset = ep.select(main, min(size, SUITE_SIZE), seed, trial_count=size)
            case_ids = np.repeat(subset.ids, subset.repeats)
            scores = grade(pushed[ids.get_indexer(case_ids)])
            rows = pd.DataFrame({"case_id": case_ids, "score": scores})
            rows["sample"] = rows.groupby("case_id").cumcount()
            comparison = ep.compare(main, ep.read_runs(rows, scale=scale), subset=subset)
            detections += comparison.decision == "regression"
        predicted = fitness.power_model.estimate_power(size)
        print(f"{judge}, {size} trials: predicted {predicted:.0%}, replayed", end=" ")
        print(f"{detections / PUSH_COUNT:.0%}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["coverage"]:
            measure_coverage()
        case ["drift"]:
            measure_drift_errors()
        case ["power", data_directory]:
            replay_power(data_directory)
        case _:
            sys.exit(__doc__)
