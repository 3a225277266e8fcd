"""Measure `analyze_history` on simulated histories, against a library that sees only the run means.

    python benchmarks/history.py detection [HISTORIES [PEER_PYTHON]]
    python benchmarks/history.py monthly [HISTORIES]
    python benchmarks/history.py nightly [HISTORIES]
    python benchmarks/history.py speed [CASES NIGHTS]

PEER_PYTHON is a Python up to 3.14 with `ruptures` and `apache-otava`. Every history is simulated.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.planning.nightly import plan_nightly_tier
from evalplan.regression.power import McNemarPowerModel
from evalplan.regression.timeline import Timeline
from evalplan.stats.run_levels import RunMatrix

CASE_COUNT, NIGHT_COUNT, BREAK_NIGHT, BROKEN_COUNT = 300, 40, 36, 4
SUITES = ("usual", "no perfect cases", "mostly flaky", "runs vary", "1-5 scores")
PEER = """
import json, sys
import numpy as np, ruptures
from otava.series import Metric, Series

def find_with_ruptures(means):
    variance = np.diff(means).var() / 2
    penalty = 3 * np.log(len(means)) * variance  # The modified BIC.
    return ruptures.Pelt("l2", min_size=2, jump=1).fit(means).predict(pen=penalty)[:-1]

def find_with_otava(means):
    times, metrics = list(range(len(means))), {"mean": Metric(1, 1.0)}
    series = Series("runs", None, times, metrics, {"mean": list(means)}, {})
    return [int(each.index) for each in series.analyze().change_points["mean"]]

histories = np.array(json.load(sys.stdin))
finders = {"ruptures (PELT)": find_with_ruptures, "Apache Otava": find_with_otava}
print(json.dumps({name: list(map(find, histories)) for name, find in finders.items()}))
"""


def draw_history(suite, rng, night_count=NIGHT_COUNT, case_count=CASE_COUNT):
    """Return nights × cases of scores on 0–1, and each case's pass rate."""
    kind = rng.choice(3, case_count, p=[0.8, 0.12, 0.08])
    rate = np.choose(kind, [1, rng.uniform(0.15, 0.95, case_count), 0])
    if suite == "no perfect cases":
        rate = rate.clip(0.02, 0.985)
    if suite == "mostly flaky":
        rate = np.where(rng.random(case_count) < 0.1, 1, rng.uniform(0.3, 0.95, case_count))
    shape = night_count, case_count
    if suite == "1-5 scores":
        return np.round(4 * rng.normal(0.25 + 0.6 * rate, 0.12, shape).clip(0, 1)) / 4, rate
    loss = np.abs(rng.normal(0, 0.02, (night_count, 1))) if suite == "runs vary" else 0
    return (rng.random(shape) < rate * (1 - loss)).astype(float), rate


def make_table(values):
    night, case = np.indices(values.shape).reshape(2, -1)
    days = pd.date_range("2026-01-01", periods=len(values)).strftime("%Y-%m-%d")
    return pd.DataFrame({
        "run_id": pd.Categorical.from_codes(night, days),
        "case_id": pd.Categorical.from_codes(case, [f"c{n:05}" for n in range(values.shape[1])]),
        "score": values.ravel(),
    })  # fmt: skip


def make_runs(values):
    return ep.read_runs(make_table(values), scale=(0, 1) if (values % 1).any() else None)


def find_changes(values):
    """Return each change point with its night, from the analysis behind `analyze_history`."""
    matrix = RunMatrix(np.ones_like(values), values, values**2)
    table = SimpleNamespace(matrix=matrix, scores=values.astype(np.float32))
    timeline = Timeline.from_table(table, np.arange(len(values)))
    return {timeline.kept[change.split]: change for change in timeline.changes}


def has_drop(values):
    """Return whether there is a change point for the worse, which every alarm needs."""
    return any(change.difference.drop > 0 for change in find_changes(values).values())


