import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import evalplan as ep
from evalplan.harnesses.simulated import simulate_trials

IDS = ["$(touch x); `touch x`", "--help", "é", *(f"case-{number}" for number in range(57))]
PROLOGUE = """
import csv, os, sys, time
ids = open(os.environ["EVALPLAN_CASES"], encoding="utf-8").read().splitlines()
def write(ids, **columns):
    with open(os.environ["EVALPLAN_RESULTS"], "w", newline="", encoding="utf-8") as file:
        rows = [[case_id, *columns.values()] for case_id in ids]
        csv.writer(file).writerows([["case_id", *columns], *rows])
"""


def write_history(**columns):
    frame = pd.DataFrame([(run, case_id) for run in "abc" for case_id in IDS])
    frame.set_axis(["run_id", "case_id"], axis=1).assign(**columns).to_csv("runs.csv", index=False)


def make_arguments(code, *options):
    command = [sys.executable, "-S", "-c", PROLOGUE + code]
    return ["gate", "--runs=runs.csv", "--regression=0.2", *options, "--", *command]


@pytest.fixture
def run_gate(cli):
    """Return a function that gates a suite that always passed, with `code` as its harness."""
    write_history(passed=1)
    return lambda code, *options: cli(*make_arguments(code, *options))


def test_gate_prints_only_json_on_stdout(run_gate):
    code = "print('noise'); assert sys.stdin.read().splitlines() == ids; write(ids, passed=1)"
    finished = run_gate(code, "--json")
    assert (finished.status, finished.json["decision"]) == (0, "clear")
    assert finished.json["cases_run"] < len(IDS)
    assert "Wave 1" in finished.err


def test_gate_writes_summaries_of_regression(run_gate):
    finished = run_gate("write(ids, passed=0); sys.exit(1)", "--markdown=pr.md", "--junit=pr.xml")
    assert finished.status == 1
    assert "regression" in Path("pr.md").read_text(encoding="utf-8")
    assert ElementTree.parse("pr.xml").find(".//failure") is not None


def test_gate_passes_ids_as_data(run_gate):
    finished = run_gate("write(ids, passed=1)", "--regression=0.02", "--json")
    assert finished.json["cases_run"] == len(IDS)
    assert not Path("x").exists()


def test_gate_reports_harness_failure_with_its_output(run_gate):
    finished = run_gate("print('bad `seed`', flush=True); time.sleep(60)", "--timeout=1")
    assert (finished.status, finished.out) == (2, "")
    assert "--timeout" in finished.err
    assert "bad `seed`" in finished.err


def test_gate_is_undecided_without_verdicts(run_gate):
    assert run_gate("write(ids, passed='')").status == 3


def test_gate_is_undecided_if_answers_are_replayed(run_gate):
    finished = run_gate("write(ids, passed=1, replayed=1)")
    assert finished.status == 3
    assert "response cache" in finished.err


def test_gate_is_undecided_after_max_seconds(run_gate):
    assert run_gate("time.sleep(60)", "--max-seconds=0.3").status == 3


def test_gate_applies_column_mappings_only_to_history(run_gate):
    history = pd.read_csv("runs.csv").set_axis(["run_id", "Test", "Result"], axis=1)
    history.to_csv("runs.csv", index=False)
    options = ["--column=case_id=Test", "--column=passed=Result"]
    assert run_gate("write(ids, passed=1)", *options).status == 0


@pytest.mark.parametrize("option", ["--markdown", "--junit"])
def test_gate_refuses_unwritable_summary_before_first_wave(run_gate, option):
    finished = run_gate("open('started', 'w')", f"{option}=runs.csv/summary")
    assert finished.status == 2
    assert option in finished.err
    assert not Path("started").exists()


def test_gate_prints_verdict_if_summary_cannot_be_written(run_gate):
    code = "os.makedirs('pr.md', exist_ok=True); write(ids, passed=1)"
    finished = run_gate(code, "--markdown=pr.md", "--junit=pr.xml", "--json")
    assert (finished.status, finished.json["decision"]) == (2, "clear")
    assert Path("pr.xml").is_file()


def test_gate_appends_to_redirected_stdout_in_any_encoding(run_gate):
    arguments = make_arguments("write(ids, passed=0)", "--markdown=/dev/stdout", "--regression=.02")
    with Path("job.txt").open("wb", buffering=0) as log:
        log.write(b"before\n")
        environment = os.environ | {"PYTHONIOENCODING": "ascii"}
        command = [sys.executable, "-m", "evalplan", *arguments]
        assert subprocess.run(command, stdout=log, env=environment).returncode == 1
        log.write(b"after\n")
    lines = Path("job.txt").read_text(encoding="utf-8").splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert lines.index("### ❌ evalplan: regression") > 2


def test_simulate_lowers_pass_rate_by_drop():
    history = ep.read_runs(ep.example_path("runs.csv"))
    rates = [
        simulate_trials(history, history.case_ids, 0.12, seed)["passed"].mean()
        for seed in range(50)
    ]
    assert history.to_dict()["pass_rate"] - sum(rates) / 50 == pytest.approx(0.12, abs=0.004)
