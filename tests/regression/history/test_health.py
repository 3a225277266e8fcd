import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep

RATE = suites.draw_rates(cases=300)


def analyze_table(table, **options):
    return ep.analyze_history(ep.read_runs(table, **options))


def test_cases_are_stable_flaky_or_failing():
    rate = np.repeat([1, 0.5, 0], [200, 60, 40])
    values = suites.draw_runs(rate, 40)
    values[7, 0], values[30:, 1:5] = 0, 0
    status = analyze_table(suites.make_table(values)).cases["status"]
    assert status.tolist() == [
        *("stable", *["failing"] * 4, *["stable"] * 195),
        *["flaky"] * 60,
        *["failing"] * 40,
    ]


def test_cases_flip_rate_interval_covers_the_true_rate():
    rate = np.linspace(0, 1, 1000)
    cases = analyze_table(suites.make_table(suites.draw_runs(rate, 30))).cases
    expected = 2 * rate * (1 - rate)
    is_covered = (cases["flip_rate_low"] <= expected) & (expected <= cases["flip_rate_high"])
    assert is_covered.mean() >= 0.95
    assert (cases["flip_rate_high"] - cases["flip_rate_low"]).mean() < 0.3
    assert cases["flip_rate"].mean() == pytest.approx(expected.mean(), rel=0.03)


def test_cases_have_their_part_of_the_noise_and_of_the_bill():
    values = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1], [1, 0, 0]])
    table = suites.make_table(values).assign(dollars=np.tile([0.5, 0.3, 0.2], 4))
    report = analyze_table(table)
    assert report.cases["noise_fraction"].tolist() == pytest.approx([0, 4 / 7, 3 / 7])
    assert report.cases["cost_fraction"].tolist() == pytest.approx([0.5, 0.3, 0.2])
    assert report.to_dict()["cases"][1]["dollars"] == "0.3"


def test_cases_omit_retired_and_unscored_ones():
    values = suites.draw_runs(RATE, 20)
    values[10:, 0], values[:, 1] = -1, np.nan
    report = analyze_table(suites.make_table(values))
    assert (len(report.cases), report.unscored) == (298, ("c00001",))


def test_remedies_match_the_plan_of_the_changed_suite():
    table = suites.make_table(suites.draw_runs(RATE, 30)).assign(dollars=0.01)
    today, fix, quarantine, _ = analyze_table(table).remedies
    is_chosen = table["case_id"].isin(fix.case_ids)
    fixed = table.assign(passed=table["passed"].mask(is_chosen, 1))
    for remedy, changed in ((today, table), (fix, fixed), (quarantine, table[~is_chosen])):
        expected = ep.plan(ep.Config(), ep.read_runs(changed)).smallest_that_catches
        assert remedy.trial_count == pytest.approx(expected, rel=0.04)
        assert float(remedy.dollars_per_push) == pytest.approx(0.01 * remedy.trial_count)
    assert fix.trial_count < today.trial_count
    assert quarantine.unseen_drop == pytest.approx((table["passed"] * is_chosen).mean())


def test_pass_at_k_matches_enumeration():
    passes = [1, 1, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0]
    table = pd.DataFrame({"case_id": np.repeat(list("abcd"), 3), "sample": [1, 2, 3] * 4})
    result = analyze_table(table.assign(passed=passes)).pass_at_k
    assert result["pass_at_k"].tolist() == pytest.approx([1 / 2, (1 + 2 / 3 + 1) / 4, 3 / 4])
    assert result["pass_all_k"].tolist() == pytest.approx([1 / 2, (1 + 1 / 3) / 4, 1 / 4])
    assert analyze_table(suites.make_table(suites.draw_runs(RATE, 3))).pass_at_k is None


@pytest.mark.parametrize("column", ["answer_id", "output_hash"])
def test_noise_split_recovers_the_judges_part(column):
    rng = np.random.default_rng(0)
    answers = rng.normal(0.5, 0.1, (10, 200))
    gradings = [answers + rng.normal(0, 0.05, answers.shape) for _ in range(2)]
    table = pd.concat(
        suites.make_table(scores.clip(0, 1), column="score").assign(sample=sample)
        for sample, scores in enumerate(gradings)
    )
    table[column] = "1" if column == "answer_id" else table["run_id"]
    split = analyze_table(table, scale=(0, 1)).noise_split
    assert (split.judge, split.system) == pytest.approx((2 * 0.05**2, 2 * 0.1**2), rel=0.12)
    assert split.interval.low < 0.2 < split.interval.high < 0.26
    cached = table.assign(cached=table["sample"] == 1)
    assert analyze_table(cached, scale=(0, 1)).noise_split is None


def test_pass_at_k_does_not_count_further_gradings_as_repeats():
    table = suites.make_table(suites.draw_runs(RATE, 3))
    regraded = pd.concat(table.assign(sample=sample, answer_id="1") for sample in range(3))
    assert analyze_table(regraded).pass_at_k is None


def test_remedies_do_not_quarantine_the_cases_of_an_open_drop():
    values = np.ones((14, 100))
    values[8:, :3] = 0
    report = analyze_table(suites.make_table(values))
    assert (len(report.broke), report.remedies) == (3, ())
