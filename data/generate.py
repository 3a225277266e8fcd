"""Write the worked example's files. Everything here is simulated, from fixed seeds.

python data/generate.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

CASES, NIGHTS = 400, 30
FIRST_NIGHT = pd.Timestamp("2026-11-01 02:00", tz="UTC")
CATEGORIES = {
    "billing": 120,
    "shipping": 100,
    "returns": 80,
    "account": 60,
    "safety": 32,
    "legal": 8,
}


def simulate_runs() -> pd.DataFrame:
    """Thirty nights of an unchanged system: about 85% pass, and about 4% flip between nights."""
    rng = np.random.default_rng(1)
    stable, flaky, failing = np.full(316, 0.999), np.linspace(0.12, 0.97, 44), np.full(40, 0.003)
    rate = rng.permutation(np.concatenate([stable, flaky, failing]))
    category = np.repeat(list(CATEGORIES), list(CATEGORIES.values()))
    night, case = np.divmod(np.arange(NIGHTS * CASES), CASES)
    times = FIRST_NIGHT + pd.to_timedelta(night, "D")
    return pd.DataFrame({
        "run_id": times.strftime("night-%m-%d"),
        "timestamp": times.strftime("%Y-%m-%dT%H:%MZ"),
        "case_id": [f"{category[c]}-{c:03}" for c in case],
        "category": category[case],
        "passed": (rng.random(len(case)) < rate[case]).astype(int),
    })  # fmt: skip


def simulate_labels() -> pd.DataFrame:
    """A slice of answers with a simulated reference label, and three judges' verdicts on them."""
    rng = np.random.default_rng(2)
    good, bad = 510, 90
    # Judge: the good answers that it fails, and the bad answers that it passes.
    error_counts = {"large": (9, 9), "small": (20, 23), "small-next": (8, 47)}
    truth = rng.permutation(np.repeat([1, 0], [good, bad]))
    difficulty = rng.random(len(truth))
    weights = np.array(list(CATEGORIES.values())) / CASES
    table = pd.DataFrame({
        "item_id": [f"answer-{i:03}" for i in range(len(truth))],
        "category": rng.choice(list(CATEGORIES), len(truth), p=weights),
        "reference": truth,
    })  # fmt: skip
    for judge, counts in error_counts.items():
        verdict = truth.copy()
        hardest = np.argsort(-(difficulty + 0.4 * rng.random(len(truth))))
        for label, count in zip((1, 0), counts, strict=True):
            verdict[hardest[truth[hardest] == label][:count]] = 1 - label
        table[judge] = verdict
    return table


def simulate_usage() -> pd.DataFrame:
    """The judge's calls for the same nights, and for 80-case pushes to 25 pull requests a week.

    Every lever but the cheap judge is in use. From 20 November the context grows by 400 tokens
    over four days, and on the afternoon of the 24th, 30% of attempts fail.
    """
    rng = np.random.default_rng(3)
    results = simulate_runs()
    ids = results["case_id"].to_numpy()[:CASES]
    sizes = 1600 + 20 * rng.permutation(np.arange(CASES) % 25 - 12)
    frames = []
    for night, (run_id, run) in enumerate(results.groupby("run_id")):
        start = FIRST_NIGHT + pd.Timedelta(days=night)
        # Of the 15% that fail, 14 in 15 fail a deterministic check and never reach the judge.
        judged = (run["passed"] == 1).to_numpy() | (rng.random(CASES) < 1 / 15)
        calls = _simulate_run_calls(rng, start, ids[judged], sizes[judged], hit_rate=0)
        frames.append(calls.assign(run_id=run_id))
    for push in range(25 * NIGHTS):
        day, slot = divmod(push, 25)
        start = FIRST_NIGHT + pd.Timedelta(days=day, hours=7, minutes=20 * slot)
        judged = np.sort(rng.choice(CASES, 80, replace=False))[rng.random(80) >= 0.14]
        calls = _simulate_run_calls(rng, start, ids[judged], sizes[judged], hit_rate=0.58)
        number, push_index = divmod(push, 7)
        merged = push_index == 6 and number % 12 != 5
        run_id = f"pr-{number + 101}-push-{push_index + 1}"
        frames.append(calls.assign(run_id=run_id, pull_request=str(number + 101), merged=merged))
    table = pd.concat(frames, ignore_index=True).assign(role="judge", model="large")
    table["merged"] = table["merged"].astype("boolean")
    first = ["run_id", "case_id", "role", "model"]
    return table[[*first, *table.columns.drop(first)]]


def _simulate_run_calls(
    rng: np.random.Generator,
    start: pd.Timestamp,
    ids: np.ndarray,
    sizes: np.ndarray,
    hit_rate: float,
) -> pd.DataFrame:
    """One run: three criteria for each case, whose calls share the context and the answer."""
    case, criterion = np.divmod(np.arange(3 * len(ids)), 3)
    replayed = (rng.random(len(ids)) < hit_rate)[case]
    storm = start.day == 24 and 14 <= start.hour < 16
    failure_rate, retries_left = 0.3 if storm else 0.005, len(case) // 10
    rows = []
    for call, failures in enumerate(rng.geometric(1 - failure_rate, len(case)) - 1):
        if replayed[call]:
            rows.append((call, 1, "cached"))
            continue
        retries = min(failures, 3, retries_left)
        retries_left -= retries
        rows += [(call, n + 1, "error" if n < failures else "ok") for n in range(retries + 1)]
    call, attempt, status = map(np.array, zip(*rows, strict=True))
    shared = sizes[case[call]] + 100 * int(np.clip(start.day - 19, 0, 4))
    output = 10 * rng.integers(15, 24, len(call))
    seconds = np.where(status == "error", 5, np.round(0.65 + output / 200, 2))
    return pd.DataFrame({
        "case_id": ids[case[call]],
        "criterion": np.array(["grounded", "complete", "tone"])[criterion[call]],
        "input_tokens": shared + 300,
        "cached_input_tokens": shared * (criterion[call] > 0),
        "output_tokens": output * (status != "error"),
        "attempt": attempt,
        "status": status,
        "seconds": np.where(status == "cached", np.nan, seconds),
        "timestamp": start + pd.to_timedelta(np.cumsum(seconds * (status != "cached")) // 32, "s"),
    })  # fmt: skip


def main(output_directory: Path) -> None:
    simulate_runs().to_csv(output_directory / "runs.csv", index=False, lineterminator="\n")
    simulate_labels().to_csv(output_directory / "labels.csv", index=False, lineterminator="\n")
    calls = simulate_usage().astype(object)
    columns = calls.where(calls.notna(), None).to_dict("list")
    pl.DataFrame(columns).write_parquet(output_directory / "usage.parquet", compression_level=19)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
