"""Whole gates: the real Inspect AI and pytest with simulated 1–5 scores, and a slow start-up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import evalplan as ep
from evalplan.execution.events import GateStarted
from evalplan.execution.gate import gate_command
from evalplan.execution.timing import WaveTiming, record_wave

pytestmark = pytest.mark.slow

# Each case alternates between two neighboring scores. DEGRADED lowers every score by 1.
SYSTEM = """
import collections, os

CASE_IDS = [f"q{number}" for number in range(16)]
trial_counts = collections.Counter()

def grade(case_id):
    trial_counts[case_id] += 1
    number = int(case_id[1:])
    noise = (number + trial_counts[case_id] + int(os.getenv("NIGHT", 0))) % 2
    return 3 + (number % 3 > 0) + noise - ("DEGRADED" in os.environ)
"""
INSPECT_TASK = f"""{SYSTEM}
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, mean, scorer

def answer(messages, *_):
    output = ModelOutput.from_content("mockllm/model", str(grade(messages[-1].text)))
    output.usage = ModelUsage(input_tokens=20, output_tokens=5, total_tokens=25)
    return output

@scorer(metrics=[mean()])
def rubric():
    async def score(state, target):
        return Score(value=int(state.output.completion))
    return score

@task
def qa():
    samples = [Sample(id=case_id, input=case_id) for case_id in CASE_IDS]
    return Task(samples, scorer=rubric(), model=get_model("mockllm/model", custom_outputs=answer))
"""
PYTEST_SUITE = f"""{SYSTEM}
import pytest

@pytest.mark.parametrize("case_id", CASE_IDS)
def test_answer(case_id, record_property):
    record_property("score", grade(case_id))
"""


def write_inspect_history():
    pytest.importorskip("inspect_ai")
    Path("task.py").write_text(INSPECT_TASK)
    command = [Path(sys.executable).with_name("inspect"), "eval", "task.py", "--display=none"]
    subprocess.run([*command, "--log-dir=history", "--epochs=4"], check=True)
    return command


def write_pytest_history():
    Path("test_qa.py").write_text(PYTEST_SUITE)
    Path("pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    for night in "0123":
        environment = os.environ | {"NIGHT": night}
        subprocess.run([*command, f"--junitxml=history/{night}.xml"], env=environment, check=True)
    return command


@pytest.mark.parametrize(
    "write_history",
    [pytest.param(write_inspect_history, marks=pytest.mark.real_harness), write_pytest_history],
)
def test_gate_decides_on_mean_score_of_real_harness(cli, tmp_path, monkeypatch, write_history):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["--runs=history", "--scale", "1", "5", "--regression=0.18", "--seed=1", "--json"]
    arguments = ["gate", *options, "--max-waves=2", "--", *write_history()]

    unchanged = cli(*arguments)
    assert unchanged.status == 0, unchanged.err
    assert (unchanged.json["decision"], unchanged.json["missing"]) == ("clear", 0)
    assert unchanged.json["waves"] <= 2

    monkeypatch.setenv("DEGRADED", "1")
    degraded = cli(*arguments)
    assert degraded.status == 1, degraded.err
    assert (degraded.json["decision"], degraded.json["missing"]) == ("regression", 0)
    assert degraded.json["drop"] == pytest.approx(0.25, abs=0.1)


def test_gate_command_uses_few_waves_after_slow_startup(make_command):
    """The whole suite of 400 cases takes 5 s, of which the start-up is 4 s."""
    history, command = ep.read_runs(ep.example_path("runs.csv")), make_command("write(ids)")

    def get_max_waves():
        events = []
        gate_command(command, history, max_cases=0, on_event=events.append)
        (started,) = [event for event in events if isinstance(event, GateStarted)]
        return started.outlook.endings["waves"].max()

    assert get_max_waves() > 2
    record_wave(command, WaveTiming(trial_count=40, wall_seconds=4.1))
    record_wave(command, WaveTiming(trial_count=400, wall_seconds=5))
    assert get_max_waves() <= 2


def test_gate_command_reports_mean_score_under_threshold(make_command, history_frame):
    history = ep.read_runs(history_frame.drop(columns="passed").assign(score=5), threshold=4)
    command = make_command("write(ids, score=4.25, criterion='tone')")
    verdict = gate_command(command, history, regression=0.2, seed=1)
    assert verdict.decision == "clear"
    assert verdict.mean_scores[["criterion", "before", "now"]].values.tolist() == [
        ["tone", 5, 4.25]
    ]
