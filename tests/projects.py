"""A scratch git repository with a simulated system, which pytest or a plain script evaluates."""

import json
import os
import subprocess
import sys
from pathlib import Path

APP = """\
import json, os, pathlib

BROKEN = json.loads(pathlib.Path(__file__).with_name("broken.json").read_text())

def answer(case_id):
    with open(os.environ["CALLS_LOG"], "a") as log:
        print("base" if os.getenv("EVALPLAN_BASE") else "push", case_id, file=log)
    return "wrong" if case_id in BROKEN else "right"
"""
PYTEST_SUITE = """\
import json, pathlib, pytest
import app

CASES = json.loads(pathlib.Path(__file__).with_name("cases.json").read_text())

@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case_id"])
def test_qa(case, record_property):
    record_property("category", case["category"])
    assert app.answer(case["case_id"]) == case["expected"]
"""
SCRIPT = """\
import csv, json, os, sys
import app

cases = {case["case_id"]: case for case in json.load(open("cases.json"))}
with open(os.environ["EVALPLAN_RESULTS"], "w", newline="") as file:
    out = csv.writer(file)
    out.writerow(["case_id", "passed", "message"])
    for case_id in sys.stdin.read().splitlines():
        answer = app.answer(case_id)
        passed = answer == cases[case_id]["expected"]
        out.writerow([case_id, passed, "" if passed else f"got {answer}"])
"""
CASE_IDS = [f"q{number}" for number in range(40)]


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def make_case(case_id, expected="right"):
    category = "safety" if case_id in CASE_IDS[:2] else "general"
    return {"case_id": case_id, "category": category, "expected": expected}


def commit_changes(*, broken=None, cases=None, branch=None):
    """Commit everything, on a new `branch` if there is one, and return the commit."""
    if branch:
        run_git("switch", "--create", branch)
    for name, content in (("broken.json", broken), ("cases.json", cases)):
        if content is not None:
            Path(name).write_text(json.dumps(content))
    run_git("add", "--all")
    run_git("commit", "--allow-empty", "--message=Change")
    return run_git("rev-parse", "HEAD")


def create_project(monkeypatch, harness):
    """Make the current directory a repository on main, for the "pytest" or "script" harness."""
    monkeypatch.setenv("CALLS_LOG", str(Path("calls.log").resolve()))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    is_pytest = harness == "pytest"
    command = [sys.executable, *(["-m", "pytest", "-q"] if is_pytest else ["run.py"])]
    files = {
        "app.py": APP,
        "test_qa.py" if is_pytest else "run.py": PYTEST_SUITE if is_pytest else SCRIPT,
        "pytest.ini": "[pytest]\n",
        ".gitignore": "history/\n*.log\n.venv/\n.env\n__pycache__/\n",
        "evalplan.toml": (
            '[suite]\nruns = "history"\n[goal]\nregression = 0.25\n'
            f"[harness]\ncommand = {json.dumps(command)}\nstartup_seconds = 0\n"
            + ("" if is_pytest else '[gate]\ncases_file = "cases.json"\n')
        ),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    run_git("init", "--initial-branch=main")
    commit_changes(broken=[], cases=list(map(make_case, CASE_IDS)))


def pop_calls(side):
    """Return the cases that ran on the "push" or the "base" since the previous call."""
    log = Path(os.environ["CALLS_LOG"])
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return [line.split()[1] for line in lines if line.startswith(side)]


def count_worktrees():
    return len(run_git("worktree", "list").splitlines())
