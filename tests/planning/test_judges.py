"""The options of the cheap judge, and the gate that uses its calibration."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.config import System
from evalplan.judges.versions import compare_versions
from evalplan.planning.commands import select_subset
from evalplan.planning.judge_comparison import JudgeComparisonReason as Reason
from evalplan.planning.judges import add_options
from evalplan.stats.distributions import compute_variance

pytestmark = pytest.mark.slow

EXAMPLE = ep.load_config(ep.example_path())
CONFIG = EXAMPLE.replace(harness={"max_waves": 1})  # Skips the slow sequential calibration.
TABLE = pd.read_csv(ep.example_path("runs.csv"))
HISTORY = ep.read_runs(TABLE)
MAIN = ep.baseline(HISTORY)
PUSH = TABLE.query("run_id == 'night-11-30'")


def replace_judge(config=CONFIG, **changes):
    return config.replace(judge=config.judge.replace(**changes))


def name_judge(name, config=CONFIG):
    return config.replace(gate={"judge": name})


def calibrate_labels(labels, directory, **options):
    """Return a configuration with a current record of the judges large and small."""
    paths = {"labels": directory / "labels.csv", "calibration": directory / "calibration.json"}
    labels.to_csv(paths["labels"], index_label="item_id")
    judge = {"model": "large", "cheap_model": "small"} | paths
    config = ep.Config(judge=judge, harness={"max_waves": 1})
    ep.calibrate(config=config, **options).record.save(paths["calibration"])
    return config


@pytest.fixture(scope="module")
def example():
    return ep.plan(EXAMPLE, MAIN)


@pytest.fixture(scope="module")
def lenient_config(tmp_path_factory):
    """A current record of small-next, which is fit only for a smoke test."""
    path = tmp_path_factory.mktemp("record") / "calibration.json"
    config = replace_judge(cheap_model="small-next", calibration=path)
    config = config.replace(rates=config.rates | {"small-next": config.rates["small"]})
    ep.calibrate(config=config).record.save(path)
    return config


def test_calibrate_and_plan_list_identical_options(example):
    assert ep.calibrate(config=EXAMPLE).to_dict()["options"] == example.to_dict()["options"]


def test_drift_and_plan_list_identical_options():
    labels = ep.read_labels(CONFIG.judge.labels)
    result = add_options(compare_versions(labels, CONFIG, old="small", new="small-next"), CONFIG)
    options = ep.plan(CONFIG, MAIN).options
    assert result.options[: len(options)] == options
    assert result.comparison.candidate_judge == "small-next"
    assert result.comparison.reason is Reason.JUDGE_IS_LIMIT


def test_plan_offers_sequential_gate_on_cheap_judge(example):
    expensive, cheap = example.comparison.current, example.comparison.candidate
    assert (cheap.design, cheap.judge, cheap.tier) == ("sequential gate", "small", "gate")
    assert cheap.dollars_per_push <= expensive.dollars_per_push / 2
    assert cheap.trial_count > expensive.trial_count
    # The example judges' Youden indexes are 0.705 and 0.882.
    assert 0.06 < cheap.regression <= 0.08 * 0.705 / 0.882 + 0.0005


def test_plan_charges_cheap_judge_for_second_baseline(example):
    comparison = example.comparison
    expensive, cheap = (
        each.dollars_per_week - 175 * each.dollars_per_push
        for each in (comparison.current, comparison.candidate)
    )
    assert cheap - expensive == comparison.regrading_per_week == pytest.approx(expensive / 12)


def test_plan_adds_wait_of_second_stage(example):
    option = example.get_option("two stages")
    graded = option.cases + example.cheap_judge.two_stage.confirmed_cases
    assert option.seconds == pytest.approx(graded * 3 * (1 - 0.14) * 1.6 / 32, rel=0.03)


@pytest.mark.parametrize(
    ("tokens", "reason", "judge"),
    [(1, Reason.SAVING, "small"), (80_000, Reason.NO_SAVING, "large")],
)
def test_plan_weighs_answers_against_judging(tokens, reason, judge):
    config = CONFIG.replace(system=System(model="small", input_tokens=tokens), goal={})
    result = ep.plan(config, MAIN)
    assert (result.comparison.reason, result.recommendation.best.judge) == (reason, judge)


def test_plan_saving_vanishes_at_max_answer_price():
    config = CONFIG.replace(goal={})
    comparison = ep.plan(config, MAIN).comparison
    assert comparison.reason is Reason.SAVING_IF_ANSWERS_ARE_CHEAP
    tokens = float(comparison.max_answer_price) / 0.25e-6
    result = ep.plan(config.replace(system=System(model="small", input_tokens=tokens)), MAIN)
    cheap, expensive = map(result.get_option, ("cheap judge", "fixed subset"))
    assert float(cheap.dollars_per_week) == pytest.approx(float(expensive.dollars_per_week))


def test_plan_compares_judges_without_prices():
    comparison = ep.plan(CONFIG.replace(rates={}), MAIN).comparison
    assert (comparison.reason, comparison.candidate.tier) == (Reason.UNPRICED, "gate")


def test_plan_separates_suite_limit_from_judge_limit(lenient_config):
    result = ep.plan(lenient_config, MAIN)
    assert result.comparison.reason is Reason.JUDGE_IS_LIMIT
    assert {each.tier for each in result.options if each.judge == "small-next"} == {"smoke test"}
    small_suite = ep.plan(CONFIG.replace(suite={"cases": 60}))
    assert small_suite.comparison.reason is Reason.SUITE_IS_LIMIT


def test_plan_offers_no_option_without_record(tmp_path):
    result = ep.plan(replace_judge(calibration=tmp_path / "absent.json"), MAIN)
    assert {option.judge for option in result.options} == {"large"}
    assert result.cheap_judge.status == "unproven"


@pytest.mark.parametrize("source", ["setting", "column", "dated column"])
def test_gate_compare_and_plan_convert_target_for_cheap_judge(example, source):
    config, expected = CONFIG, example.comparison.candidate.regression
    columns = {"judge": "small" if source == "column" else "small-2026-01-31"}
    if source == "setting":
        config, columns = name_judge("small"), {}
    history, push = (ep.read_runs(table.assign(**columns)) for table in (TABLE, PUSH))
    gate, result = ep.build_gate(config, history), ep.compare_push(config, history, push)
    assert gate.parameters.regression == result.regression == expected
    scale = result.baseline.judge_scale
    assert (scale.judge, scale.yardstick, scale.configured_regression) == ("small", "large", 0.08)
    assert scale == gate.baseline.judge_scale and scale.is_verified == (source != "setting")
    assert "6.4 points" in " ".join(result.summary().notes)
    option = ep.plan(config, history).options[0]
    assert (option.judge, option.regression) == ("small", expected)
    assert option.trial_count == gate.outlook.compute_mean("trial_count")
    assert gate.baseline.dollars.mean() == pytest.approx(0.00122, rel=0.01)


def test_select_sizes_subset_for_converted_target():
    config = name_judge("small").replace(levers={})
    subset, _, _ = select_subset(config, None, None, "0")
    assert len(subset.trial_ids) == ep.plan(config, MAIN).recommendation.trial_count
    assert len(subset.trial_ids) > ep.plan(CONFIG, MAIN).recommendation.trial_count


def test_build_gate_converts_limits_and_target_without_history():
    config = CONFIG.replace(gate={"judge": "small", "category_limits": {"billing": 0.2}})
    assert ep.build_gate(config, HISTORY).rules.category_limits["billing"] == pytest.approx(
        0.16, abs=0.005
    )
    gate = ep.build_gate(name_judge("small"), None, PUSH)
    assert gate.parameters.regression == pytest.approx(0.064, abs=0.001)


def test_build_gate_keeps_target_for_expensive_judge_despite_stale_record():
    gate = ep.build_gate(replace_judge(rubric_version="2027-01"), HISTORY)
    assert (gate.parameters.regression, gate.baseline.judge_scale.judge) == (0.08, "large")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"rubric_version": "2027-01"}, "stale"), ({"calibration": "absent.json"}, "missing")],
)
def test_gate_and_compare_refuse_record_that_is_not_current(changes, cause):
    config = name_judge("small", replace_judge(**changes))
    with pytest.raises(ep.InputError, match=cause):
        ep.build_gate(config, HISTORY)
    with pytest.raises(ep.InputError, match=cause):
        ep.compare_push(config, HISTORY, ep.read_runs(PUSH))


def test_build_gate_refuses_unfit_judge(lenient_config):
    with pytest.raises(ep.InputError, match="not fit for a gate"):
        ep.build_gate(name_judge("small-next", lenient_config), HISTORY)


def test_build_gate_refuses_record_of_other_metric():
    history = ep.read_runs(TABLE.rename(columns={"passed": "score"}), scale=(0, 1))
    with pytest.raises(ep.InputError, match="different metrics"):
        ep.build_gate(name_judge("small"), history)


@pytest.mark.parametrize(("name", "cause"), [("small", "graded by large"), ("tiny", "neither")])
def test_build_gate_refuses_contradicted_judge(name, cause):
    with pytest.raises(ep.InputError, match=cause):
        ep.build_gate(name_judge(name), ep.read_runs(TABLE.assign(judge="large")))


def test_check_calibration_requires_tier_of_configured_use(lenient_config):
    assert ep.check_calibration(lenient_config).decision == "current"
    check = ep.check_calibration(name_judge("small-next", lenient_config))
    assert check.decision == "unfit"
    assert [(each.model, each.required) for each in check.unfit] == [("small-next", "gate")]


def test_drift_check_fails_for_judge_fit_for_nothing(cli):
    Path("evalplan.toml").write_text(
        '[judge]\ncheap_model = "small"\nlabels = "labels.csv"\ncalibration = "record.json"\n'
    )
    labels = ep.read_labels(CONFIG.judge.labels)
    labels.assign(small=labels["small"].sample(frac=1, random_state=0).to_numpy()).to_csv(
        "labels.csv"
    )
    config = ep.load_config()
    result = ep.calibrate(config=config)
    result.record.save(config.judge.calibration)
    done = cli("drift", "--check", "--json")
    assert (result.fit, done.status, done.json["decision"]) == ("nothing", 1, "unfit")


def test_build_gate_names_scale_of_fallen_baseline():
    is_fallen = (TABLE["run_id"] >= "night-11-29") & TABLE["case_id"].str.endswith(("0", "1", "2"))
    history = ep.read_runs(TABLE.assign(passed=TABLE["passed"].mask(is_fallen, 0)))
    main = ep.build_gate(name_judge("small"), history).baseline
    assert main.fall.judge_scale == main.judge_scale is not None


def test_plan_predicts_noise_beyond_variance_of_suite(tmp_path):
    """The cheap judge fails a quarter of the good answers, anew on each run."""
    rng = np.random.default_rng(0)

    def grade(is_good):
        return (rng.random(is_good.shape) < np.where(is_good, 0.75, 0.1)).astype(float)

    is_good = rng.random(4000) < 0.85
    labels = pd.DataFrame({"large": is_good * 1.0, "small": grade(is_good)})
    config = calibrate_labels(labels, tmp_path, reference="large")
    verdicts = suites.draw_runs(suites.draw_rates(), 30)
    result = ep.plan(config, suites.make_runs(verdicts))
    strata = result.cheap_judge.power_model.predict_suite_model().strata
    pass_rate = result.suite.pass_rate
    assert strata.weights @ compute_variance(strata.pmf) > 1.1 * pass_rate * (1 - pass_rate)
    measured = ep.plan(name_judge("small", config), suites.make_runs(grade(verdicts))).options[0]
    assert result.cheap_judge.power_model.required_trial_count == pytest.approx(
        measured.trial_count, rel=0.2
    )


def draw_score_labels():
    rng = np.random.default_rng(0)
    human = rng.integers(1, 6, 1000).astype(float)
    small = 3 + 0.75 * (human - 3) + rng.uniform(-0.5, 0.5, len(human))
    return pd.DataFrame({"human": human, "large": human, "small": small})


def test_plan_and_gate_convert_target_for_score_judge(tmp_path):
    config = calibrate_labels(draw_score_labels(), tmp_path, scale=(1, 5))
    scores = suites.draw_scores(np.full((5, 100), 0.8), np.random.default_rng(0))
    history = suites.make_runs(scores, scale=(1, 5))
    option = ep.plan(config, history).comparison.candidate
    assert (option.tier, option.regression) == ("gate", pytest.approx(0.06, abs=0.002))
    config = name_judge("small", config)
    assert ep.build_gate(config, history).parameters.regression == option.regression
    with pytest.raises(ep.InputError, match="`scale="):
        ep.build_gate(config, suites.make_runs(scores, scale=(0, 5)))


def test_build_gate_refuses_other_threshold_than_calibrated(tmp_path):
    config = name_judge("small", calibrate_labels(draw_score_labels(), tmp_path, threshold=3.5))
    scores = suites.draw_scores(np.full((5, 100), 0.8), np.random.default_rng(0))
    table = suites.make_table(scores, column="score")
    assert ep.build_gate(config, ep.read_runs(table, threshold=3.5)).baseline.judge_scale.yardstick
    with pytest.raises(ep.InputError, match=r"`threshold=3\.5`"):
        ep.build_gate(config, ep.read_runs(table, threshold=2))
