"""The gate's saving and error rates, with simulated runs and pushes on suites of real size.

python benchmarks/gate.py DATA [RUN_COUNT...]

DATA holds the history_*/runs.csv files that real_suites.py names. The peer is the fixed paired test
(exact McNemar, or a t-test for scores) on trials that cycle through the suite in random order. It
is given the fewest pairs at which, in hindsight, it has 80% power for every shape, and pays only
for the candidate's trials.
"""

import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from real_suites import RealSuite, list_suites
from scipy import stats

import evalplan as ep
from evalplan.stats.allocation import allocate_in_order

HISTORY_COUNT, PUSH_COUNT, PEER_PUSH_COUNT = 6, 50, 1000
# Each shape's frequency, and its drop and churn as multiples of the target.
SHAPES = {
    "unchanged": (0.6, 0, 0),
    "churn": (0.3, 0, 0.5),
    "thin": (0.02, 1, 0),
    "random cases": (0.02, 1, 0),
    "one category": (0.02, 1, 0),
    "expensive cases": (0.02, 1, 0),
    "masked by fixes": (0.02, 1, 0.25),
}


def draw_push(suite: RealSuite, shape: str, rng: np.random.Generator):
    """Return a function from case indices to a push's scores on 0–1."""
    mean, (_, drop, churn) = suite.scores.mean(axis=1), SHAPES[shape]
    gain = min(churn * suite.regression * len(mean), (1 - mean).sum())
    loss = drop * suite.regression * len(mean) + gain
    rank = rng.random(len(mean))
    rank += {
        "one category": rng.permutation(len(mean))[suite.category],
        "expensive cases": -1e6 * suite.cost,
    }.get(shape, 0)
    broken = (
        np.full(len(mean), loss / mean.sum())
        if shape == "thin"
        else allocate_in_order(loss, mean, rank)
    )
    fixed = allocate_in_order(gain, 1 - mean, rng.random(len(mean)))

    def draw_scores(case: np.ndarray) -> np.ndarray:
        scores, uniform = suite.draw_scores(case, rng), rng.random((2, len(case)))
        return scores * (uniform[0] >= broken[case]) + (1 - scores) * (uniform[1] < fixed[case])

    return draw_scores


def count_peer_trials(suite: RealSuite) -> int:
    rng, count = np.random.default_rng(0), np.arange(1, 1001)
    critical_count, critical_t = (
        stats.binom.isf(0.05, np.arange(1001), 0.5),
        stats.t.isf(0.05, count.clip(2) - 1),
    )
    powers = []
    for shape in (name for name, (_, drop, _) in SHAPES.items() if drop):
        cases = [
            np.resize(rng.permutation(len(suite.cost)), len(count)) for _ in range(PEER_PUSH_COUNT)
        ]
        drops = np.array(
            [suite.draw_scores(case, rng) - draw_push(suite, shape, rng)(case) for case in cases]
        )
        if suite.scale is None:
            is_rejected = (drops > 0).cumsum(axis=1) > critical_count[(drops != 0).cumsum(axis=1)]
        else:
            mean = drops.cumsum(axis=1) / count
            variance = ((drops**2).cumsum(axis=1) / count - mean**2).clip(1e-12)
            is_rejected = mean * np.sqrt((count - 1) / variance) > critical_t
        powers.append(is_rejected.mean(axis=0))
    return int(np.append(np.min(powers, axis=0) >= 0.8, True).argmax()) + 1


def replay_suite(suite: RealSuite, run_count: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(run_count), []
    for _ in range(HISTORY_COUNT):
        gate = ep.Gate(suite.simulate_history(run_count, rng), suite.regression)
        for shape in np.repeat(list(SHAPES), PUSH_COUNT):
            draw_scores = draw_push(suite, shape, rng)
            verdict = gate.run(
                lambda ids, draw=draw_scores: suite.convert_scores(
                    draw(np.array(ids, int))
                ).tolist(),
                int(rng.integers(2**62)),
            )
            decisions = (verdict.decision == "regression", verdict.decision == "clear")
            rows.append((shape, *decisions, float(verdict.dollars), verdict.waves))
    table = (
        pd.DataFrame(rows, columns=["shape", "blocked", "clear", "cost", "waves"])
        .groupby("shape")
        .mean()
    )
    return table.loc[list(SHAPES)].assign(peer=count_peer_trials(suite), cases=len(suite.cost))


def main(data_directory: Path, run_count: int) -> None:
    suites, frequency = (
        list(list_suites(data_directory)),
        np.array([each[0] for each in SHAPES.values()]),
    )
    tables = joblib.Parallel(n_jobs=-1)(
        joblib.delayed(replay_suite)(each, run_count) for each in suites
    )
    means = {
        suite.name: table[["cases", "peer", "cost", "waves"]].T @ frequency
        for suite, table in zip(suites, tables, strict=True)
    }
    costs = pd.DataFrame(means).T.eval("saving = peer / cost")
    print(f"\n{run_count} runs of history. Cost is in trials of an average case.")
    print(costs.round(2).to_string())
    print(f"Geometric mean of the saving: {stats.gmean(costs['saving']):.2f}")
    print(
        pd.concat(tables)
        .groupby(level=0, sort=False)[["blocked", "clear"]]
        .mean()
        .round(3)
        .to_string()
    )


if __name__ == "__main__":
    for count in sys.argv[2:] or ["20"]:
        main(Path(sys.argv[1]), int(count))
