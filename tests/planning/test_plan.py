import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.config import Judge, Suite
from evalplan.planning.commands import run_backtest, select_subset
from evalplan.planning.judge_comparison import JudgeComparisonReason

EXAMPLE = ep.load_config(ep.example_path())
CONFIG = EXAMPLE.replace(judge=Judge(**EXAMPLE.judge.model_dump(exclude={"cheap_model"})))
ONE_WAVE = {"max_waves": 1}  # Skips the calibration of a sequential design, which is slow.
MAIN = ep.baseline(ep.read_runs(ep.example_path("runs.csv")))
PUSHES_PER_WEEK = 175


def plan_example(harness=ONE_WAVE, usage=None, **goal):
    config = CONFIG.replace(goal=CONFIG.goal.replace(**goal), harness=harness)
    return ep.plan(config, MAIN, usage)


def make_history(case_count, run_count, flaky=0.12):
    rates = suites.draw_rates(cases=case_count, flaky=flaky)
    return suites.make_table(suites.draw_runs(rates, run_count))


def add_costs(table):
    """Every tenth case costs ten times as much."""
    is_expensive = table["case_id"].str.endswith("0")
    return table.assign(dollars=np.where(is_expensive, 0.2, 0.02), seconds=2.0)


@pytest.fixture(scope="module")
def example():
    return plan_example(harness={})


def test_plan_recommends_smallest_fixed_gate(example):
    chosen = example.recommendation
    assert chosen.tier == "gate" and chosen.detectable_regression <= 0.0801
    smaller = round(0.95 * chosen.trial_count)
    assert example.model.estimate_power(smaller) < 0.8 <= example.options[0].power
    forecast = ep.forecast(CONFIG, push_cases=chosen.cases)
    assert chosen.dollars_per_week == forecast.get_rung("subset").dollars_per_week


def test_plan_prefers_sequential_gate(example):
    best = example.recommendation.best
    assert best.design == "sequential gate"
    assert best.trial_count < example.recommendation.trial_count / 2
    assert best.trial_count < best.trial_count_95 and best.seconds < best.seconds_95


def test_plan_describes_gate_that_build_gate_returns(example):
    outlook, option = ep.build_gate(CONFIG, MAIN.runs).outlook, example.recommendation.best
    assert (option.power, option.trial_count) == (
        outlook.power,
        round(outlook.compute_mean("trial_count"), 1),
    )


def test_plan_without_runs_uses_mcnemar():
    result = ep.plan(ep.Config(suite=Suite(cases=400)))
    assert result.recommendation.cases == ep.required_cases(0.08, 0.08)
    data = result.to_dict()
    assert "ladder" not in data and "dollars_per_week" not in data["recommendation"]
    assert {row["source"] for row in data["assumptions"]} == {"assumed"}


@pytest.mark.parametrize(
    ("goal", "limit", "cases"),
    [
        ({"wait_seconds": 6}, "wait", 46),  # A case takes 2.58 calls of 1.6 s, 32 at a time.
        ({"dollars_per_week": 70}, "budget", 27),  # $40.96 for the nights, and $1.075 a case.
    ],
)
def test_plan_under_tight_limit_returns_largest_smoke_test(goal, limit, cases):
    result = plan_example(**goal)
    chosen = result.recommendation
    assert (chosen.tier, chosen.cases, result.limit) == ("smoke test", cases, limit)
    assert result.comparison.reason is JudgeComparisonReason.OVER_LIMIT
    gate = result.comparison.cheapest_gate
    assert (gate.trial_count, gate.breaks) == (result.smallest_that_catches, limit)


def test_plan_answers_low_budget_with_cheapest_gate(example):
    result = plan_example(harness={}, dollars_per_week=10)
    assert result.recommendation.cases == 0
    week = example.recommendation.best.dollars_per_week
    assert result.comparison.cheapest_gate.dollars_per_week == week
    recommendation = json.loads(result.to_json())["recommendation"]
    assert recommendation["detectable_regression"] is None
    assert f"${week:.2f}" in recommendation["why"]


