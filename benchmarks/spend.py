"""Time `evalplan cost` on a simulated year of calls, against pandas computing the same sums.

python benchmarks/spend.py [--weeks 52] [--repeats 3] [--formats csv ...] [--directory DIR]

The default format is `csv`, the only one that pandas is timed on. `ledger` has one JSON Lines file
for each run, with call ids. A year is 18.2 million events, and up to 6 GB of files, which are kept
and reused if `--directory` is given. Each timing is the best of the repeats, for a whole process,
imports included.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path

lazy import polars as pl

RATES = Path(__file__).parent.parent / "data" / "evalplan.toml"
CALLS_PER_RUN, RUNS_PER_WEEK = 2000, 175
FORMATS = ("csv", "jsonl", "parquet", "ledger")
# The sums behind the report, without validation or prices.
PANDAS_SCRIPT = """
import sys, pandas as pd
tokens = ["input_tokens", "cached_input_tokens", "output_tokens"]
events = pd.read_csv(sys.argv[1])
events["timestamp"] = pd.to_datetime(events["timestamp"], format="ISO8601")
keys = ["run_id", "role", "model", "criterion", "pull_request", "status", "attempt"]
sums = dict.fromkeys([*tokens, "seconds"], "sum") | {"timestamp": ["min", "max"]}
events.groupby(keys).agg(sums)
events.groupby(["case_id", "model"])[tokens].sum()
events.groupby("run_id")["case_id"].nunique()
print(f"pandas {pd.__version__}, {events['run_id'].dtype.storage} strings")
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.peak_mib:,.0f} MiB"


def simulate_week(week: int) -> pl.DataFrame:
    event_count = RUNS_PER_WEEK * CALLS_PER_RUN
    index = pl.col("index")
    offset = pl.duration(seconds=index // CALLS_PER_RUN * 3456 + index % CALLS_PER_RUN // 20)
    criteria = pl.lit(pl.Series(["format", "citation", "grounded", "complete", "tone"]))
    return pl.DataFrame({"index": range(week * event_count, (week + 1) * event_count)}).select(
        timestamp=(pl.lit(datetime(2026, 1, 1)) + offset).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        run_id=pl.format("push-{}", index // CALLS_PER_RUN),
        case_id=pl.format("case-{}", index // 5 % 400),
        pull_request=index // (7 * CALLS_PER_RUN),
        role=pl.lit("judge"),
        model=pl.lit("large"),
        criterion=criteria.gather(index % 5),
        input_tokens=1700 + index * 7919 % 401,
        cached_input_tokens=1400 * (index % 5 > 0),
        output_tokens=150 + index * 104729 % 81,
        attempt=1 + (index % 997 == 1),
        status=pl.when(index % 997 == 0).then(pl.lit("error")).otherwise(pl.lit("ok")),
        seconds=(1 + index * 31 % 1200 / 1000).round(3),
    )


def write_events(directory: Path, file_format: str, week_count: int) -> None:
    weeks = map(simulate_week, range(week_count))
    if file_format == "parquet":
        pl.concat(weeks).write_parquet(directory / "usage.parquet")
        return
    for week, events in enumerate(weeks):
        if file_format == "ledger":
            call_id = pl.format("{}-{}", pl.lit(week), pl.int_range(pl.len()))
            for run in events.with_columns(ledger_version=2, call_id=call_id).partition_by(
                "run_id"
            ):
                run.write_ndjson(directory / f"{run['run_id'][0]}.jsonl")
            continue
        with (directory / f"usage.{file_format}").open("ab") as file:
            if file_format == "csv":
                events.write_csv(file, include_header=week == 0)
            else:
                events.write_ndjson(file)


def generate_files(parent: Path, file_format: str, week_count: int) -> Path:
    """Return the directory of the events under `parent`, writing it unless it exists."""
    directory = parent / f"{file_format}-{week_count}-weeks"
    if not directory.exists():
        parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=parent))
        # A child inherits its parent's peak memory, so this process must stay small.
        arguments = (partial, file_format, week_count)
        writer = multiprocessing.Process(target=write_events, args=arguments)
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit(f"could not write {partial}")
        partial.rename(directory)
    return directory


def compute_expected_total(event_count: int) -> Decimal:
    """Return the bill in integer arithmetic, from the formulas of the events."""

    def sum_periodic(step: int, period: int) -> int:
        cycles, remainder = divmod(event_count, period)
        values = [index * step % period for index in range(period)]
        return cycles * sum(values) + sum(values[:remainder])

    cached = 1400 * event_count * 4 // 5
    uncached = 1700 * event_count + sum_periodic(7919, 401) - cached
    output = 150 * event_count + sum_periodic(104729, 81)
    return Decimal(uncached * 300 + cached * 30 + output * 1500) / 10**8


def time_python(arguments: list[object], repeats: int) -> Timing:
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        output = process.stdout.read()
        _, status, resources = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"failed: {arguments}")
        peak_mib = resources.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        cpu_seconds = resources.ru_utime + resources.ru_stime
        timings.append(Timing(time.perf_counter() - start, cpu_seconds, peak_mib, output))
    return min(timings, key=lambda timing: timing.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weeks", type=int, default=52)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS[:1])
    parser.add_argument("--directory", type=Path, help="where to keep the generated files")
    options = parser.parse_args()
    event_count = options.weeks * RUNS_PER_WEEK * CALLS_PER_RUN
    total = compute_expected_total(event_count)
    print(f"{event_count:,} simulated events, ${total}, on {os.cpu_count()} cores")
    for file_format in options.formats:
        with tempfile.TemporaryDirectory() as name:
            directory = generate_files(options.directory or Path(name), file_format, options.weeks)
            size = sum(path.stat().st_size for path in directory.iterdir())
            command = ["-m", "evalplan", "cost", directory, "--rates", RATES, "--json"]
            timing = time_python(command, options.repeats)
            if Decimal(json.loads(timing.output)["total"]) != total:
                sys.exit(f"wrong total for {file_format}")
            print(f"evalplan cost, {file_format} of {size / 2**20:,.0f} MiB: {timing}", flush=True)
            if file_format == "csv":
                peer = time_python(["-c", PANDAS_SCRIPT, directory / "usage.csv"], options.repeats)
                ratio = peer.seconds / timing.seconds
                print(f"  {peer.output.strip()}: {peer}; evalplan is {ratio:.2f}× as fast")


if __name__ == "__main__":
    main()
