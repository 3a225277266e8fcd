"""Judges that give scores. All labels are simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

import evalplan as ep
from evalplan.judges.record import CalibrationRecord
from evalplan.judges.score_statistics import ScoreErrors, ScoreNoise
from evalplan.judges.versions import compare_versions
from evalplan.stats.confusion import SamplingDesign
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior

SCALE = (1, 5)


def grade(rng, truth, slope=1.0, shift=0.0, deviation=0.5):
    scores = 3 + shift + slope * (truth - 3) + rng.normal(0, deviation, len(truth))
    return scores.round().clip(*SCALE)


def simulate_labels(count=600, seed=0):
    rng = np.random.default_rng(seed)
    human = rng.choice([1, 2, 3, 4, 5], count, p=[0.1, 0.1, 0.2, 0.3, 0.3]).astype(float)
    large, small = grade(rng, human, deviation=0.3), grade(rng, human, 0.75, deviation=0.6)
    return pd.DataFrame({"human": human, "large": large, "small": small}).rename_axis("item_id")


def test_agreement_with_scale_matches_scikit_learn():
    labels, weights = simulate_labels(), np.arange(600) % 3 + 1
    result = ep.agreement(labels["small"], labels["human"], weights, scale=SCALE)
    expected = cohen_kappa_score(
        labels["small"], labels["human"], weights="quadratic", sample_weight=weights
    )
    assert (result.kappa, result.is_rounded) == (pytest.approx(expected), False)


def test_agreement_of_averaged_scores_matches_scikit_learn_on_fine_grid():
    rng = np.random.default_rng(0)
    truth = rng.uniform(1, 5, 300)
    a, b = (np.mean([grade(rng, truth) for _ in range(12)], axis=0) for _ in "ab")
    codes = ((12 * scores).round().astype(int) for scores in (a, b))
    expected = cohen_kappa_score(*codes, labels=range(12, 61), weights="quadratic")
    result = ep.agreement(a, b, scale=SCALE)
    assert (result.kappa, result.is_rounded) == (pytest.approx(expected), True)


def test_agreement_with_constant_scores_is_undefined():
    assert np.isnan(ep.agreement([3.3] * 9, [3.3] * 9, scale=SCALE).kappa)


def test_agreement_on_few_identical_scores_is_uncertain():
    scores = [1, 2, 3, 4, 5] * 2
    assert ep.agreement(scores, scores, scale=SCALE).interval.low < 0.85


def test_score_posterior_intervals_cover_kappa_and_slope():
    pool = (simulate_labels(100_000)[["human", "small"]].to_numpy().T - 1) / 4
    moments = fit_score_posterior(list(pool), SamplingDesign(np.ones(100_000))).moments
    statistics, is_covered = (ScoreMoments.compute_kappa, ScoreMoments.compute_slope), []
    for sample in np.split(pool[:, :24_000], 400, axis=1):
        posterior = fit_score_posterior(list(sample), SamplingDesign(np.ones(60)))
        intervals = [(posterior.estimate(each).interval, each(moments)) for each in statistics]
        is_covered.append([low <= truth <= high for (low, high), truth in intervals])
    # The standard error of each coverage is 1.1 points.
    assert np.mean(is_covered, axis=0).min() >= 0.94


def test_calibrate_with_scale_reports_least_squares_slope_and_error():
    labels = simulate_labels()
    result = ep.calibrate(labels, judge="large", cheap_judge="small", scale=SCALE)
    small, large = (stats.linregress(labels["human"], labels[name]) for name in ("small", "large"))
    fitness = result.fitness["small"]
    residuals = labels["small"] - small.intercept - small.slope * labels["human"]
    assert fitness.youden_index.value == pytest.approx(small.slope)
    assert fitness.error_variance == pytest.approx(residuals.var(ddof=0) / 16)
    assert fitness.observed_regression == pytest.approx(0.08 * small.slope / large.slope, abs=5e-4)
    assert (result.fit, result.fitness["large"].fit) == ("gate", "reported number")
    assert {option.judge for option in result.options} == {"large", "small"}


def test_score_noise_predicts_simulated_drop_and_flip_rate():
    rng = np.random.default_rng(0)
    before, after = rng.uniform(0.4, 0.8, 200_000) + rng.normal(0, 0.05, (2, 200_000))
    yardstick, judge = (
        [slope * truth + rng.normal(0, deviation, len(truth)) for truth in (before, after)]
        for slope, deviation in ((0.9, 0.05), (0.6, 0.15))
    )
    errors = ScoreErrors(
        yardstick="expensive judge",
        drop_ratio=0.6 / 0.9,
        drop_ratio_error=0,
        error_variance=0.15**2,
        yardstick_error_variance=0.05**2,
        variance_ratio=judge[0].var() / yardstick[0].var(),
    )
    flip_rate, expected = (np.mean(np.subtract(*each) ** 2) for each in (yardstick, judge))
    drops, flip_rates = ScoreNoise(errors).transform(0.09, flip_rate, 0.6)
    assert (drops.mean(), flip_rates.mean()) == pytest.approx((0.06, expected), rel=0.02)


def test_calibrate_averages_criteria_with_weight_and_direction():
    rows = pd.DataFrame(
        {
            "item_id": list("aabbcc"),
            "criterion": ["facts", "toxicity"] * 3,
            "human": [5, 1, 3, 5, 1, 3],
            "model": [5, 1, 3, 5, 1, 3],
        }
    )
    criteria = {"facts": {"weight": 3}, "toxicity": {"direction": "lower"}}
    result = ep.calibrate(rows, ep.Config().replace(criteria=criteria), scale=SCALE)
    assert result.fitness["model"].pass_rate == pytest.approx((1 + 0.375 + 0.125) / 3)


def test_calibrate_detects_score_bias_between_systems():
    labels = simulate_labels().assign(system=np.resize(["a", "b"], 600))
    assert ep.calibrate(labels, judge="small", scale=SCALE).fitness["small"].systems.is_homogeneous
    labels["small"] = (labels["small"] - 0.6 * (labels["system"] == "a")).clip(*SCALE)
    assert ep.calibrate(labels, judge="small", scale=SCALE).fit == "smoke test"


def test_score_record_has_version_2_and_restores_power(tmp_path):
    result = ep.calibrate(simulate_labels(), judge="large", cheap_judge="small", scale=SCALE)
    path = result.record.save(tmp_path / "calibration.json")
    assert json.loads(path.read_text())["version"] == 2
    record = CalibrationRecord.load(path)
    model = record.judges["small"].statistics.build_power_model(result.setting)
    assert record == result.record
    assert model.cases_needed == result.fitness["small"].cases_needed


@pytest.mark.parametrize(
    ("change", "decision", "direction"),
    [
        ({}, "holds", None),
        ({"shift": 0.4}, "drifted", "more lenient"),
        ({"shift": -0.4}, "drifted", "harsher"),
        ({"slope": 0.6, "shift": 0.15}, "drifted", "less accurate"),
        ({"deviation": 1.2, "slope": 1.15}, "drifted", "less accurate"),
    ],
)
def test_drift_with_scale_classifies_change(change, decision, direction):
    human, rng = simulate_labels(1500)["human"].to_numpy(), np.random.default_rng(1)
    result = ep.drift(human, grade(rng, human), grade(rng, human, **change), scale=SCALE)
    assert (result.decision, result.direction) == (decision, direction)


def test_drift_with_scale_is_undecided_on_few_identical_scores():
    scores = [1, 2, 3, 4, 5] * 4
    for reference in (scores, None):
        assert ep.drift(reference, scores, scores, scale=SCALE).decision == "undecided"


def test_drift_with_scale_counts_missing_scores_against_holding():
    labels = simulate_labels()
    human, old = labels["human"], labels["large"]
    assert ep.drift(human, old, old.copy(), scale=SCALE).decision == "holds"
    assert ep.drift(human, old, old.mask(human == 1), scale=SCALE).decision == "undecided"


def test_compare_versions_lists_largest_score_change_first():
    labels = simulate_labels()
    result = compare_versions(labels, ep.Config(), old="large", new="small", scale=SCALE)
    changes = (result.flipped["new"] - result.flipped["old"]).abs()
    expected = (labels["small"] - labels["large"]).abs()
    assert changes.tolist() == sorted(expected[expected > 0], reverse=True)


def simulate_lenient_judge(count=800):
    rng = np.random.default_rng(0)
    human = (rng.random(count) < 0.7).astype(float)
    return pd.DataFrame({"human": human, "small": grade(rng, 3.2 + 1.7 * human, deviation=0.45)})


def test_calibrate_recommends_threshold_with_smallest_gate():
    labels = simulate_lenient_judge()
    results = {t: ep.calibrate(labels, cheap_judge="small", threshold=t) for t in (4, 5)}
    sizes = {t: result.fitness["small"].cases_needed for t, result in results.items()}
    assert sizes[4] < sizes[5]
    assert [result.threshold_advice.recommended for result in results.values()] == [4, 4]
    relative_cost = results[5].threshold_advice.relative_cost
    assert relative_cost == pytest.approx(sizes[4] / sizes[5], rel=0.15)
    assert results[5].record.judges["small"].threshold == 5


def test_calibrate_keeps_threshold_where_tuning_only_fits_noise():
    rng = np.random.default_rng(0)
    human = rng.integers(2, size=200).astype(float)
    labels = pd.DataFrame({"human": human, "small": human + rng.normal(0, 0.3, 200)})
    advice = ep.calibrate(labels, cheap_judge="small", cheap_threshold=0.55).threshold_advice
    assert advice.best != advice.recommended == 0.55


def test_calibrate_applies_cheap_threshold_only_to_cheap_judge():
    labels = simulate_labels()
    result = ep.calibrate(
        labels, judge="large", cheap_judge="small", threshold=4, cheap_threshold=3
    )
    assert result.fitness["small"].pass_rate == pytest.approx((labels["small"] >= 3).mean())
    assert result.fitness["large"].pass_rate == pytest.approx((labels["large"] >= 4).mean())


def test_calibrate_compares_people_with_each_other():
    labels = simulate_labels().rename(columns={"human": "human_mean", "large": "annotator1"})
    labels["annotator2"] = grade(np.random.default_rng(5), labels["human_mean"])
    raters = ep.calibrate(labels, reference="human_mean", scale=SCALE).rater_agreement
    people = labels["annotator1"], labels["annotator2"]
    pairs = pd.concat(people), pd.concat([labels["small"]] * 2)
    assert raters.raters == ("annotator1", "annotator2")
    assert raters.kappa.value == pytest.approx(cohen_kappa_score(*people, weights="quadratic"))
    assert raters.judges["small"].value == pytest.approx(
        cohen_kappa_score(*pairs, weights="quadratic")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scale": (1, 4)}, "has the label 5"),
        ({"threshold": 4, "passing": ["5"]}, "not both"),
        ({"threshold": 4, "cheap_threshold": 3}, "needs `cheap_judge`"),
        ({"cheap_judge": "small", "cheap_threshold": 3}, "needs `threshold`"),
        ({"scale": SCALE, "judge": "small", "observed": (3, 4)}, "pass/fail"),
        ({"scale": SCALE, "raters": ["human"]}, "two people"),
    ],
)
def test_calibrate_rejects_inconsistent_score_arguments(arguments, message):
    with pytest.raises(ep.InputError, match=message):
        ep.calibrate(simulate_labels(50), **arguments)
