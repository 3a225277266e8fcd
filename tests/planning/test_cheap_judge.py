import numpy as np
import pytest

import evalplan as ep
from evalplan.config import Judge, Suite
from evalplan.costs.forecast import compute_dollars_per_case
from evalplan.judges.fitness import ObstacleCode
from evalplan.planning.cheap_judge import CheapJudgeReason, assess
from evalplan.regression.power import build_power_model
from evalplan.reporting.planning.cheap_judge import format_cheap_judge_reason

SUITE = {"cases": 400, "pass_rate": 0.85, "flip_rate": 0.04}


@pytest.fixture
def config():
    return ep.load_config(ep.example_path()).replace(suite=Suite(**SUITE))


def test_assess_returns_none_without_cheap_model():
    assert assess(ep.Config(), **SUITE) is None


def test_assess_matches_calibrate(config):
    result, fitness = assess(config, **SUITE), ep.calibrate(config=config).fitness["small"]
    assert (result.status, result.reason) == ("proven", CheapJudgeReason.CAN_GATE)
    assert (result.fit, result.cases_needed) == (fitness.fit, fitness.cases_needed)
    assert result.power(80) == fitness.power


def test_assess_with_power_model_matches_calibrate_on_history():
    config = ep.load_config(ep.example_path())
    main = ep.baseline(ep.read_runs(config.suite.runs))
    suite = {"cases": len(main.ids), "pass_rate": main.mean_score, "flip_rate": main.flip_rate}
    result = assess(config, **suite, power_model=build_power_model(config, main))
    fitness = ep.calibrate(config=config).fitness["small"]
    assert (result.cases_needed, result.power(80)) == (fitness.cases_needed, fitness.power)
    without_history = assess(config, **suite)
    assert result.cases_needed < without_history.cases_needed
    assert result.two_stage == without_history.two_stage


def test_assess_solvers_invert_power(config):
    result = assess(config, **SUITE)
    assert result.power(result.cases_needed - 1) < 0.8 <= result.power(result.cases_needed)
    assert result.power(80, result.detectable_regression(80)) == pytest.approx(0.8, abs=1e-3)


def test_assess_sizes_two_stages_between_judges(config):
    result = assess(config, **SUITE)
    design, price = result.two_stage, float(compute_dollars_per_case(config))
    assert ep.required_cases(0.08, 0.08) < design.cases < result.cases_needed
    expected = price * (design.cases / 12 + design.confirmed_cases)
    assert float(design.dollars_per_push) == pytest.approx(expected)
    assert design.power >= 0.8


def test_assess_derives_drop_and_confirmations_from_error_rates(config):
    # The example judges' pass rates on the reference's failures, and on its passes.
    small, large = np.array([[23 / 90, 490 / 510], [9 / 90, 501 / 510]])
    result, attenuation = assess(config, **SUITE), np.ptp(small) / np.ptp(large)
    assert result.seen_regression == pytest.approx(0.08 * attenuation, abs=0.002)
    small_noise, large_noise = (
        2 * (rates * (1 - rates)) @ [0.15, 0.85] for rates in (small, large)
    )
    flip_rate = small_noise + (0.08 - large_noise) * attenuation**2
    design = result.two_stage
    assert design.confirmed_cases == pytest.approx(design.cases * flip_rate, rel=0.05)


@pytest.mark.parametrize(
    ("cases", "reason"), [(250, CheapJudgeReason.SMOKE_TEST_ONLY), (20, CheapJudgeReason.UNFIT)]
)
def test_assess_lowers_tier_on_small_suite(config, cases, reason):
    result = assess(config, **SUITE | {"cases": cases})
    assert (result.reason, result.obstacle.code) == (reason, ObstacleCode.LOW_POWER)
    assert result.cases_needed is None
    assert (result.two_stage is not None) == (cases == 250)
    assert f"even {cases} cases" in format_cheap_judge_reason(result)


def test_assess_is_unproven_without_configured_record():
    result = assess(ep.Config(judge=Judge(cheap_model="small")), **SUITE)
    assert (result.status, result.reason) == ("unproven", CheapJudgeReason.RECORD_NOT_SET)


@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [
        ({"calibration": "absent.json"}, "unproven", CheapJudgeReason.RECORD_MISSING),
        ({"calibration": "invalid.json"}, "stale", CheapJudgeReason.RECORD_UNREADABLE),
        ({"cheap_model": "small-next"}, "stale", CheapJudgeReason.RECORD_STALE),
        ({"rubric_version": "2027-01"}, "stale", CheapJudgeReason.RECORD_STALE),
    ],
)
def test_assess_claims_nothing_without_current_record(
    config, tmp_path, monkeypatch, changes, status, reason
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "invalid.json").write_text("{")
    result = assess(config.replace(judge=config.judge.replace(**changes)), **SUITE)
    assert (result.status, result.reason) == (status, reason)
    assert result.fit is result.cases_needed is result.two_stage is None
    assert np.isnan(result.power([80, 400])).all()
    assert result.to_dict()["reason"] == format_cheap_judge_reason(result)