def measure_detection(count="300", peer_python=None):
    print("Suite | Method | Unchanged, with a change point | Break dated | Dated and named")
    for suite in SUITES:
        results, means = [], []
        for seed in range(int(count)):
            rng = np.random.default_rng(seed)
            values, rate = draw_history(suite, rng)
            means.append(values.mean(axis=1).tolist())
            has_any = bool(find_changes(values))
            broken = rng.choice(np.flatnonzero(rate > 0.98), BROKEN_COUNT, replace=False)
            values[BREAK_NIGHT:, broken] = 0
            means.append(values.mean(axis=1).tolist())
            change = find_changes(values).get(BREAK_NIGHT)
            is_named = change is not None and set(change.cases) == set(broken)
            results.append((has_any, change is not None, is_named))
        print(suite, "evalplan", *(f"{each:.1%}" for each in np.mean(results, axis=0)), sep=" | ")
        if peer_python:
            output = subprocess.check_output(
                [peer_python, "-c", PEER], input=json.dumps(means).encode()
            )
            for name, found in json.loads(output).items():
                false_rate = np.mean([bool(each) for each in found[::2]])
                dated_rate = np.mean([BREAK_NIGHT in each for each in found[1::2]])
                print(suite, name, f"{false_rate:.1%}", f"{dated_rate:.1%}", "no cases", sep=" | ")


def measure_monthly(count="300"):
    print("Suite | A false alarm in the first 30 checks | In the next 30")
    for suite in SUITES:
        alarms = []
        for seed in range(int(count)):
            values, _ = draw_history(suite, np.random.default_rng(seed), 61)
            alarms.append([any(has_drop(values[:n]) for n in range(m, m + 30)) for m in (2, 32)])
        print(suite, *(f"{each:.1%}" for each in np.mean(alarms, axis=0)), sep=" | ")


def measure_nightly(count="200"):
    print("Suite | Cases | Earlier runs | Nights | Planned drop | Detected")
    for suite in SUITES[:3]:
        for case_count, earlier in ((60, 30), (300, 5), (300, 30), (2000, 30)):
            results = []
            for seed in range(int(count)):
                rng = np.random.default_rng(seed)
                values, rate = draw_history(suite, rng, earlier, case_count)
                main = ep.baseline(make_runs(values))
                model = McNemarPowerModel(Parameters(), case_count, main.mean_score)
                for each in plan_nightly_tier(model, main, None).detections:
                    lower = rate * (1 - each.detectable_regression / rate.mean())
                    later = rng.random((each.nights, case_count)) < lower
                    is_detected = has_drop(np.vstack([values, later]))
                    results.append((each.nights, each.detectable_regression, is_detected))
            for nights, drop, power in pd.DataFrame(results).groupby(0).mean().itertuples():
                print(suite, case_count, earlier, nights, f"{drop:.1%}", f"{power:.0%}", sep=" | ")


def measure_speed(case_count="10000", night_count="365"):
    print("History | Command | CPU seconds, the fastest of three")
    for suite in ("usual", "no perfect cases", "with changes", "1-5 scores"):
        rng = np.random.default_rng(0)
        values, _ = draw_history(suite, rng, int(night_count), int(case_count))
        if suite == "with changes":
            for night in rng.integers(10, len(values) - 4, 12):
                values[night:, rng.choice(values.shape[1], 6)] = 0
            values[len(values) // 2 :, : values.shape[1] // 20] = 0
        with tempfile.TemporaryDirectory() as directory:
            make_table(values).to_csv(Path(directory, "runs.csv"), index=False)
            options = ["--runs", "runs.csv", *["--scale", "0", "1"] * (suite == "1-5 scores")]
            for command in ("plan", "history"):
                seconds = min(time_command([command, *options], directory) for _ in range(3))
                print(suite, command, f"{seconds:.1f}", sep=" | ")


def time_command(arguments, directory):
    before = os.times()
    command = [sys.executable, "-m", "evalplan", *arguments]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


if __name__ == "__main__":
    MEASUREMENTS = {
        "detection": measure_detection,
        "monthly": measure_monthly,
        "nightly": measure_nightly,
        "speed": measure_speed,
    }
    MEASUREMENTS[sys.argv[1]](*sys.argv[2:])
