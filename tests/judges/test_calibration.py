import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import evalplan as ep
from evalplan.judges.assessment import RecommendedUse
from evalplan.judges.fitness import ObstacleCode
from evalplan.judges.systems import find_same_family

GATE_COUNTS = [195, 5, 80, 720]


@pytest.fixture(scope="module")
def example():
    return ep.calibrate(config=ep.load_config(ep.example_path()))


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    human = rng.choice([2, 3, 5], 200)
    model = np.where(rng.random(200) < 0.7, human, rng.choice([2, 3, 5], 200))
    return pd.DataFrame({"human": human, "model": model})


def make_labels(counts, **columns):
    """Return labels with `counts` of: both fail, false pass, false failure and both pass."""
    cells = np.repeat(np.arange(4), counts)
    return pd.DataFrame({"human": cells // 2, "model": cells % 2} | columns)


def concat_labels(column, counts_by_value):
    tables = (make_labels(counts, **{column: value}) for value, counts in counts_by_value.items())
    return pd.concat(tables, ignore_index=True)


def test_calibrate_ranks_example_judges(example):
    small, large = example.fitness["small"], example.fitness["large"]
    assert (example.judge, example.fit, large.fit) == ("small", "gate", "reported number")
    assert example.fitness["small-next"].fit == "smoke test"
    assert small.cases_needed > large.cases_needed
    assert small.dollars_needed == small.cases_needed * large.dollars_per_case / 12
    assert small.power < small.power_if_errors_repeat < large.power < small.collapse_power


def test_calibration_correct_uses_primary_judge(example):
    expected = (0.75 - 23 / 90) / (490 / 510 - 23 / 90)
    assert example.correct(300, 400).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counts", "fit", "obstacle"),
    [
        ([0, 0, 0, 6], "nothing", ObstacleCode.LOW_YOUDEN_INDEX),
        ([0, 0, 0, 6000], "nothing", ObstacleCode.LOW_YOUDEN_INDEX),
        ([1, 0, 0, 9], "nothing", ObstacleCode.LOW_YOUDEN_INDEX),
        ([50, 50, 50, 50], "nothing", ObstacleCode.LOW_YOUDEN_INDEX),
        ([0, 100, 100, 0], "nothing", ObstacleCode.LOW_YOUDEN_INDEX),
        ([100, 100, 10, 790], "smoke test", ObstacleCode.LOW_YOUDEN_INDEX),
        ([140, 60, 5, 795], "gate", ObstacleCode.LOW_YOUDEN_INDEX),
        (GATE_COUNTS, "gate", ObstacleCode.PASS_RATE_SHIFT),
        ([195, 5, 5, 795], "reported number", None),
    ],
)
def test_calibrate_assigns_tier(counts, fit, obstacle):
    fitness = ep.calibrate(make_labels(counts)).fitness["model"]
    assert (fitness.fit, fitness.obstacle and fitness.obstacle.code) == (fit, obstacle)


@pytest.mark.parametrize(
    ("counts", "suite_size", "fit", "use"),
    [
        (GATE_COUNTS, 2000, "gate", RecommendedUse.GATE),
        (GATE_COUNTS, 200, "smoke test", RecommendedUse.SMOKE_TEST),
        (GATE_COUNTS, 20, "nothing", RecommendedUse.DO_NOT_USE),
        ([195, 5, 5, 795], 100, "reported number", RecommendedUse.SMOKE_TEST),
        ([195, 5, 5, 795], 20, "reported number", RecommendedUse.ADD_CASES),
    ],
)
def test_calibrate_recommends_use_for_suite_size(counts, suite_size, fit, use):
    config = ep.Config(suite={"cases": suite_size})
    fitness = ep.calibrate(make_labels(counts), config).fitness["model"]
    assert (fitness.fit, fitness.recommended_use) == (fit, use)


def test_calibrate_flags_imprecise_error_rates():
    assert ep.calibrate(make_labels([5, 3, 2, 40])).label_outlook.could_change
    assert not ep.calibrate(make_labels([80, 120, 10, 790])).label_outlook.could_change


def test_calibrate_disqualifies_judge_with_system_bias():
    unbiased, lenient = [190, 10, 10, 790], [130, 70, 0, 800]
    fitness = ep.calibrate(concat_labels("system", {"a": unbiased, "b": lenient})).fitness["model"]
    assert (fitness.fit, fitness.obstacle.code) == ("smoke test", ObstacleCode.SYSTEM_BIAS)
    assert [row.bias for row in fitness.systems.rows] == pytest.approx([-0.035, 0.035])
    assert (
        ep.calibrate(concat_labels("system", {"a": unbiased, "b": unbiased})).fit
        == "reported number"
    )


def test_calibrate_accepts_insignificant_system_bias():
    labels = concat_labels("system", {"a": [9, 1, 1, 29], "b": [6, 4, 1, 29]})
    systems = ep.calibrate(labels).fitness["model"].systems
    assert (systems.bias_range, systems.is_homogeneous) == (pytest.approx(0.075), True)


def test_calibrate_raises_only_assumed_flip_rate_to_measured_one():
    labels = make_labels([150, 50, 80, 720]).sample(frac=1, random_state=0)
    labels = labels.assign(
        case_id=np.arange(1000) // 2, item_id=labels.index, cheap=labels["model"]
    )
    judges = {"judge": "model", "cheap_judge": "cheap"}
    noise_flip_rate = 2 * (0.85 * 0.1 * 0.9 + 0.15 * 0.25 * 0.75)

    assumed = ep.calibrate(labels, **judges)
    assert assumed.flip_rate_assumed
    assert assumed.setting.flip_rate == pytest.approx(noise_flip_rate + 0.04, abs=0.03)

    configured = ep.calibrate(labels, ep.Config(suite={"flip_rate": 0.02}), **judges)
    assert not configured.flip_rate_assumed
    assert configured.setting.flip_rate == pytest.approx(0.06)
    assert configured.fitness["cheap"].yardstick_flip_rate == pytest.approx(
        noise_flip_rate, abs=0.03
    )


def test_calibrate_finds_blind_spot_category():
    counts = {"tone": [95, 5, 5, 395], "legal": [4, 36, 2, 58], "rare": [0, 1, 0, 9]}
    assert ep.calibrate(concat_labels("category", counts)).agreements["model"].blind_spots == [
        "legal"
    ]


def test_find_same_family_matches_model_names():
    systems = ["gpt4", "o3-mini", "claude-sonnet-4", "gpt-j", "ollama/qwen3", "llama2"]
    assert find_same_family("GPT-4o", systems) == ("gpt4", "o3-mini")
    assert find_same_family("llama-3-70b", systems) == ("llama2",)
    assert find_same_family("small", systems) == ()


@pytest.mark.parametrize("key", ["item_id", "case_id"])
def test_calibrate_compounds_errors_across_criteria(key):
    rng = np.random.default_rng(0)
    human = rng.random(3000) < 0.95
    answers, criteria = np.divmod(np.arange(3000), 3)
    columns = {"criterion": criteria, "human": human, "model": human & (rng.random(3000) < 0.95)}
    result = ep.calibrate(pd.DataFrame({"item_id": range(3000)} | columns | {key: answers}))
    assert result.agreements["model"].sensitivity.value == pytest.approx(0.95, abs=0.01)
    assert result.fitness["model"].youden_index.value == pytest.approx(0.95**3, abs=0.03)
    assert len(result.agreements["model"].groups) == 3


def test_calibrate_reweights_labels_selected_by_verdict():
    labels = make_labels([100, 100, 50, 1750])
    expected = cohen_kappa_score(labels["human"], labels["model"])
    is_labelled = (labels["model"] == 0) | (labels.index % 10 == 0)
    result = ep.calibrate(labels.assign(human=labels["human"].where(is_labelled)))
    assert result.reweighted
    assert result.agreements["model"].kappa == pytest.approx(expected)
    assert not ep.calibrate(labels.assign(human=labels["human"][::10])).reweighted


def test_calibrate_binarizes_classes_with_passing():
    labels = pd.DataFrame({"human": ["a", "b", "tie"] * 60, "model": ["a", "b", "b"] * 60})
    assert ep.calibrate(labels).fit is None
    assert ep.calibrate(labels).agreements["model"].kappa == pytest.approx(0.5)
    assert ep.calibrate(labels, passing=["A"]).agreements["model"].kappa == 1
    with pytest.raises(ep.InputError, match="`passing` has c"):
        ep.calibrate(labels, passing=["c"])


@pytest.mark.parametrize("judge", [None, "model"])
@pytest.mark.parametrize("values", [np.linspace(0.5, 1, 50), [1, 2, 3], [0, 0.5, 1], [250, 900]])
def test_calibrate_ignores_column_off_verdict_scale(judge, values):
    labels = make_labels(GATE_COUNTS)
    result = ep.calibrate(labels.assign(other=np.resize(values, 1000)), judge=judge)
    assert result.ignored_columns == ("other",)
    assert result.to_dict() | {"ignored_columns": []} == ep.calibrate(labels, judge=judge).to_dict()


def test_calibrate_ignores_column_off_score_scale(scores):
    labels = scores.assign(second=scores["model"].replace(2, 1), seconds=np.resize([0.5, 1.5], 200))
    result = ep.calibrate(labels, passing=["5"])
    assert (list(result.agreements), result.ignored_columns) == (["model", "second"], ("seconds",))


def test_calibrate_ignores_columns_beyond_level_limit(scores):
    fractions = np.pad(np.arange(1, 13) / 16, (0, 188))  # Each column adds 12 levels.
    result = ep.calibrate(
        scores.assign(a=scores["model"] + fractions, b=scores["model"] - fractions / 3)
    )
    assert (list(result.agreements), result.ignored_columns) == (["model", "a"], ("b",))


def test_calibrate_takes_levels_from_scale(scores):
    agreement = ep.calibrate(scores, scale=(1, 5), scheme="quadratic").agreements["model"]
    assert agreement.levels == ("1", "2", "3", "4", "5")
    expected = cohen_kappa_score(*scores.T.to_numpy(), weights="quadratic", labels=range(1, 6))
    assert agreement.kappa == pytest.approx(expected)


def test_calibrate_rounds_wide_scale_to_five_levels(scores):
    levels = ep.calibrate(10 * scores, scale=(0, 100)).agreements["model"].levels
    assert levels == ("0", "25", "50", "75", "100")


def test_calibrate_rejects_score_outside_scale(scores):
    with pytest.raises(ep.InputError, match=r"human has the label 5.*`scale=\(1, 4\)`"):
        ep.calibrate(scores, scale=(1, 4))


def test_calibrate_applies_suite_scale_to_scores_only(scores):
    config = ep.Config(suite={"scale": (1, 5)})
    assert len(ep.calibrate(scores, config).agreements["model"].levels) == 5
    assert ep.calibrate(make_labels(GATE_COUNTS), config).fit == "gate"


def test_calibrate_requires_reference():
    with pytest.raises(ep.InputError, match="`reference` to one of gold, model"):
        ep.calibrate(make_labels([5, 1, 1, 5]).rename(columns={"human": "gold"}))
