import importlib
import runpy
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evalplan as ep
from evalplan.bundle import ROOT

CONFIG = ep.load_config(ROOT / "examples" / "evalplan.toml")


@pytest.fixture
def run_harness(monkeypatch, tmp_path):
    """Return a function that runs the example harness, and prices all its runs so far."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    main = importlib.import_module("harness").main

    def run(*commands):
        for command in commands:
            main([*command.split(), "--out", str(tmp_path)])
        return ep.cost(tmp_path / "ledger", CONFIG, runs=tmp_path / "runs")

    return run


@pytest.mark.parametrize("rung", ep.forecast(CONFIG).ladder, ids=lambda rung: rung.lever)
def test_forecast_is_within_two_percent_of_the_harness_ledger(run_harness, rung):
    cached = rung.lever in ("verdict_cache", "subset", "cheap_judge")
    pushes = ["earlier", "push"] if cached else ["push"]
    commands = [f"{push} --through {rung.lever}" for push in pushes]
    nightly = rung.lever in ("subset", "cheap_judge")
    cost = run_harness(*commands, *["night --through deterministic_checks"] * nightly)
    dollars = cost.by_run.set_index("run_id")["dollars"]
    week = 175 * dollars["push"] + 7 * dollars.get("night", 0)
    assert float(dollars["push"] / rung.dollars_per_push) == pytest.approx(1, abs=0.02)
    assert float(week / rung.dollars_per_week) == pytest.approx(1, abs=0.02)
    assert (cost.attribution, cost.trends.retry_storms) == ("complete", ())
    assert cost.pass_rate == pytest.approx(0.86)


def test_harness_caps_retries_and_triggers_the_alert_on_timeouts(run_harness):
    cost = run_harness("storm --timeout 0.2 --timeout-share 0.3")
    assert cost.activity.retries == 20  # A tenth of the 200 calls planned.
    assert cost.activity.failed_calls > 0.2 * cost.activity.calls
    assert len(cost.trends.retry_storms) == 1
    assert cost.at_least


def test_harness_generates_a_fresh_answer_for_each_repeat(run_harness, tmp_path, monkeypatch):
    run_harness("night")
    (tmp_path / "cases.txt").write_text("case-30\ncase-0\ncase-30\ncase-30\n")
    monkeypatch.setenv("EVALPLAN_CASES", str(tmp_path / "cases.txt"))
    monkeypatch.setenv("EVALPLAN_RESULTS", str(tmp_path / "wave.csv"))
    run_harness("push")
    calls = ep.read_usage(tmp_path / "ledger", {"run_id": "push"}).to_frame()
    assert calls.value_counts(["role", "status"]).to_dict() == {
        ("answer", "ok"): 4,
        ("judge", "cached"): 9,
    }
    wave = ep.read_runs(tmp_path / "wave.csv")
    assert dict(zip(wave.case_ids, wave.trial_counts[0], strict=True)) == {
        "case-30": 3,
        "case-0": 1,
    }


def test_gate_counts_cached_verdicts_on_fresh_answers(run_harness, cli, tmp_path):
    run_harness(*(f"night-{number} --through verdict_cache" for number in range(3)))
    command = [sys.executable, ROOT / "examples" / "harness.py", "push", "--out", tmp_path]
    options = ["--runs", tmp_path / "runs", "--regression", "0.2", "--seed", "0", "--json"]
    verdict = cli("gate", *options, "--", *command).json
    assert (verdict["decision"], verdict["missing"]) == ("clear", 0)


def test_generate_reproduces_the_committed_files(tmp_path):
    runpy.run_path(str(ep.example_path("generate.py")))["main"](tmp_path)
    for name in ("runs.csv", "labels.csv"):
        assert (tmp_path / name).read_text() == ep.example_path(name).read_text()
    generated, committed = tmp_path / "usage.parquet", ep.example_path("usage.parquet")
    assert_frame_equal(pl.read_parquet(generated), pl.read_parquet(committed))
