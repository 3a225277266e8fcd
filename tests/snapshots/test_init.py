"""What release 0.1.0 printed and wrote for the example data."""

import shutil
import tomllib
from pathlib import Path

import pytest

import evalplan as ep

INIT_JSON = {
    "written": ["evalplan.toml"],
    "results": "30 runs of 400 cases: 84.9% passed, of 12,000 scored.",
    "notes": [],
}
CONFIG = {
    "version": 1,
    "suite": {"runs": ["results/runs.csv"]},
    "goal": {"regression": 0.08, "alpha": 0.05, "power": 0.8},
    "schedule": {},
    "harness": {},
    "spend": {"usage": ["results/usage.parquet"]},
    "judge": {"labels": "results/labels.csv"},
}
RUNS_JSON = {
    "runs": 30,
    "cases": 400,
    "scored": 12000,
    "unscored": 0,
    "pass_rate": 0.84925,
    "pass_rate_low": 0.84925,
    "pass_rate_high": 0.84925,
}


def test_init_matches_release(cli):
    Path("results").mkdir()
    for name in ("runs.csv", "labels.csv", "usage.parquet"):
        shutil.copy(ep.example_path(name), Path("results", name))
    observed = cli("init", "results", "--json").json
    assert {key: observed[key] for key in INIT_JSON} == INIT_JSON
    config = tomllib.loads(Path("evalplan.toml").read_text(encoding="utf-8"))
    assert config == CONFIG | {"gate": {}}  # That section was added after the release.


def test_read_runs_matches_release():
    observed = ep.read_runs(ep.example_path("runs.csv")).to_dict()
    assert {key: observed[key] for key in RUNS_JSON} == pytest.approx(RUNS_JSON)
