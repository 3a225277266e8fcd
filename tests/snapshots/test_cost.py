"""`evalplan cost --json` on the example, as version 0.1.0 printed it.

The snapshot has every 100th run and case, and the first 20 characters of each alert.
"""

import json
from pathlib import Path

import pytest

import evalplan as ep


def flatten_json(value):
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        leaves = {
            f"{key}/{path}": leaf
            for key, item in items
            for path, leaf in flatten_json(item).items()
        }
        return leaves if isinstance(value, dict) else leaves | {"length": len(value)}
    return {"": value}


def test_cost_json_matches_snapshot(cli):
    expected = flatten_json(json.loads(Path(__file__).with_name("cost.json").read_text()))
    actual = cli(
        "cost", ep.example_path("usage.parquet"), "--rates", ep.example_path(),
        "--runs", ep.example_path("runs.csv"), "--json",
    ).json  # fmt: skip
    for key in ("by_run", "by_case"):
        actual[key] = actual[key][::100]
    for alert in actual["alerts"]:
        alert["message"] = alert["message"][:20]
    actual = flatten_json(actual)
    assert {path: actual[path] for path in expected} == pytest.approx(expected)
