"""Waves and wall-clock time of successive gates of a simulated harness with a slow start-up.

The harness takes 4 s to start and 1 s for the example's 400 cases. The first gate has no measured
timing, and the later ones use that of the gates before them.

    python benchmarks/startup.py
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import evalplan as ep
from evalplan.execution.events import GateStarted

GATE_COUNT = 4
HARNESS = """
import csv, os, random, sys, time
ids = sys.stdin.read().splitlines()
time.sleep(4 + len(ids) / 400)
pass_rates = dict(csv.reader(open("pass_rates.csv")))
rng = random.Random(os.environ["PUSH"] + "/" + os.environ["EVALPLAN_WAVE"])
with open(os.environ["EVALPLAN_RESULTS"], "w", newline="") as file:
    rows = [(case_id, rng.random() < float(pass_rates[case_id])) for case_id in ids]
    csv.writer(file).writerows([("case_id", "passed"), *rows])
"""


def main() -> None:
    history = ep.read_runs(ep.example_path("runs.csv"))
    pass_rates = history.score_sums.sum(axis=0) / history.trial_counts.sum(axis=0)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        pd.Series(pass_rates, history.case_ids).to_csv(Path("pass_rates.csv"), header=False)
        for push in range(GATE_COUNT):
            events, start_time = [], time.monotonic()
            verdict = ep.gate_command(
                [sys.executable, "-S", "-c", HARNESS],
                history,
                seed=push,
                environment={"PUSH": str(push)},
                on_event=events.append,
            )
            (started,) = [event for event in events if isinstance(event, GateStarted)]
            print(
                f"gate {push + 1}: {verdict.decision}, {verdict.trial_count} trials in "
                f"{verdict.waves} of at most {started.outlook.endings['waves'].max():g} waves, "
                f"{time.monotonic() - start_time:.1f} s"
            )


if __name__ == "__main__":
    main()
