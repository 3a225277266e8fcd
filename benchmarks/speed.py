"""Time every command and public function at the usual size and at ten times that.

python benchmarks/speed.py [commands | functions | ratios]...

The inputs are simulated here. A command is timed as a whole process, and a figure is the median
of three runs. A ratio is the median of five pairs of runs. Memory is as Linux reports it.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import evalplan as ep

EVALPLAN = [sys.executable, "-m", "evalplan"]
HARNESS = (
    "import os, sys; rows = ''.join(f'{case},1\\n' for case in sys.stdin.read().split());"
    "open(os.environ['EVALPLAN_RESULTS'], 'w').write('case_id,passed\\n' + rows)"
)
# A small process starts each command, since a child's peak memory counts its parent's too.
TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
sys.exit(status not in (0, 1, 3))
"""
COMMANDS = [
    "--help",
    "init runs.csv",
    "plan --runs runs.csv",
    "power --runs runs.csv",
    "select --runs runs.csv",
    "compare runs.csv push.csv",
    "gate --runs runs.csv --",
    "backtest --runs runs.csv",
    "history runs.csv",
    "calibrate labels.csv --cheap-judge old",
    "drift labels.csv --old old --new new",
    "labels --kappa 0.7 --floor 0.6",
    "slice labels.csv --items 100",
    "cost usage.csv",
]


def simulate_history(cases: int, nights: int) -> pd.DataFrame:
    rng = np.random.default_rng(cases)
    rate, (night, case) = rng.beta(0.5, 0.1, cases), np.divmod(np.arange(nights * cases), cases)
    days = pd.date_range("2026-01-01", periods=nights).strftime("%Y-%m-%d").to_numpy()
    return pd.DataFrame({
        "run_id": ("night-" + days)[night],
        "timestamp": days[night],
        "case_id": np.array([f"case-{n}" for n in range(cases)], object)[case],
        "category": np.array([f"topic-{n}" for n in range(8)], object)[case % 8],
        "passed": (rng.random(len(case)) < rate[case]).astype(int),
    })  # fmt: skip


def write_inputs(factor: int) -> None:
    """400 cases × 30 nights, 600 labels and 60,000 calls, each `factor` times over."""
    rng, runs, items = (
        np.random.default_rng(factor),
        simulate_history(400 * factor, 31),
        600 * factor,
    )
    runs[: -400 * factor].to_csv("runs.csv", index=False)
    runs[-400 * factor :].to_csv("push.csv", index=False)
    human = rng.random(items) < 0.8
    judges = {name: human ^ (rng.random(items) < 0.08) for name in ("old", "new")}
    pd.DataFrame({"human": human, **judges}).to_csv("labels.csv", index_label="item_id")
    calls = runs.loc[runs.index[: -400 * factor].repeat(5), ["run_id", "timestamp", "case_id"]]
    tokens = {
        name: rng.integers(100, 2000, len(calls)) for name in ("input_tokens", "output_tokens")
    }
    calls.assign(role="judge", model="gpt-4o", **tokens).to_csv("usage.csv", index=False)


def time_process(command: list[str]) -> tuple[float, float]:
    """Return the seconds and the peak GiB."""
    for name in ("evalplan.toml", "slice.csv", "slice.json", "subset.json"):
        Path(name).unlink(missing_ok=True)
    seconds, peak = subprocess.check_output([sys.executable, "-c", TIMER, *command]).split()
    return float(seconds), float(peak)


def time_commands() -> dict[str, str]:
    rows = {}
    for line in COMMANDS:
        harness = [sys.executable, "-c", HARNESS] * line.startswith("gate")
        samples = [time_process([*EVALPLAN, *line.split(), *harness]) for _ in range(3)]
        rows[line.split()[0]] = "{:.1f} s, {:.2f} GiB".format(*np.median(samples, axis=0))
    return rows


