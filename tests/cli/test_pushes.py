import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep

RATES = suites.draw_rates()


@pytest.fixture
def history(cli):
    suites.make_table(suites.draw_runs(RATES, 10)).to_csv("history.csv", index=False)
    Path("evalplan.toml").write_text('[suite]\nruns = "history.csv"\n[harness]\nmax_waves = 1')


def test_help_loads_no_heavy_library():
    run = [sys.executable, "-X", "importtime", "-m", "evalplan", "--help"]
    done = subprocess.run(run, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"pandas", "scipy", "matplotlib", "numpy"}
    commands = "init plan power select compare gate backtest calibrate drift cost"
    assert set(commands.split()) <= set(done.stdout.split())


def test_plan_writes_json_and_report(cli):
    data = cli("plan", "--example", "--out", "out", "--json").json
    assert data == json.loads(Path("out/plan.json").read_text())
    assert (data["suite"]["cases"], data["suite"]["runs"]) == (400, 30)
    assert data["suite"]["flip_rate"] == pytest.approx(0.04, abs=0.005)
    assert {"cases", "detectable_regression", "tier", "dollars_per_week"} <= set(
        data["recommendation"]
    )
    assert data["ladder"][-1]["dollars_per_week"] == "48.128094"
    command = re.search(r"`evalplan (select.*?)`", data["recommendation"]["why"])[1].split()
    ids = cli(*command, "--config", ep.example_path()).out.split()
    assert len(ids) == data["recommendation"]["trial_count"]
    assert Path("out/report.html").read_text().count("<img") == 5


@pytest.mark.parametrize("verdicts", [[1], [[1, 1, 1]] * 2, [[1, 0, np.nan], [0, 1, 1]]])
def test_plan_accepts_tiny_suite(cli, verdicts):
    suites.make_table(np.array(verdicts, float)).to_csv("runs.csv", index=False)
    done = cli("plan", "--runs", "runs.csv", "--json")
    assert (done.status, done.json["recommendation"]["tier"]) == (0, "smoke test")


def test_power_matches_reference_values(cli):
    data = cli("power", "--cases", 80, 400, "--churn", 0, "--json").json
    assert data["required_cases"] == 125
    assert [round(100 * row["detectable_regression"], 2) for row in data["sizes"]] == [11.33, 3.55]
    repeated = cli("power", "--cases", 400, "--repeats", 3, "--json").json["sizes"][0]
    assert 0.8 < repeated["repeated_regression"] / repeated["detectable_regression"] < 1


def test_power_measures_flip_rate(cli, history):
    flip_rate = cli("power", "--json").json["suite"]["flip_rate"]
    assert flip_rate == pytest.approx((2 * RATES * (1 - RATES)).mean(), rel=0.1)


@pytest.mark.parametrize(("drop", "status", "decision"), [(0, 0, "clear"), (0.25, 1, "regression")])
def test_compare_weights_selected_subset(cli, history, drop, status, decision):
    ids = cli("select", "--seed", "abc123").out.split()
    assert len(ids) == ep.plan().recommendation.cases
    now = suites.make_table(
        suites.draw_runs(suites.apply_push(RATES, "random", drop, np.random.default_rng(0)), 1, 5)
    )
    now[now["case_id"].isin(ids)].to_csv("push.csv", index=False)
    done = cli("compare", "push.csv", "--json", "--markdown", "push.md")
    assert (done.status, done.json["decision"], done.json["missing"]) == (status, decision, 0)
    low, high = done.json["interval"]
    assert low < drop < high and decision in Path("push.md").read_text().lower()
    Path("subset.json").unlink()
    assert cli("compare", "push.csv", "--json").json["decision"] != "clear"


def test_compare_selects_two_systems_of_one_file(cli):
    frame = suites.make_table(np.repeat([[1.0, 1, 0], [1, 0, 0]], [72, 8, 20], axis=1))
    frame.assign(system=frame["run_id"].str[-1]).to_csv("runs.csv", index=False)
    assert "0, 1" in cli("compare", "runs.csv", "runs.csv").err
    where = ("--baseline-where", "system=0", "--candidate-where", "system=1")
    done = cli("compare", "runs.csv", "runs.csv", *where, "--json")
    assert (done.status, done.json["p_value"]) == (1, pytest.approx(0.00390625))