def test_plan_repeats_cases_of_small_suite():
    history = ep.read_runs(make_history(60, 30, flaky=0.3))
    repeated = ep.plan(ep.Config(harness=ONE_WAVE), history).recommendation
    assert (repeated.tier, repeated.cases) == ("gate", 60) and repeated.trial_count > 60
    once = ep.plan(ep.Config(harness=ONE_WAVE | {"max_repeats": 1}), history)
    assert (once.recommendation.tier, once.recommendation.trial_count) == ("smoke test", 60)
    assert once.comparison.reason is JudgeComparisonReason.SUITE_IS_LIMIT


def test_plan_prices_added_runs_that_lift_baseline_limit():
    config = ep.Config(harness=ONE_WAVE)
    result = ep.plan(config, ep.read_runs(add_costs(make_history(60, 2, flaky=0.6))))
    limit = result.baseline_limit
    assert result.recommendation.tier == "smoke test"
    assert limit.dollars == limit.added_runs * Decimal("2.28")  # 54 × $0.02 + 6 × $0.20.
    longer = ep.read_runs(make_history(60, 2 * (2 + limit.added_runs), flaky=0.6))
    assert ep.plan(config, longer).recommendation.tier == "gate"


def test_plan_reports_scores_in_their_units():
    means = np.random.default_rng(0).uniform(0.6, 0.95, 80)
    scores = suites.draw_scores(np.tile(means, (10, 1)), np.random.default_rng(1))
    config = ep.Config(goal={"regression": 0.05}, harness=ONE_WAVE)
    data = ep.plan(config, suites.make_runs(scores, scale=(1, 5))).to_dict()
    assert data["suite"]["mean_score"] == pytest.approx(scores.mean())
    assert data["recommendation"]["tier"] == "gate"
    assert "0.2 on the 1–5 scale" in data["answer"]


@pytest.mark.parametrize("source", ["runs", "usage"])
def test_plan_and_gate_budget_use_same_measured_prices(source, tmp_path):
    table = add_costs(make_history(200, 10))
    config = ep.Config(harness=ONE_WAVE)
    if source == "usage":
        usage = table.assign(model="system", input_tokens=(table["dollars"] * 1e6).round())
        usage = usage.assign(output_tokens=0).filter(regex="_id$|_tokens$|model")
        usage.to_csv(tmp_path / "usage.csv", index=False)
        rates = {"system": {"input": 1, "output": 1}}
        config = config.replace(spend={"usage": [tmp_path / "usage.csv"]}, rates=rates)
    history = ep.read_runs(table if source == "runs" else table.drop(columns="dollars"))
    option, gate = ep.plan(config, history).options[0], ep.build_gate(config, history)
    prices = table.groupby("case_id")["dollars"].first()
    spent = []

    def run_cases(ids):
        spent.append(prices[ids].sum())
        return [True] * len(ids)

    verdicts = [gate.run(run_cases, seed) for seed in range(40)]
    assert [float(verdict.dollars) for verdict in verdicts] == pytest.approx(spent)
    assert float(option.dollars_per_push) == pytest.approx(np.mean(spent), rel=0.03)
    assert float(option.dollars_per_push) < option.trial_count * prices.mean()
    nights = option.dollars_per_week - PUSHES_PER_WEEK * option.dollars_per_push
    assert float(nights) == pytest.approx(7 * prices.sum())
    verdict = gate.run(run_cases, max_dollars=option.dollars_per_push / 2)
    assert verdict.decision == "undecided" and spent[-1] <= option.dollars_per_push / 2


def test_plan_ladder_uses_dollars_of_runs():
    history = ep.read_runs(make_history(400, 10).assign(dollars=0.05))
    levers = {"verdict_cache_hit_rate": 0.5}
    result = ep.plan(CONFIG.replace(harness=ONE_WAVE, levers=levers, goal={}), history)
    rung = result.forecast.get_rung
    assert float(rung("deterministic_checks").dollars_per_push) == pytest.approx(400 * 0.05)
    assert rung("subset").dollars_per_week == result.recommendation.dollars_per_week


