import json
import os
import subprocess
from pathlib import Path

import pytest

import evalplan as ep
from evalplan.execution import checkpoint, gate
from evalplan.execution.checkpoint import Checkpoint
from evalplan.execution.events import WaveFinished
from evalplan.execution.fingerprint import take_fingerprint
from evalplan.execution.gate import gate_command
from evalplan.execution.timing import Timing

IDS = ["a", "a", "b", "c"]
RESULTS = [
    ep.Trial(True),
    [ep.Trial(False, {"tone": False, "facts": 0.5}, "rude", "log.txt", is_edited=True)],
    ep.Trial(1.0),
    ep.Trial(None, is_removed=True),
]


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.fixture(autouse=True)
def repository(project_directory):
    run_git("init")
    Path("ignored").mkdir()
    for name in ("prompt.txt", ".env", "ignored/model.bin", "ignored/usage.jsonl", "../script.py"):
        Path(name).write_text("one")
    Path(".gitignore").write_text(".env*\nignored/\n")
    run_git("add", ".")
    run_git("commit", "-m", "Start")


def open_checkpoint(settings="settings", **options):
    def fingerprint():
        return take_fingerprint(["python", "../script.py"], Path.cwd(), os.environ, [Path("pr.md")])

    return Checkpoint(settings, fingerprint, Timing(), **options)


def get_checkpoint_path():
    (path,) = Path(".evalplan/gate").glob("*.json")
    return path


def test_load_wave_returns_saved_results():
    open_checkpoint().save_wave(1, IDS, RESULTS)
    assert repr(open_checkpoint().load_wave(1, IDS)) == repr(RESULTS)
    assert open_checkpoint().load_wave(1, IDS[::-1]) is None
    assert open_checkpoint().load_wave(2, IDS) is None
    assert open_checkpoint("other settings").load_wave(1, IDS) is None
    assert open_checkpoint(fresh=True).load_wave(1, IDS) is None


@pytest.mark.parametrize(
    ("name", "is_resumed"),
    [
        ("prompt.txt", False),
        ("untracked.txt", False),
        (".env", False),
        ("ignored/model.bin", False),
        ("ignored/usage.jsonl", False),
        ("../script.py", False),
        ("pr.md", True),
        ("gate.log", True),
    ],
)
def test_load_wave_detects_file_change_between_runs(name, is_resumed):
    open_checkpoint().save_wave(1, IDS, RESULTS)
    Path(name).write_text("changed")
    assert (open_checkpoint().load_wave(1, IDS) is not None) == is_resumed


@pytest.mark.parametrize(
    ("name", "is_resumed"),
    [
        ("ignored/usage.jsonl", True),
        ("ignored/new.eval", True),
        ("ignored/model.bin", False),
        (".env", False),
        (".env.local", False),
        ("prompt.txt", False),
    ],
)
def test_suspend_accepts_only_harness_output(name, is_resumed):
    first = open_checkpoint()
    first.save_wave(1, IDS, RESULTS)
    Path(name).write_text("changed")
    first.suspend()
    assert (open_checkpoint().load_wave(1, IDS) is not None) == is_resumed


@pytest.mark.parametrize(
    ("variable", "is_resumed"),
    [("MODEL", False), ("GITHUB_MODEL", False), ("GITHUB_RUN_ATTEMPT", True), ("CI_JOB_ID", True)],
)
def test_load_wave_ignores_only_volatile_variables(monkeypatch, variable, is_resumed):
    open_checkpoint().save_wave(1, IDS, RESULTS)
    monkeypatch.setenv(variable, "changed")
    assert (open_checkpoint().load_wave(1, IDS) is not None) == is_resumed


def test_load_wave_detects_new_commit():
    open_checkpoint().save_wave(1, IDS, RESULTS)
    run_git("commit", "--allow-empty", "-m", "Next")
    assert open_checkpoint().load_wave(1, IDS) is None


def test_load_wave_needs_repository():
    Path(".git").rename("not-git")
    open_checkpoint().save_wave(1, IDS, RESULTS)
    assert open_checkpoint().load_wave(1, IDS) is None


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: text[:-9],
        lambda text: text.replace("false", "true"),
        lambda text: "[]",
        lambda text: json.dumps({"version": 1, "waves": {"1": {"ids": IDS, "verdicts": [True]}}}),
    ],
    ids=["truncated", "edited", "wrong type", "version 1"],
)
def test_load_wave_ignores_invalid_file(corrupt):
    open_checkpoint().save_wave(1, IDS, RESULTS)
    path = get_checkpoint_path()
    path.write_text(corrupt(path.read_text()))
    assert open_checkpoint().load_wave(1, IDS) is None


def test_load_wave_ignores_other_evalplan_version(monkeypatch):
    open_checkpoint().save_wave(1, IDS, RESULTS)
    monkeypatch.setattr(checkpoint.metadata, "version", lambda name: "99.0")
    assert open_checkpoint().load_wave(1, IDS) is None


def test_load_wave_ignores_expired_file(monkeypatch):
    open_checkpoint().save_wave(1, IDS, RESULTS)
    monkeypatch.setattr(checkpoint, "MAX_AGE_SECONDS", 0)
    assert open_checkpoint().load_wave(1, IDS) is None


def test_save_wave_stores_no_secret_or_unsalted_digest(monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    open_checkpoint().save_wave(1, IDS, RESULTS)
    first = get_checkpoint_path()
    assert "hunter2" not in first.read_text()
    first.unlink()
    Path(".evalplan/salt").unlink()
    open_checkpoint().save_wave(1, IDS, RESULTS)
    assert get_checkpoint_path().name != first.name


@pytest.fixture
def run_gate(make_command, history):
    """Return a function that gates a system which $BROKEN breaks, and lists the resumed waves."""
    command = make_command("write(ids, 'BROKEN' not in os.environ, seconds=0.0001)")

    def run(*, interrupt=False):
        resumed_waves = []

        def on_event(event):
            if isinstance(event, WaveFinished):
                resumed_waves.extend([event.wave] if event.seconds is None else [])
                if interrupt:
                    raise KeyboardInterrupt

        verdict = gate_command(command, history, regression=0.2, seed=1, on_event=on_event)
        return verdict.decision, resumed_waves

    with pytest.raises(KeyboardInterrupt):
        run(interrupt=True)
    return run


def test_gate_command_resumes_only_unfinished_gate(run_gate):
    assert run_gate() == ("clear", [1])
    assert run_gate() == ("clear", [])


def test_gate_command_restarts_in_changed_environment(run_gate, monkeypatch):
    monkeypatch.setenv("BROKEN", "1")
    assert run_gate() == ("regression", [])


def test_gate_command_keeps_timing_when_resumed(run_gate, monkeypatch):
    startups, build_gate = [], gate.build_gate

    def record_startup(config, *arguments):
        startups.append(config.harness.startup_seconds)
        return build_gate(config, *arguments)

    monkeypatch.setattr(gate, "build_gate", record_startup)
    run_gate()
    run_gate()
    assert startups[0] is None
    assert startups[1] > 0


def test_gate_command_detects_changed_history(make_command, history_frame):
    command, events = make_command("write(ids)"), []
    for failed_count in (0, 0, 1):
        frame = history_frame.assign(passed=history_frame.index >= failed_count)
        events.append([])
        options = {"regression": 0.1, "seed": 1, "max_cases": 4, "on_event": events[-1].append}
        assert gate_command(command, ep.read_runs(frame), **options).decision == "undecided"
    assert [run[-1].seconds is None for run in events] == [False, True, False]