def test_backtest_holds_out_newest_run(cli, history):
    data = cli("backtest", "--pushes", 20, "--nights", 1, "--json").json
    assert data["held_out"] == ["night-009"] and len(data["methods"]) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("plan", "nothing to plan"),
        ("plan --runs bad.csv", "bad.csv, row 4"),
        ("plan --runs missing.csv", "missing.csv"),
        ("plan missing.toml", "missing.toml"),
        ("plan --example --regression 8", "write 0.08"),
        ("plan --example --regression 0.9", "pass rate is only"),
        ("plan --example --where nothing", "NAME=VALUE"),
        ("plan --runs good.csv --out bad.csv", "bad.csv"),
        ("power --cases 0", "at least 1"),
        ("select", "--runs"),
    ],
)
def test_commands_reject_bad_input_in_one_line(cli, arguments, cause):
    Path("good.csv").write_text("case_id,passed\na,1\nb,0\n")
    Path("bad.csv").write_text("case_id,passed\na,1\nb,0\nc,5\n")
    done = cli(*arguments.split())
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert cause in done.err and "unexpected" not in done.err


@pytest.fixture
def scores(cli):
    """A rubric of 1 to 5 whose mean falls from 4.4 to 4.0 on the push."""
    rng, means = np.random.default_rng(0), np.linspace(0.75, 0.95, 100)
    for name, values in (("history", np.tile(means, (8, 1))), ("push", means - 0.1)):
        table = suites.make_table(suites.draw_scores(values, rng), column="score")
        table.to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("plan --max-waves 1", "suite"),
        ("power", "suite"),
        ("backtest --max-waves 1 --pushes 5 --nights 1", "baseline"),
        ("select", None),
    ],
)
def test_commands_require_and_accept_scale(cli, scores, arguments, key):
    arguments = *arguments.split(), "--runs", "history.csv", "--json"
    refused = cli(*arguments)
    assert refused.status == 2 and "--scale" in refused.err and "--threshold" in refused.err
    done = cli(*arguments, "--scale", 1, 5)
    assert done.status == 0
    assert done.json[key]["scale"] == [1, 5] if key else "on the 1–5 scale" in done.err


def test_compare_blocks_drop_in_mean_score(cli, scores):
    done = cli("compare", "history.csv", "push.csv", "--scale", 1, 5, "--json")
    assert (done.status, done.json["drop"]) == (1, pytest.approx(0.1, abs=0.03))


def test_plan_combines_criteria_with_own_scales(cli):
    table = suites.make_table(np.ones((3, 40)), column="score")
    criteria = {"helpfulness": 4, "toxicity": 0.1}
    rows = [table.assign(criterion=name, score=score) for name, score in criteria.items()]
    pd.concat(rows).to_csv("runs.csv", index=False)
    Path("evalplan.toml").write_text(
        "[criteria]\nhelpfulness = { scale = [1, 5], weight = 3 }\n"
        'toxicity = { scale = [0, 1], direction = "lower" }\n'
    )
    data = cli("plan", "--runs", "runs.csv", "--max-waves", 1, "--json").json
    assert data["suite"]["mean_score"] == pytest.approx((3 * 0.75 + 0.9) / 4)


def test_compare_converts_target_for_named_judge(cli):
    pd.read_csv(ep.example_path("runs.csv")).tail(400).to_csv("push.csv", index=False)
    arguments = "compare", "push.csv", "--config", ep.example_path(), "--json"
    assert cli(*arguments).json["regression"] == 0.08
    data = cli(*arguments, "--judge", "small").json
    assert data["regression"] == pytest.approx(0.064, abs=0.001)
    assert data["baseline"]["judge_scale"]["judge"] == "small"