def test_plan_counts_startup_in_wait_and_in_waves(example):
    fixed, gate = plan_example(harness={"startup_seconds": 30}).options
    assert fixed.seconds == pytest.approx(example.options[0].seconds + 30)
    assert gate.seconds > 30 * gate.waves and gate.seconds_95 <= 120
    slow = plan_example(harness={"startup_seconds": 70})  # Two starts would exceed the wait.
    assert [option.waves for option in slow.options] == [1]


def test_plan_select_gate_and_backtest_state_one_power(tmp_path):
    make_history(50, 6, flaky=0.4).to_csv(tmp_path / "runs.csv", index=False)
    config = ep.Config(suite={"runs": [tmp_path / "runs.csv"]}, harness={"max_repeats": 1})
    option = ep.plan(config).recommendation.best
    subset, main, power = select_subset(config, None, None, "0")
    gate = ep.build_gate(config, main.runs)
    assert option.tier == "smoke test" and len(subset.trial_ids) == option.trial_count
    assert option.power == power == gate.outlook.power
    assert gate.run(lambda ids: [True] * len(ids)).power == power
    # The backtest holds out the newest run, and states the power of the runs before it.
    earlier = ep.read_runs(main.runs.to_frame().query("run_id != 'night-005'"))
    methods = run_backtest(config, pushes=5, nights=1, progress=False).methods
    assert ep.plan(config, earlier).options[0].power in methods["predicted_power"].tolist()


def test_plan_adds_must_pass_cases_and_their_alpha():
    config = CONFIG.replace(harness=ONE_WAVE, gate={"must_pass": {"category": "billing"}})
    result, plain = ep.plan(config, MAIN), plan_example()
    option = result.options[0]
    assert result.model.parameters.alpha == pytest.approx(0.04)
    assert option.sample_size > plain.options[0].trial_count
    sized = config.replace(levers={})
    subset, _, power = select_subset(sized, None, None, "0")
    assert power == option.power
    assert len(subset.trial_ids) == pytest.approx(option.trial_count, rel=0.05)
    price = plain.options[0].dollars_per_push / Decimal(plain.options[0].trial_count)
    assert float(option.dollars_per_push) == pytest.approx(float(price) * option.trial_count)


def test_plan_adds_trials_of_category_limit(example):
    config = CONFIG.replace(gate={"category_limits": {"billing": 0.15}})
    option = ep.plan(config, MAIN).get_option("sequential gate")
    assert option.rule_trial_count > 10
    assert option.sample_size >= example.recommendation.best.trial_count


def test_plan_cuts_show_resolution_of_smaller_suite(example):
    cuts = example.cuts.set_index("cases")["detectable_regression"]
    assert cuts[400] == pytest.approx(example.model.solve_regression(400), abs=0.001)
    assert 1.35 < cuts[200] / cuts[400] < 1.7


def test_plan_replaces_assumptions_with_usage():
    config = CONFIG.replace(judge=CONFIG.judge.replace(output_tokens=1900), harness=ONE_WAVE)
    result = ep.plan(config, MAIN, ep.example_path("usage.parquet"))
    data = result.to_dict()
    rows = {row["figure"]: row for row in data["assumptions"]}
    assert rows["Judge tokens out"]["source"] == "measured"
    assert result.forecast.dollars_per_call < Decimal("0.01") and data["actual"]


def test_plan_excludes_usage_of_other_systems():
    runs = suites.make_table(np.ones((2, 50))).assign(system="ours")
    calls = runs.assign(role="answer", model="large", input_tokens=1000, output_tokens=0)
    others = calls.assign(system="theirs", run_id="elsewhere", model="small")
    config = ep.Config(rates=CONFIG.rates, harness=ONE_WAVE)
    result = ep.plan(config, ep.read_runs(runs), pd.concat([calls, others]))
    assert result.forecast.dollars_per_run == 50 * Decimal("0.003")
