import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.regression.outcomes import UndecidedReason

RATE = suites.draw_rates()


def make_pair(both, broke, fixed, neither):
    counts = [both, broke, fixed, neither]
    return [suites.make_runs(np.repeat(each, counts)) for each in ([1.0, 1, 0, 0], [1.0, 0, 1, 0])]


def test_compare_is_undecided_on_identical_small_runs():
    result = ep.compare(*make_pair(9, 0, 0, 5))
    assert (result.p_value, result.drop, result.decision) == (1, 0, "undecided")
    assert result.interval.low < -0.05 and result.interval.high > 0.08


def test_compare_uses_exact_mcnemar_for_two_runs():
    result = ep.compare(*make_pair(72, 8, 0, 20))
    assert result.p_value == pytest.approx(0.00390625)
    assert (result.decision, len(result.broke), result.fixed) == ("regression", 8, ())
    assert result.drop == pytest.approx(0.08)


def test_compare_interval_is_slightly_wider_than_tango():
    # Fagerland, Lydersen and Laake's table, for which Tango's interval is 0.0054 to 0.1240.
    result = ep.compare(*make_pair(59, 16, 6, 80))
    assert round(result.drop, 4) == 0.0621
    assert -0.005 < result.interval.low < 0.0054 and 0.12 < result.interval.high < 0.135


def test_compare_flags_a_regression_below_the_target():
    result = ep.compare(*make_pair(1700, 40, 5, 255))
    assert (result.decision, result.target_ruled_out) == ("regression", True)


def test_runs_bound_the_pass_rate_over_missing_verdicts():
    data = suites.make_runs([1] * 6 + [0] * 2 + [np.nan] * 2).to_dict()
    assert (data["pass_rate"], data["scored"], data["unscored"]) == (0.75, 8, 2)
    assert (data["pass_rate_low"], data["pass_rate_high"]) == pytest.approx((0.6, 0.8))


@pytest.mark.parametrize("missing_value", [np.nan, -1])
@pytest.mark.parametrize("count", [40, 399])
def test_compare_is_not_clear_with_missing_verdicts(missing_value, count):
    verdicts = np.ones(400)
    history = suites.make_runs(verdicts)
    assert ep.compare(history, history).decision == "clear"
    verdicts[:count] = missing_value
    result = ep.compare(history, suites.make_runs(verdicts))
    assert (result.decision, result.missing, result.drop) == ("undecided", count, 0)


def test_compare_is_undecided_without_any_verdict():
    result = ep.compare(suites.make_runs(np.ones((3, 50))), suites.make_runs(np.full(50, np.nan)))
    assert result.decision == "undecided" and result.to_dict()["drop"] is None
    assert (result.reason, result.missing) == (UndecidedReason.MISSING_SCORES, 50)


def make_criterion_runs(passed, **columns):
    rows = [
        (case, name, value) for name, values in passed.items() for case, value in enumerate(values)
    ]
    return ep.read_runs(
        pd.DataFrame(rows, columns=["case_id", "criterion", "passed"]).assign(**columns)
    )


def test_compare_breaks_down_by_criterion():
    history = make_criterion_runs({"tone": [1] * 100, "facts": [1] * 100})
    result = ep.compare(
        history, make_criterion_runs({"tone": [1] * 100, "facts": [0] * 10 + [1] * 90})
    )
    assert result.drop == pytest.approx(0.1)
    assert result.by_criterion.set_index("criterion")["drop"].to_dict() == pytest.approx(
        {"facts": 0.1, "tone": 0}
    )
    assert ep.compare(history, make_criterion_runs({"tone": [1] * 100})).missing == 100


def test_compare_breaks_down_by_category():
    now = np.ones(100)
    now[40:50] = 0
    table = ep.compare(suites.make_runs(np.ones(100)), suites.make_runs(now)).by_category
    assert table.iloc[0][["category", "cases", "drop"]].tolist() == ["k2", 20, 0.5]


