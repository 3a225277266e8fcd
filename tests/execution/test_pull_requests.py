"""Whole pull requests through the command line, with real git and pytest."""

from pathlib import Path

import projects
import pytest
from projects import CASE_IDS, commit_changes, make_case, pop_calls

pytestmark = pytest.mark.slow


def qualify(*case_ids):
    return [f"test_qa::test_qa[{case_id}]" for case_id in case_ids]


@pytest.fixture
def run_gate(cli, monkeypatch):
    projects.create_project(monkeypatch, "pytest")

    def run(*options):
        finished = cli("gate", "--base=main", "--seed=1", "--json", *options)
        assert finished.status != 2, finished.err
        assert projects.count_worktrees() == 1
        return finished

    return run


@pytest.fixture
def nightly_run(cli, run_gate):
    assert cli("run").status == 0
    pop_calls("push")


def test_gate_compares_with_base_on_first_day(run_gate):
    cases = [*map(make_case, CASE_IDS[:-1]), make_case("new")]
    commit_changes(branch="push", cases=cases)
    innocent = run_gate().json
    assert innocent["decision"] == "clear"
    assert (innocent["added"], innocent["removed"]) == (qualify("new"), qualify(CASE_IDS[-1]))
    assert innocent["base_trial_count"] == len(pop_calls("base")) > 0

    commit_changes(broken=CASE_IDS[10:])
    assert run_gate().status == 1


def test_gate_runs_whole_base_for_must_pass_category_on_first_day(run_gate):
    commit_changes(branch="push", broken=["q1"])
    finished = run_gate("--must-pass=category=safety")
    assert (finished.status, finished.json["broke"]) == (1, qualify("q1"))


def test_gate_does_not_charge_fall_of_main_to_push(cli, run_gate, nightly_run):
    commit_changes(broken=CASE_IDS[24:])
    commit_changes(branch="push")
    assert run_gate("--no-base").status == 1
    finished = run_gate("--markdown=gate.md")
    assert (finished.status, finished.json["base_has_fallen"]) == (0, True)
    assert "✅" not in Path("gate.md").read_text(encoding="utf-8")


def test_gate_blocks_broken_must_pass_case(cli, run_gate, nightly_run):
    commit_changes(branch="push", broken=["q1"])
    finished = run_gate("--must-pass=category=safety", "--markdown=gate.md")
    assert (finished.status, finished.json["broke"]) == (1, qualify("q1"))
    report = Path("gate.md").read_text(encoding="utf-8")
    assert "wrong" in report
    assert "log.txt" in report

    pop_calls("push")
    rerun = cli(*finished.json["rerun_command"][1:], "--json").json["trials"]
    assert [(trial["case_id"], trial["score"]) for trial in rerun] == [(*qualify("q1"), False)]
    assert "wrong" in Path(rerun[0]["log_path"]).read_text()
    assert pop_calls("push") == ["q1"]
    assert len(list(Path("history").iterdir())) == 1


def test_gate_reports_added_removed_and_edited_cases(run_gate, nightly_run):
    edited, kept, removed = CASE_IDS[:12], CASE_IDS[12:36], CASE_IDS[36:]
    cases = [make_case(each, "other") for each in [*edited, "new"]] + list(map(make_case, kept))
    commit_changes(branch="push", cases=cases)
    result = run_gate().json
    assert (result["decision"], result["missing"], result["broke"]) == ("clear", 0, [])
    assert sorted(result["added"]) == sorted(qualify(*edited, "new"))
    assert sorted(result["edited"]) == sorted(qualify(*edited))
    assert result["removed"] == qualify(*removed)
    assert {*edited, "new"} <= set(pop_calls("push"))
