import json

import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep

RATE = suites.draw_rates()
MAIN = ep.baseline(suites.make_runs(suites.draw_runs(RATE, 30)))


def test_select_covers_a_category_of_one():
    frame = pd.DataFrame({"case_id": range(10), "category": ["big"] * 9 + ["lone"], "passed": 1})
    subset = ep.select(ep.read_runs(frame), 4)
    assert sorted(subset.weights) == [1, 3, 3, 3]
    assert subset.weights[subset.ids.index("9")] == 1


@pytest.mark.parametrize("n", [5, 7, 80, 399, 400])
def test_select_samples_categories_in_proportion(n):
    subset = ep.select(MAIN, n)
    taken = MAIN.to_frame().loc[list(subset.ids), "category"].value_counts()
    assert taken.sum() == n and len(taken) == 5 and taken.max() - taken.min() <= 1
    assert sum(subset.weights) == pytest.approx(400)


def test_select_is_determined_by_the_seed():
    assert ep.select(MAIN, 80, "9fceb02") == ep.select(MAIN, 80, "9fceb02")
    assert ep.select(MAIN, 80, 7).ids == ep.select(MAIN, 80, "7").ids
    assert len({case for seed in range(60) for case in ep.select(MAIN, 80, f"{seed:x}").ids}) == 400


def test_select_weights_are_inverse_inclusion_probabilities():
    frames = pd.concat(ep.select(MAIN, 80, seed).to_frame() for seed in range(1500))
    total = frames.groupby("case_id")["weight"].sum() / 1500
    assert np.abs(total - 1).max() < 0.25


def test_select_oversamples_recent_failures():
    verdicts = np.ones((50, 200))
    verdicts[np.arange(20) % 15, np.arange(20)] = 0
    verdicts[25 + np.arange(20), 20 + np.arange(20)] = 0
    subset = ep.select(suites.make_runs(verdicts, categories=1), 44)
    weight = dict(zip((int(case[1:]) for case in subset.ids), subset.weights, strict=True))
    assert {w for case, w in weight.items() if 20 <= case < 40} == {2.5}
    assert {w for case, w in weight.items() if not 20 <= case < 40} == {5}


@pytest.mark.parametrize(
    ("n", "cause"), [(401, "only 400"), (4, "5 categories"), (0, "at least 1")]
)
def test_select_refuses_impossible_sizes(n, cause):
    with pytest.raises(ValueError, match=cause):
        ep.select(MAIN, n)


def test_subset_load_reads_versions_1_and_2(tmp_path):
    subset = ep.select(MAIN, 400, "abc", trial_count=500)
    path = subset.save(tmp_path / "subset.json")
    assert ep.Subset.load(path) == subset
    stored = {"format": "evalplan-subset", "version": 1, "ids": ["007"], "weights": [2.5]}
    stored |= {"seed": "0", "recent_failures": 0, "suite": ["007", "008"]}
    path.write_text(json.dumps(stored))
    assert ep.Subset.load(path).trial_ids == ("007",)
    for change, cause in (({"version": 3}, "version"), ({"weights": [1, 2]}, "one weight")):
        path.write_text(json.dumps(stored | change))
        with pytest.raises(ValueError, match=cause):
            ep.Subset.load(path)


def test_select_repeats_mostly_flaky_cases():
    subset = ep.select(MAIN, 400, trial_count=800)
    repeats, is_flaky = np.array(subset.repeats), MAIN.case_variances > 0.15
    assert (len(subset.trial_ids), repeats.min(), set(subset.weights)) == (800, 1, {1})
    assert repeats[is_flaky].mean() > 1.5 * repeats[~is_flaky].mean()
    with pytest.raises(ep.InputError, match="select all of them first"):
        ep.select(MAIN, 100, trial_count=200)


def test_select_prefers_cheap_cases_and_weights_the_expensive_ones_up():
    table = suites.make_table(np.ones(200), 1).assign(dollars=np.repeat([1, 9], 100))
    weights = ep.select(ep.read_runs(table), 40).weights
    assert weights == pytest.approx([100 / 30] * 30 + [10] * 10)


def test_select_adds_must_pass_cases():
    subset = ep.select(MAIN, 20, must_pass=["c00007"])
    assert subset.weights[subset.ids.index("c00007")] == 1
