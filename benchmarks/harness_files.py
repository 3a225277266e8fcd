"""Check a directory of harness result files against the counts in its expected.json.

python benchmarks/harness_files.py DIRECTORY
"""

import json
import sys
from pathlib import Path

import pandas as pd

import evalplan as ep
from evalplan.harnesses import read_results_table


def count_outcomes(path: Path) -> dict[str, int]:
    """Count over all of the file's systems. A row is one trial of one case by one system."""
    frame = read_results_table(path).frame
    systems = frame["system"].unique() if "system" in frame else [None]
    all_runs = [ep.read_runs(path, system and {"system": system}) for system in systems]
    scores = pd.concat(runs.trials["score"] for runs in all_runs)
    return {
        "cases": len({case_id for runs in all_runs for case_id in runs.case_ids}),
        "rows": len(scores),
        "passed": int((scores == 1).sum()),
        "failed": int((scores == 0).sum()),
        "errored": int(scores.isna().sum()),
    }


def main(directory: Path) -> int:
    expected = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    match_count = 0
    for name, expected_counts in expected.items():
        counts = count_outcomes(directory / name)
        is_match = counts.items() <= expected_counts.items()
        match_count += is_match
        print("ok      " if is_match else "MISMATCH", name, counts)
    print(f"{match_count} of {len(expected)} files give the expected counts.")
    return int(match_count < len(expected))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
