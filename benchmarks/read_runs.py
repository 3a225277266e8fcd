"""Time `read_runs` and `evalplan plan` on a simulated year of nightly runs, against pandas.

python benchmarks/read_runs.py [--repeats 3]

Each timing is the best of the repeats, for a whole process, imports included.
"""

import argparse
import csv
import json
import random
import tempfile
from datetime import date, timedelta
from pathlib import Path

from spend import time_python

CASE_COUNT, NIGHT_COUNT = 10_000, 365


def write_csv(path: Path) -> None:
    """Write a history in which 80% of the cases pass, 10% fail and 10% are flaky."""
    rng = random.Random(0)
    pass_rates = [0.999] * 8 + [0.002, 0.7]
    with path.open("w", encoding="utf-8") as file:
        file.write("run_id,timestamp,case_id,category,passed\n")
        for night in range(NIGHT_COUNT):
            run = f"night-{night},{date(2026, 1, 1) + timedelta(night)}T02:00Z"
            file.writelines(
                f"{run},case-{case},topic-{case % 7},{int(rng.random() < pass_rates[case % 10])}\n"
                for case in range(CASE_COUNT)
            )


def convert_to_json_lines(source: Path, target: Path) -> None:
    with source.open(encoding="utf-8") as rows, target.open("w", encoding="utf-8") as file:
        for row in csv.DictReader(rows):
            file.write(json.dumps(row | {"passed": row["passed"] == "1"}) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as directory:
        csv_path, json_path = Path(directory, "runs.csv"), Path(directory, "runs.jsonl")
        write_csv(csv_path)
        convert_to_json_lines(csv_path, json_path)
        for path, call in (
            (csv_path, "read_csv(sys.argv[1])"),
            (json_path, "read_json(sys.argv[1], lines=True)"),
        ):
            peer = time_python(["-c", f"import sys, pandas; pandas.{call}", path], repeats)
            print(f"{path.name}, pandas: {peer}")
            commands = {
                "read_runs": ["-c", "import sys, evalplan; evalplan.read_runs(sys.argv[1])", path],
                "plan": ["-m", "evalplan", "plan", "--runs", path, "--out", directory],
            }
            for name, command in commands.items():
                timing = time_python(command, repeats)
                print(
                    f"  {name}: {timing}; {timing.seconds / peer.seconds:.1f}× pandas", flush=True
                )


if __name__ == "__main__":
    main()