def time_functions() -> dict[str, str]:
    runs, push, labels = (
        ep.read_runs("runs.csv"),
        ep.read_runs("push.csv"),
        pd.read_csv("labels.csv"),
    )
    labels, gate, cases = labels.set_index("item_id"), ep.Gate(runs), len(runs.case_ids)
    config, sizes = ep.load_config(ep.example_path()), np.linspace(50, cases, 50).astype(int)
    passed = push.table["passed"]
    calls = {
        "read_runs": lambda: ep.read_runs("runs.csv"),
        "read_labels": lambda: ep.read_labels("labels.csv"),
        "baseline": lambda: ep.baseline(runs),
        "paired_power, 50 sizes": lambda: ep.paired_power(sizes, 0.08),
        "detectable_regression": lambda: ep.detectable_regression(cases),
        "required_cases": lambda: ep.required_cases(1.6 / cases**0.5),
        "standard_error, rule_of_thumb": lambda: (
            ep.standard_error(0.85, sizes),
            ep.rule_of_thumb(0.85, sizes),
        ),
        "clustered_standard_error": lambda: ep.clustered_standard_error(
            passed, push.table["category"]
        ),
        "wilson_interval, exact_interval": lambda: (
            ep.wilson_interval(9, cases),
            ep.exact_interval(9, cases),
        ),
        "select": lambda: ep.select(runs, cases // 5),
        "compare": lambda: ep.compare(runs, push),
        "analyze_history": lambda: ep.analyze_history(runs),
        "Gate, calibrated": lambda: ep.Gate(runs).outlook,
        "Gate.run": lambda: gate.run(lambda ids: [True] * len(ids)),
        "forecast": lambda: ep.forecast(config, cases=cases),
        "plan": lambda: ep.plan(config, runs),
        "agreement": lambda: ep.agreement(labels["old"], labels["human"]).interval,
        "calibrate": lambda: ep.calibrate("labels.csv", cheap_judge="old"),
        "drift": lambda: ep.drift(labels["human"], labels["old"], labels["new"]),
        "choose_slice": lambda: ep.choose_slice(labels[["old", "new"]], len(labels) // 6),
        "labels_needed": lambda: ep.labels_needed(0.7, floor=0.7 - 2 / cases**0.5),
        "read_usage, cost": lambda: ep.cost(ep.read_usage("usage.csv")),
    }
    times = {name: timeit.repeat(call, number=1, repeat=4)[1:] for name, call in calls.items()}
    return {name: f"{1000 * np.median(each):,.1f} ms" for name, each in times.items()}


def time_statement(setup: str, statement: str) -> float:
    """Return the seconds that `statement` takes in a new process."""
    code = f"from time import time as now; {setup}; t = now(); {statement}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def time_ratios() -> None:
    write_inputs(1)
    simulate_history(10_000, 365).to_csv("year.csv", index=False)
    scores = simulate_history(100, 20)
    noise = np.random.default_rng(0).binomial(2, 0.2, len(scores))
    scores.assign(score=3 + 2 * scores.pop("passed") - noise).to_csv("scores.csv", index=False)
    import_command = [sys.executable, "-c", "import pandas, scipy.stats, matplotlib.pyplot"]
    year = [*EVALPLAN, "plan", "--runs", "year.csv"]
    setup = "import evalplan as ep; ep.Gate, ep.plan, ep.read_runs"
    pairs = {
        "plan --example / importing pandas, scipy.stats and pyplot": lambda: (
            time_process([*EVALPLAN, "plan", "--example"])[0],
            time_process(import_command)[0],
        ),
        "plan on 10,000 × 365 / pandas.read_csv, whole processes": lambda: (
            time_process(year)[0],
            time_process([sys.executable, "-c", "import pandas; pandas.read_csv('year.csv')"])[0],
        ),
        "history / plan on 10,000 × 365": lambda: (
            time_process([*EVALPLAN, "history", "year.csv"])[0],
            time_process(year)[0],
        ),
        "plan on 10,000 × 365 / pandas.read_csv, after the imports": lambda: (
            time_statement(setup, "ep.plan(runs=ep.read_runs('year.csv'))"),
            time_statement("import pandas", "pandas.read_csv('year.csv')"),
        ),
        "building a Gate / importing scipy.stats": lambda: (
            time_statement(f"{setup}; runs = ep.read_runs('runs.csv')", "ep.Gate(runs).outlook"),
            time_statement("pass", "import scipy.stats"),
        ),
        "the same for scores": lambda: (
            time_statement(
                f"{setup}; runs = ep.read_runs('scores.csv', scale=(1, 5))", "ep.Gate(runs).outlook"
            ),
            time_statement("pass", "import scipy.stats"),
        ),
    }
    for name, pair in pairs.items():
        measured, references = np.transpose([pair() for _ in range(5)])
        seconds = f"{np.median(measured):.2f} s / {np.median(references):.2f} s"
        print(f"{name}: {seconds} = {np.median(measured / references):.2f}")
    print(f"plan on 10,000 × 365: {time_process(year)[1]:.2f} GiB at the peak")


def main(parts: list[str]) -> None:
    for name, time_part in {"commands": time_commands, "functions": time_functions}.items():
        if name in parts:
            table = {}
            for factor in (1, 10):
                write_inputs(factor)
                table[f"{factor}×"] = time_part()
            print(pd.DataFrame(table).to_string(), flush=True)
    if "ratios" in parts:
        time_ratios()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        main(sys.argv[1:] or ["commands", "functions", "ratios"])
