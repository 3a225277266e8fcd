import numpy as np
import pandas as pd
import pytest
from scipy import stats

import evalplan as ep
from evalplan.judges.drift import DriftAction
from evalplan.judges.versions import compare_versions

OLD_RATES = (0.96, 0.75)


def simulate_versions(rng, n, new_rates):
    """Return a reference and two versions, each given by its sensitivity and specificity."""
    reference = rng.random(n) < 0.85
    return reference, *(
        rng.random(n) < np.where(reference, sensitivity, 1 - specificity)
        for sensitivity, specificity in (OLD_RATES, new_rates)
    )


def test_drift_usually_holds_for_unchanged_judge():
    rng = np.random.default_rng(0)
    decisions = [ep.drift(*simulate_versions(rng, 1000, OLD_RATES)).decision for _ in range(200)]
    assert decisions.count("holds") / 200 >= 0.7


@pytest.mark.parametrize(
    ("new_rates", "direction"),
    [
        ((0.99, 0.4), "more lenient"),
        ((0.86, 0.8), "harsher"),
        ((0.88, 0.45), "less accurate"),
        ((1, 0.98), "more accurate"),
    ],
)
def test_drift_classifies_direction(new_rates, direction):
    result = ep.drift(*simulate_versions(np.random.default_rng(0), 1000, new_rates))
    assert (result.decision, result.direction) == ("drifted", direction)
    assert result.action is DriftAction.KEEP_OR_RECALIBRATE


def test_drift_classifies_direction_at_configured_alpha():
    old = np.repeat([0, 1], [30, 300])
    new = np.where(np.arange(330) < 5, 1, old)  # The p-value is 0.0625.
    result = ep.drift(old, old, new, config=ep.Config(goal={"alpha": 0.2}))
    assert (result.decision, result.direction) == ("drifted", "more lenient")


def test_drift_reports_flips_and_power_of_example():
    labels = ep.read_labels(ep.example_path("labels.csv"))
    result = ep.drift(labels["reference"], labels["small"], labels["small-next"])
    assert result.specificity.p_value == pytest.approx(stats.binomtest(1, 26).pvalue)
    assert result.shift.value == pytest.approx(36 / 600)
    # The slice and the default suite both pass 85%, so their shifts are equal.
    assert result.suite_shift == pytest.approx(36 / 600)
    assert list(result.flipped["item_id"]) == list(labels.query("small != `small-next`").index)
    assert result.new.power < result.old.power - 0.05
    assert result.new.cases_needed > result.old.cases_needed


def test_drift_is_undecided_on_few_failures():
    verdicts = np.repeat([0, 1], [9, 91])
    result = ep.drift(verdicts, verdicts, verdicts)
    assert (result.decision, result.action) == ("undecided", DriftAction.ADD_LABELS)
    verdicts = np.resize(
        np.random.default_rng(0).permutation(verdicts), 100 + result.additional_labels
    )
    assert ep.drift(verdicts, verdicts, verdicts).action is DriftAction.SWITCH


@pytest.mark.parametrize(("miss_count", "decision"), [(6, "undecided"), (7, "drifted")])
def test_drift_splits_alpha_between_rates(miss_count, decision):
    old = np.repeat([0, 1], [30, 300])
    result = ep.drift(old, old, np.where(np.arange(330) < miss_count, 1, old))
    assert result.specificity.p_value == pytest.approx(2 / 2**miss_count)
    assert result.decision == decision


@pytest.mark.parametrize("miss_count", [12, 20])
def test_drift_additional_labels_reach_planned_power(miss_count):
    reference, index = np.repeat([0, 1], [60, 240]), np.arange(300)
    old, new = reference | (index < 12), reference | ((index >= 12) & (index < 12 + miss_count))
    n = 300 + ep.drift(reference, old, new).additional_labels
    samples = np.random.default_rng(0).integers(300, size=(120, n))
    decisions = [ep.drift(reference[rows], old[rows], new[rows]).decision for rows in samples]
    # The forecast scales up conservative intervals, so it exceeds the planned 80%.
    assert 0.8 <= np.mean(np.not_equal(decisions, "undecided")) <= 0.97


@pytest.mark.parametrize(
    ("verdict", "action"), [(1, DriftAction.ADD_FAILURES), (0, DriftAction.ADD_PASSES)]
)
def test_drift_asks_for_absent_label(verdict, action):
    result = ep.drift(*[[verdict] * 200] * 3)
    assert (result.decision, result.additional_labels, result.action) == ("undecided", None, action)


def test_drift_never_recommends_judge_at_chance():
    reference, verdicts = np.resize([0, 1], 800), np.resize([0, 0, 1, 1], 800)
    result = ep.drift(reference, verdicts, verdicts)
    assert (result.decision, result.action) == ("holds", DriftAction.REPLACE_JUDGE)


def test_drift_counts_missing_verdicts_against_holding():
    verdicts = np.repeat([0.0, 1.0], [100, 400])
    assert ep.drift(verdicts, verdicts, verdicts).decision == "holds"
    result = ep.drift(verdicts, verdicts, np.where(np.arange(500) < 30, np.nan, verdicts))
    assert (result.decision, result.unpaired) == ("undecided", 30)


def test_drift_without_reference_compares_versions_directly():
    old = np.repeat([0, 1], [100, 400])
    assert ep.drift(None, old, old).decision == "holds"
    assert ep.drift(None, old, np.roll(old, 60)).direction == "different"
    assert ep.drift(None, old, np.repeat([0, 1], [80, 420])).direction == "more lenient"


def test_drift_with_subset_removes_selection_bias():
    reference, old, new = map(
        pd.Series, simulate_versions(np.random.default_rng(0), 20_000, OLD_RATES)
    )
    subset = ep.choose_slice(old.to_frame("old"), 2000)
    reference = reference[list(subset.ids)]
    assert ep.drift(reference, old, new).decision == "drifted"
    assert ep.drift(reference, old, new, subset=subset).decision == "holds"


def test_drift_counts_identical_cluster_once():
    columns = simulate_versions(np.random.default_rng(1), 200, (0.96, 0.6))
    copies = ep.drift(*(column.repeat(5) for column in columns), clusters=np.arange(1000) // 5)
    assert copies.specificity.p_value == pytest.approx(ep.drift(*columns).specificity.p_value)


def test_drift_rejects_classes():
    with pytest.raises(ep.InputError, match="pass or fail"):
        ep.drift([1, 2, 3], [1, 2, 3], [1, 2, 3])


def test_compare_versions_requires_reference_among_other_judges():
    labels = ep.read_labels(ep.example_path("labels.csv")).rename(columns={"reference": "gold"})
    with pytest.raises(ep.InputError, match="`reference` to one of gold, large, or to small"):
        compare_versions(labels, ep.Config(), old="small", new="small-next")
