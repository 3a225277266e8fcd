import os
import subprocess
import sys
import time
from importlib import metadata

import pandas as pd
import psutil
import pytest

import evalplan as ep
from evalplan.cli.common import load_settings
from evalplan.cli.messages import format_error, use_options

EVALPLAN = [sys.executable, "-m", "evalplan"]
OPTIONS = {
    "threshold": "--threshold",
    "scale": "--scale",
    "where": "--where",
    "columns": "--column",
    "max_dollars": "--max-dollars",
    "no_screening": "--no-screening",
    "timeout": "--timeout",
    "passing": "--pass",
    "judge": "--judge",
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `threshold` or `scale=(1, 5)`.", "Give --threshold or --scale 1 5."),
        ("`scale=(-1, 0.5)`", "--scale -1 0.5"),
        ("`scale=(LOW, HIGH)`", "--scale LOW HIGH"),
        ('Use `where={"system": "NAME"}`: a, b.', "Use --where system=NAME: a, b."),
        ("`where={'a': 'x y', 'b': 2}`", "--where 'a=x y' --where b=2"),
        ('(`columns={"case_id": "YOURS"}`)', "(--column case_id=YOURS)"),
        ('`passing=["a", "b"]`', "--pass a --pass b"),
        ("`max_dollars` must be 0", "--max-dollars must be 0"),
        ("`screening=False`, `timeout_seconds`", "--no-screening, --timeout"),
        ("The judge's `threshold` isn't set.", "The judge's --threshold isn't set."),
        ("Set `baseline_from`.", "Set `baseline_from` under [suite] in evalplan.toml."),
        ("`churn=0.1`", "`churn = 0.1` under [goal] in evalplan.toml"),
    ],
)
def test_format_error_rewrites_parameters(message, expected):
    assert format_error(ep.InputError(message), OPTIONS) == expected


@pytest.mark.parametrize(
    "message",
    [
        f"case {'use `threshold` here'!r} is a duplicate.",
        f"case {"it's `threshold` here"!r} is a duplicate.",
        "results/`threshold`.csv: no such file.",
        "`threshold`.csv: no such file.",
        "Add a column `judge`, or rename the `judge` column.",
        "Set `threshold` under [suite] in evalplan.toml.",
        "Run `evalplan drift`, and write `passed`.",
    ],
)
def test_format_error_keeps_other_text(message):
    assert format_error(ep.InputError(message), OPTIONS) == message


def test_format_error_keeps_notes():
    error = ep.HarnessError("Raise `timeout_seconds`.")
    error.add_note("unknown `threshold`")
    assert format_error(error, OPTIONS) == "Raise --timeout.\nunknown `threshold`"


def test_use_options_prefers_innermost_block():
    with (
        pytest.raises(ep.InputError) as raised,
        use_options(where="--baseline-where", scale=None),
        use_options(where="--candidate-where"),
    ):
        raise ep.InputError('`where={"system": "A"}` `scale=(1, 5)`')
    assert format_error(raised.value, OPTIONS) == (
        "--candidate-where system=A `scale = [1, 5]` under [suite] in evalplan.toml"
    )


def test_main_names_options_of_running_command(cli, monkeypatch):
    def fail(path):
        raise ep.InputError("Set `where` and `max_dollars`.")

    monkeypatch.setattr("evalplan.cli.common.load_config", fail)
    assert cli("gate").err == "evalplan: Set --where and --max-dollars.\n"
    assert "--where" not in cli("compare", "a.csv", "b.csv").err


def test_main_prints_version(cli):
    finished = cli("--version")
    assert (finished.status, finished.out) == (0, f"evalplan {metadata.version('evalplan')}\n")


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        (["--help"], 0),
        (["compare", "main.csv", "main.csv"], 0),
        (["compare", "main.csv", "broken.csv", "--json"], 1),
        (["gate"], 2),
    ],
)
def test_main_keeps_status_on_closed_pipe(tmp_path, arguments, expected_status):
    for name, passed in (("main.csv", 1), ("broken.csv", 0)):
        pd.DataFrame({"case_id": range(200), "passed": passed}).to_csv(tmp_path / name, index=False)
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "wb") as pipe:
        process = subprocess.run([*EVALPLAN, *arguments], cwd=tmp_path, stdout=pipe, stderr=pipe)
    assert process.returncode == expected_status


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="joblib starts no worker on one core")
def test_main_stops_backtest_workers_on_sigterm(tmp_path):
    arguments = ["backtest", "--runs", ep.example_path("runs.csv"), "--pushes", "1000000"]
    parent = psutil.Popen([*EVALPLAN, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL)
    children = []
    try:
        deadline = time.monotonic() + 120
        while not any(sum(child.cpu_times()[:2]) > 0.5 for child in children):
            assert parent.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
            children = parent.children(recursive=True)
        parent.terminate()
        assert parent.wait(30) == 130
        deadline = time.monotonic() + 10
        while any(map(is_running, children)) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not any(map(is_running, children))
    finally:
        for process in filter(is_running, [parent, *children]):
            process.kill()


def test_load_settings_adds_must_pass_options_to_configured_ones(tmp_path):
    path = tmp_path / "evalplan.toml"
    path.write_text('[gate]\nmust_pass = { category = "safety" }\n')
    config = load_settings(path, must_pass=["category=legal", "case_id=a=1"])
    assert config.gate.must_pass == {"category": ("safety", "legal"), "case_id": ("a=1",)}
