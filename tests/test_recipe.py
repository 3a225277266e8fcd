"""Runs the `run` steps of the documented GitHub Actions workflow in scratch repositories."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import projects
import pytest
import yaml
from projects import CASE_IDS, commit_changes, run_git

from evalplan.bundle import ROOT

pytestmark = pytest.mark.slow

SECTION = (ROOT / "docs/pull-requests.md").read_text("utf-8").partition("## GitHub Actions")[2]
CONFIG, WORKFLOW = re.findall(r"^```(?:toml|yaml)\n(.*?)^```", SECTION, re.MULTILINE | re.DOTALL)
JOBS = yaml.safe_load(WORKFLOW)["jobs"]
# A stand-in for `gh api`, which keeps the pull request's comments in the file $COMMENTS.
GH = """\
import json, os, pathlib, subprocess, sys

path, arguments = pathlib.Path(os.environ["COMMENTS"]), sys.argv[1:]
comments = json.loads(path.read_text())
get_option = lambda name: arguments[arguments.index(name) + 1]
if "--method" not in arguments:
    assert arguments[:2] == ["api", "repos/team/app/issues/7/comments"]
    sys.exit(subprocess.run(["jq", get_option("--jq"), path]).returncode)
body = pathlib.Path(get_option("--field").removeprefix("body=@")).read_text()
if get_option("--method") == "POST":
    assert "repos/team/app/issues/7/comments" in arguments
    comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}, "body": body})
else:
    (comment,) = [c for c in comments if f"repos/team/app/issues/comments/{c['id']}" in arguments]
    comment["body"] = body
path.write_text(json.dumps(comments))
"""
OTHER_COMMENTS = [
    {"id": 0, "user": {"login": "github-actions[bot]"}, "body": "Coverage: 90%"},
    {"id": 1, "user": {"login": "someone"}, "body": "<!-- evalplan --> quoted"},
]


def should_run(step, directory, has_failed, has_secrets):
    match step.get("if"):
        case None:
            return not has_failed
        case "${{ env.HAS_SECRETS != 'true' }}":
            return not has_secrets
        case "${{ !cancelled() && hashFiles('evalplan.toml') != '' }}":
            return (directory / "evalplan.toml").exists()
    return not step["uses"]  # Any other condition is that of an action, which is not run.


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Return a function that runs a job on a clone of the current branch, for its first failure."""
    origin, tools = tmp_path / "origin", tmp_path / "bin"
    for directory in (origin / "evals", tools):
        directory.mkdir(parents=True)
    monkeypatch.chdir(origin)
    projects.create_project(monkeypatch, "pytest")
    run_git("mv", "test_qa.py", "cases.json", "evals")
    Path("pytest.ini").write_text("[pytest]\npythonpath = .\n")
    config = CONFIG.replace("[harness]", "[harness]\nstartup_seconds = 0")  # Not this machine's.
    Path("evalplan.toml").write_text(f"{config}\n[goal]\nregression = 0.25\n")
    Path("requirements.txt").touch()
    commit_changes()
    for name, source in [("gh", GH), ("evalplan", "from evalplan.cli import main; main()")]:
        (tools / name).write_text(f"#!{sys.executable}\n{source}")
        (tools / name).chmod(0o755)
    (tmp_path / "comments.json").write_text(json.dumps(OTHER_COMMENTS))

    def run(name, *, has_secrets=True):
        directory, failure = tmp_path / "workspace", None
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        environment = os.environ | JOBS[name].get("env", {}) | {
            "PATH": f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PIP_NO_INDEX": "1",
            "COMMENTS": str(tmp_path / "comments.json"),
            "NUMBER": "7",
            "GITHUB_BASE_REF": "main",
            "GITHUB_REPOSITORY": "team/app",
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
            "GITHUB_WORKSPACE": str(directory),
        }  # fmt: skip
        for step in JOBS[name]["steps"]:
            if not should_run(step, directory, failure is not None, has_secrets):
                continue
            if step.get("uses", "").startswith("actions/checkout@"):
                assert step["with"]["fetch-depth"] == 0
                run_git("clone", str(origin), str(directory))
                run_git("-C", str(directory), "switch", "--detach")
            elif "run" in step:
                shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
                if status := subprocess.run(shell, cwd=directory, env=environment).returncode:
                    failure = failure or (step.get("name"), status)
        return failure

    return run


def read_own_comment():
    *others, comment = json.loads(Path("../comments.json").read_text())
    assert others == OTHER_COMMENTS
    return comment["body"]


def test_workflow_builds_history_and_updates_one_comment(run_job):
    assert run_job("nightly") is None
    assert run_job("nightly") is None
    assert len(run_git("ls-tree", "--name-only", "eval-history").splitlines()) == 2

    commit_changes(branch="push")
    assert run_job("gate") is None
    assert "evalplan: clear" in read_own_comment()
    commit_changes(broken=CASE_IDS)
    assert run_job("gate") == ("Gate the push", 1)
    assert "evalplan: regression" in read_own_comment()


@pytest.mark.real_harness
def test_workflow_gates_first_day_and_reports_fall_of_main(run_job):
    commit_changes(branch="push")
    assert run_job("gate") is None
    run_git("switch", "main")
    for broken, failure in [
        ([], None),
        ([], None),
        (CASE_IDS[20:], ("Fail if main has fallen", 1)),
    ]:
        commit_changes(broken=broken)
        assert run_job("nightly") == failure


def test_workflow_fails_fork_without_running_its_code(run_job):
    assert run_job("gate", has_secrets=False) == ("Stop if there are no secrets", 1)
    assert "Not evaluated" in Path("../summary.md").read_text()
    assert not list(Path("../workspace").iterdir())
