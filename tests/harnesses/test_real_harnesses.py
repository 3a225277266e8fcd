"""Drives the installed harnesses with a stand-in model. Run these through .ci/harnesses.

A harness that is not installed fails its tests: none of them skips.
"""

import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness_helpers import FIXTURES, get_outcomes

import evalplan as ep
from evalplan.execution.command import build_command
from evalplan.execution.edits import get_stable_hashes
from evalplan.execution.listing import list_cases
from evalplan.execution.runner import CommandRunner
from evalplan.execution.suite import rerun_cases, run_suite
from evalplan.harnesses import format_subset, pytest_plugin

pytestmark = pytest.mark.real_harness


@dataclass(frozen=True)
class Suite:
    """A harness's command, what a full run adds to it, and the id of a question's case."""

    command: str
    history_arguments: str
    id_format: str

    def get_command(self):
        program, *arguments = self.command.split()
        if program == "lm_eval":  # The interpreter of its environment, to register the model.
            return [str(Path(find_program(program)).with_name("python")), *arguments]
        return [find_program(program), *arguments]

    def run_full(self, *arguments, run_index=0, **environment):
        history_arguments = self.history_arguments.format(run_index).split()
        run_command(*self.get_command(), *history_arguments, *arguments, **environment)


SUITES = {
    "inspect": Suite(
        "inspect eval --display=none inspect_task.py@qa", "--log-dir=nightly", "qa:q{}"
    ),
    "pytest": Suite(
        "pytest -q pytest_suite.py",
        "--junitxml=nightly/{}.xml",
        "pytest_suite.TestAnswers::test_answer[q{}]",
    ),
    "promptfoo": Suite("promptfoo eval -c promptfoo.yml", "--output nightly/{}.json", "q{}"),
    "deepeval": Suite("deepeval test run test_deepeval_suite.py", "", "test_answer[q{}]"),
    "lm-eval": Suite(
        "lm_eval lm_eval_main.py --model stand-in --model_args model=m --include_path . --tasks qa",
        "--log_samples --output_path nightly",
        "qa:{}",
    ),
    "pydantic-evals": Suite("python pydantic_suite.py", "", "q{}"),
}


