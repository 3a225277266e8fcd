"""`evalplan gate --json` against version 0.1.0, on the simulated example with a 40-point drop."""

import json
import sys
from pathlib import Path

import pytest

import evalplan as ep


def test_gate_json_keeps_released_keys(cli):
    expected = json.loads(Path(__file__).with_name("gate_command.json").read_bytes())
    harness = [sys.executable, "-m", "evalplan.harnesses.simulated", "--drop", "0.4"]
    finished = cli(
        "gate", "--runs", ep.example_path("runs.csv"), "--seed=1", "--json", "--", *harness
    )
    observed = finished.json
    assert finished.status == 1
    assert {key: type(observed[key]) for key in expected} == {
        key: type(value) for key, value in expected.items()
    }
    # The other values depend on which trials the gate draws.
    for key in ("decision", "missing", "regression", "suite_cases"):
        assert observed[key] == expected[key]
    assert expected["baseline"].keys() <= observed["baseline"].keys()
    for key in ("runs", "cases", "pass_rate"):
        assert observed["baseline"][key] == pytest.approx(expected["baseline"][key])
