import sys

import pandas as pd
import pytest

import evalplan as ep

PROLOGUE = """
import csv, os, subprocess, sys, time
ids = open(os.environ["EVALPLAN_CASES"], encoding="utf-8").read().splitlines()
def write_rows(rows):
    with open(os.environ["EVALPLAN_RESULTS"], "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
def write(ids, passed=1, **columns):
    write_rows([{"case_id": case_id, "passed": passed, **columns} for case_id in ids])
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def make_command():
    """Return the command that runs Python `code` with `ids`, `write` and `write_rows` in scope."""
    return lambda code: [sys.executable, "-S", "-c", PROLOGUE + code]


@pytest.fixture(scope="session")
def history_frame():
    """Three runs of 60 cases that always pass."""
    case_ids = ["a", "b", "c", *(f"case-{number}" for number in range(57))]
    rows = [
        (f"night-{day}", f"2026-01-0{day}", case_id, 1, "j1", "tone")
        for day in (1, 2, 3)
        for case_id in case_ids
    ]
    return pd.DataFrame(
        rows, columns=["run_id", "timestamp", "case_id", "passed", "judge", "criterion"]
    )


@pytest.fixture(scope="session")
def history(history_frame):
    return ep.read_runs(history_frame)