def find_program(name):
    path = shutil.which(name, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert path, f"{name} is not on PATH"
    return path


def run_command(*command, **environment):
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode in (0, 1, 100), process.stdout + process.stderr


def pop_calls():
    """Return how often the model got each question since the last call of this function."""
    log = Path("calls.log")
    calls = Counter(log.read_text().splitlines() if log.exists() else [])
    log.unlink(missing_ok=True)
    return calls


def run_wave(command, history, ids, **options):
    return [trial.score for trial in CommandRunner(command, history, **options)(ids)]


def run_gate(cli, name, *arguments):
    options = ["--runs", "nightly", "--regression", "0.25", "--harness", name, "--json"]
    return cli("gate", *options, "--", *SUITES[name].get_command(), *arguments)


@pytest.fixture(autouse=True)
def isolate_harness(tmp_path, monkeypatch):
    # Some harnesses contact their vendor even with telemetry off.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these in .ci/harnesses"
    shutil.copytree(FIXTURES / "suites", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("deepeval_suite.py").rename("test_deepeval_suite.py")
    Path("pytest.ini").write_text("[pytest]\npythonpath = .\n")
    Path("nightly").mkdir()
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "PROMPTFOO_CONFIG_DIR", "HF_HOME"):
        monkeypatch.setenv(name, str(tmp_path / ".home" / name))
    switches = "PROMPTFOO_DISABLE_TELEMETRY PROMPTFOO_DISABLE_UPDATE DEEPEVAL_TELEMETRY_OPT_OUT"
    for name in [*switches.split(), "HF_HUB_OFFLINE"]:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("DEEPEVAL_RESULTS_FOLDER", "nightly")


@pytest.mark.parametrize("name", SUITES)
def test_gate_clears_unchanged_push_and_blocks_broken_one(cli, monkeypatch, name):
    suite = SUITES[name]
    for index in range(2):
        suite.run_full(*["--no-cache"] * (name == "promptfoo"), run_index=index)
    history = ep.read_runs("nightly")
    assert get_outcomes(history) == {suite.id_format.format(index): "PP" for index in range(40)}
    pop_calls()

    ids = [suite.id_format.format(index) for index in (1, 11, 11, 2, 11, 2)]
    assert run_wave(suite.get_command(), history, ids, harness=name) == [True] * 6
    assert pop_calls() == {"q1": 1, "q11": 3, "q2": 2}

    unchanged = run_gate(cli, name)
    assert (unchanged.status, unchanged.json["decision"]) == (0, "clear"), unchanged.err
    assert pop_calls().total() == unchanged.json["trial_count"]

    monkeypatch.setenv("BROKEN", "1")
    broken = run_gate(cli, name)
    assert (broken.status, broken.json["decision"]) == (1, "regression"), broken.err
    assert len(ep.read_runs("nightly").run_ids) == 2


@pytest.mark.parametrize("name", SUITES)
def test_listing_agrees_with_whole_run_and_calls_no_model(monkeypatch, name):
    suite = SUITES[name]
    harness = {"name": name, "command": suite.get_command()}
    config = ep.Config(suite={"runs": "nightly"}, harness=harness)
    cases = list_cases(build_command(config, None), config, None)
    assert not pop_calls()

    # Without a history, so that the selector comes from the listing.
    monkeypatch.setenv("BROKEN", "1")
    case_id = suite.id_format.format(1)
    (trial,) = rerun_cases(config, [case_id]).trials[case_id]
    assert (trial.score, pop_calls()) == (False, {"q1": 1})
    assert trial.message

    runs = run_suite(config).runs
    assert (sorted(cases["case_id"]), pop_calls().total()) == (sorted(runs.case_ids), 40)
    if name not in ("promptfoo", "deepeval"):
        assert cases.set_index("case_id")["input_hash"].to_dict() == get_stable_hashes(runs)


@pytest.mark.parametrize("name", ["inspect", "promptfoo", "lm-eval"])
def test_gate_bypasses_response_cache(cli, monkeypatch, name):
    suite, arguments = SUITES[name], ["--use_cache", "cache"] * (name == "lm-eval")
    monkeypatch.setenv("CACHE", "1")
    if arguments:  # lm-eval does not record which answers were fresh.
        suite.run_full()
        pop_calls()
    suite.run_full(*arguments)
    assert pop_calls().total() == 40
    suite.run_full(*arguments, run_index=1, BROKEN="1")
    assert not pop_calls()
    assert ep.read_runs("nightly").table["cached"].sum() == (80 if arguments else 40)
    monkeypatch.setenv("BROKEN", "1")
    result = run_gate(cli, name, *arguments)
    assert result.status == 1, result.err


def test_gate_blocks_deepeval_failure_outside_result_file(cli, monkeypatch):
    SUITES["deepeval"].run_full()
    for position in ("before", "after"):
        monkeypatch.setenv("FAIL", position)
        result = run_gate(cli, "deepeval")
        assert result.status == 1, result.err


def test_deepeval_repeat_option_gives_trials_and_is_overridden():
    suite = SUITES["deepeval"]
    suite.run_full("-r", "2")
    history = ep.read_runs("nightly")
    assert get_outcomes(history) == {suite.id_format.format(index): "PP" for index in range(40)}
    pop_calls()
    ids = [suite.id_format.format(index) for index in (0, 0, 0, 1)]
    assert run_wave([*suite.get_command(), "-r", "2", "-n", "2"], history, ids) == [True] * 4
    assert pop_calls() == {"q0": 3, "q1": 1}


def test_pytest_runs_each_line_of_subset(monkeypatch):
    Path("evals/v1.2").mkdir(parents=True)
    Path("pytest_suite.py").rename("evals/v1.2/test_qa.py")
    run_command(find_program("pytest"), "evals", "--junitxml=nightly/0.xml")
    history = ep.read_runs("nightly")
    first, second = history.case_ids[:2]
    Path("subset.txt").write_text(format_subset("pytest", [first, second, first], history))
    arguments = ["@subset.txt", "-p", pytest_plugin.__name__, "--junitxml=push.xml"]
    run_command(find_program("pytest"), *arguments, BROKEN="1")
    assert get_outcomes(ep.read_runs("push.xml")) == {first: "FF", second: "F"}


def test_inspect_selects_ids_with_special_characters():
    command = [find_program("inspect"), "eval", "--display=none", "inspect_task.py"]
    run_command(*command, "--log-dir=nightly")
    history = ep.read_runs("nightly")
    questions = ["a,b", "c[1]", "d*", "qa:q1", "$(touch x)"]
    pop_calls()
    assert run_wave(command, history, [f"team:odd:{text}" for text in questions]) == [True] * 5
    # Each other task runs one sample, so that Inspect finds a match in it.
    assert pop_calls() == Counter([*questions, "q0", "q0"])
    assert not Path("x").exists()


def test_inspect_repeats_whole_reductions():
    command = [find_program("inspect"), "eval", "--display=none", "inspect_task.py@best_of_three"]
    run_command(*command, "--log-dir=nightly")
    history = ep.read_runs("nightly")
    assert list(get_outcomes(history).values()) == ["P"] * 3
    pop_calls()
    assert run_wave(command, history, ["best_of_three:q1"] * 2) == [True, True]
    assert pop_calls() == {"q1": 6}


def test_inspect_retry_is_one_run_with_each_call_billed_once(cli):
    SUITES["inspect"].run_full("--max-samples=1", OUTAGE="q30")
    (log,) = Path("nightly").glob("*.eval")
    # `inspect eval-retry` would look the stand-in model up before the task file registers it.
    retry = f"eval_retry({str(log)!r}, log_dir='nightly', display='none')"
    run_command(sys.executable, "-c", f"import inspect_ai, inspect_task; inspect_ai.{retry}")
    assert len(list(Path("nightly").glob("*.eval"))) == 2
    history = ep.read_runs("nightly")
    assert (len(history.run_ids), set(get_outcomes(history).values())) == (1, {"P"})
    Path("rates.toml").write_text('[rates."standin/model"]\ninput = 1000\noutput = 0\n')
    total = cli("cost", "nightly", "--rates", "rates.toml", "--json").json["total"]
    assert float(total) == pytest.approx(pop_calls().total() * 20 * 1000 / 1e6)
