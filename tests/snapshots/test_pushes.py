"""The JSON of plan, power, select, compare and backtest, and the files of version 0.1.0.

The snapshot has every key of each command, and the values of `power` and of the ladder.
"""

import json
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import evalplan as ep

DIRECTORY = Path(__file__).parent
SNAPSHOT = json.loads((DIRECTORY / "pushes.json").read_text())
CONFIG = ep.example_path()
COMMANDS = {
    "plan": ["plan", "--example"],
    "plan_without_runs": ["plan", "plain.toml"],
    "power": ["power", "--cases", 80, 400, "--repeats", 3],
    "power_from_runs": ["power", "--config", CONFIG],
    "select": ["select", "--config", CONFIG, "--cases", 12, "--seed", 1],
    "compare": ["compare", "push.csv", "--config", CONFIG],
    "backtest": ["backtest", "--config", CONFIG, "--pushes", 10, "--nights", 1],
}


def list_leaves(value, path=""):
    """Return (path, value) for each scalar, empty container and list. Indexes are left out."""
    if isinstance(value, dict):
        pairs = [pair for key, item in value.items() for pair in list_leaves(item, f"{path}/{key}")]
        return pairs or [(path, None)]
    if isinstance(value, list):
        pairs = [pair for item in value for pair in list_leaves(item, f"{path}[]")]
        return [(path, len(value)), *pairs]
    return [(path, value)]


def assert_values_match(actual, expected):
    expected = list_leaves(expected)
    paths = {path for path, _ in expected}
    actual = [pair for pair in list_leaves(actual) if pair[0] in paths]
    for path in paths:
        values, expected_values = (
            [value for other, value in pairs if other == path] for pairs in (actual, expected)
        )
        assert values == pytest.approx(expected_values), path


def read_last_run():
    return pd.read_csv(ep.example_path("runs.csv")).query("run_id == 'night-11-30'")


@pytest.mark.parametrize("name", COMMANDS)
def test_command_json_keeps_released_keys_and_values(cli, name):
    read_last_run().to_csv("push.csv", index=False)
    Path("plain.toml").write_text("[suite]\ncases = 400\n")
    data = cli(*COMMANDS[name], "--json").json
    assert set(SNAPSHOT["keys"][name]) - {path for path, _ in list_leaves(data)} == set()
    if name in SNAPSHOT["values"]:
        assert_values_match(data, SNAPSHOT["values"][name])
    if name == "plan":
        assert_values_match(data["ladder"], SNAPSHOT["values"]["ladder"])


def test_subset_load_reads_released_manifest():
    stored = json.loads((DIRECTORY / "subset.json").read_text())
    subset = ep.Subset.load(DIRECTORY / "subset.json")
    assert (list(subset.ids), list(subset.weights)) == (stored["ids"], stored["weights"])
    assert (list(subset.suite), subset.seed) == (stored["suite"], stored["seed"])
    push = ep.read_runs(read_last_run().query("case_id in @subset.ids"))
    result = ep.compare(ep.read_runs(ep.example_path("runs.csv")), push, subset)
    assert (result.cases_compared, result.missing) == (12, 0)


def test_load_config_reads_released_configuration():
    path = DIRECTORY / "evalplan.toml"
    config, stored = ep.load_config(path), tomllib.loads(path.read_text())
    for section in ("goal", "schedule", "levers"):
        assert getattr(config, section).model_dump(exclude_unset=True) == stored[section]
    assert_values_match(ep.forecast(config).to_dict()["ladder"], SNAPSHOT["values"]["ladder"])