def test_compare_refuses_another_judge():
    with pytest.raises(ValueError, match="graded by old and the candidate by new"):
        ep.compare(
            make_criterion_runs({"tone": [1]}, judge="old"),
            make_criterion_runs({"tone": [1]}, judge="new"),
        )


def test_compare_requires_cases_that_are_newer_than_the_subset():
    subset = ep.select(suites.make_runs(np.ones((3, 400))), 80)
    history, now = suites.make_runs(np.ones((3, 500))), suites.make_table(np.ones(500))
    result = ep.compare(history, ep.read_runs(now[now["case_id"].isin(subset.ids)]), subset)
    assert (result.decision, result.missing) == ("undecided", 100)
    now.loc[460:, "passed"] = 0
    assert ep.compare(history, ep.read_runs(now), subset).drop == pytest.approx(0.08)


@pytest.mark.parametrize("short_circuit", [False, True])
def test_baseline_is_unbiased_by_missing_criteria(short_circuit):
    rng = np.random.default_rng(0)
    verdicts = np.ones((5, 4000))
    verdicts[0] = rng.random(4000) < 0.6
    truth = verdicts[0].mean()
    verdicts[rng.random(verdicts.shape) < 0.08] = np.nan
    if short_circuit:
        verdicts[1:, verdicts[0] == 0] = np.nan
    runs = make_criterion_runs(dict(zip("abcde", verdicts, strict=True)))
    totals = ep.baseline(runs).totals
    assert totals.sums.sum() / totals.counts.sum() == pytest.approx(truth, abs=0.025)
    assert runs.to_dict()["pass_rate"] < truth - 0.06


def test_compare_does_not_depend_on_row_order():
    rng = np.random.default_rng(0)
    history = make_criterion_runs(
        {name: (rng.random(200) < 0.95) * 1.0 for name in "abc"}
    ).to_frame()
    history.loc[rng.random(600) < 0.1, "passed"] = np.nan
    candidate = history.assign(passed=history["passed"] * (rng.random(600) < 0.97))
    p_values = {
        round(
            ep.compare(
                *(
                    ep.read_runs(each.sample(frac=1, random_state=seed))
                    for each in (history, candidate)
                )
            ).p_value,
            12,
        )
        for seed in range(4)
    }
    assert len(p_values) == 1


def test_compare_counts_repeats_as_trials_and_not_as_cases():
    history, now = suites.make_runs(np.ones((10, 300))), np.repeat([0.0, 1], [2, 28])
    subset = ep.Subset(tuple(f"c{case:05}" for case in range(30)), (10.0,) * 30)
    result = ep.compare(history, suites.make_runs(np.tile(now, (10, 1))), subset)
    assert (result.cases_compared, result.trial_count) == (30, 300)
    # Two of 30 sampled cases leave the other 270 nearly as uncertain as one trial each would.
    assert result.interval.high > 0.15


def test_compare_narrows_the_interval_with_repeats_of_the_whole_suite():
    rate = np.full(60, 0.7)
    main = ep.baseline(suites.make_runs(suites.draw_runs(rate, 30)))
    once, repeated = (
        ep.compare(main, suites.make_runs(suites.draw_runs(rate, count, 1))).interval
        for count in (1, 6)
    )
    assert repeated.high - repeated.low < 0.5 * (once.high - once.low)


def test_compare_measures_the_mean_score_in_the_units_of_the_scale():
    rng = np.random.default_rng(0)
    history = suites.make_runs(rng.normal(4.4, 0.2, (10, 100)).clip(1, 5), scale=(1, 5))
    lower, same = (
        suites.make_runs(rng.normal(mean, 0.2, 100).clip(1, 5), scale=(1, 5)) for mean in (4.0, 4.4)
    )
    result = ep.compare(history, lower)
    assert (result.decision, result.drop) == ("regression", pytest.approx(0.1, abs=0.015))
    assert result.to_dict()["score_drop"] == pytest.approx(0.4, abs=0.06)
    assert ep.compare(history, same).decision == "clear"


def test_compare_reports_the_mean_score_under_a_threshold():
    before, now = (
        ep.read_runs(suites.make_table(np.full(50, score), column="score"), threshold=4)
        for score in (4.4, 4.0)
    )
    result = ep.compare(before, now)
    assert (result.drop, result.mean_scores["drop"].item()) == (0, pytest.approx(0.4))
    assert ("Mean score", "4.4 to 4 (-0.4)") in result.summary().facts


def test_compare_ignores_a_criterion_that_the_baseline_lacks():
    def read_scores(**scores):
        rows = [(case, name, score) for name, score in scores.items() for case in range(60)]
        return ep.read_runs(
            pd.DataFrame(rows, columns=["case_id", "criterion", "score"]), scale=(1, 5)
        )

    assert ep.compare(read_scores(facts=4), read_scores(facts=3, tone=5)).drop == pytest.approx(
        0.25
    )
    assert ep.compare(read_scores(facts=3, tone=5), read_scores(tone=5)).missing == 60


def test_compare_refuses_another_scale():
    history, candidate = (suites.make_runs(np.full(9, 3.0), scale=(1, high)) for high in (5, 10))
    with pytest.raises(ep.InputError, match="`scale="):
        ep.compare(history, candidate)


def test_compare_treats_replayed_answers_as_missing():
    history = suites.make_runs(np.ones((3, 100)))
    result = ep.compare(
        history, ep.read_runs(suites.make_table(np.ones(100)).assign(replayed=True))
    )
    assert (result.decision, result.replayed) == ("undecided", 100)


def test_compare_treats_an_edited_case_as_new():
    table = suites.make_table(np.ones(100)).assign(input_hash=[f"h{case}" for case in range(100)])
    candidate = table.copy()
    candidate.loc[:19, "passed"], candidate.loc[:19, "input_hash"] = (
        0,
        [f"e{case}" for case in range(20)],
    )
    result = ep.compare(ep.read_runs(table), ep.read_runs(candidate))
    assert (result.decision, len(result.new), result.broke) == ("clear", 20, ())


def test_compare_does_not_charge_or_clear_a_fall_in_the_newest_runs():
    rng = np.random.default_rng(0)
    fallen = suites.apply_push(RATE, "thin", 0.1, rng)
    history = suites.make_runs(
        np.vstack([suites.draw_runs(RATE, 20), suites.draw_runs(fallen, 2, 1)])
    )
    rates = (fallen, RATE, suites.apply_push(fallen, "random", 0.1, rng))
    results = [
        ep.compare(history, suites.make_runs(suites.draw_runs(rate, 1, 2))) for rate in rates
    ]
    assert [result.decision for result in results] == ["undecided", "clear", "regression"]
    assert results[0].reason is UndecidedReason.UNCONFIRMED_FALL


def test_compare_leads_with_a_significant_fall_in_one_category():
    before, now = np.tile([0.0, 1], 250), np.ones(500)
    now[:100] = np.tile([0, 0, 0, 1], 25)
    result = ep.compare(suites.make_runs(before), suites.make_runs(now))
    assert (result.decision, result.has_warning) == ("clear", True)
    # 25 cases broke and none was fixed, in one of 5 categories.
    assert result.category_falls[["category", "p_value"]].to_numpy().tolist() == [
        ["k0", pytest.approx(5 * 0.5**25)]
    ]
    assert result.summary().answer.startswith("The category k0 fell from 50% to 25%")


def test_compare_corrects_category_falls_for_multiple_tests():
    rate = np.full(400, 0.7)
    main = ep.baseline(suites.make_runs(suites.draw_runs(rate, 10), 20))
    results = [
        ep.compare(main, suites.make_runs(suites.draw_runs(rate, 1, 1 + seed), 20))
        for seed in range(20)
    ]
    # Without the correction, about 11 of 20 would have a fall.
    assert sum(result.has_warning for result in results) <= 3
