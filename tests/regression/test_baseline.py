import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.regression.screening import ExclusionReason

RATE = suites.draw_rates()


def list_excluded(main):
    return [int(run[-3:]) for run in main.excluded_runs]


def draw_history(count=30, seed=0):
    return suites.draw_runs(RATE, count, seed)


@pytest.mark.parametrize("lost", [1.0, 0.6, 0.2, 0.1])
@pytest.mark.parametrize("outages", [[4, 15, 22], [10, 11, 12], [0], [29], [28, 29]])
def test_baseline_excludes_outages(outages, lost):
    verdicts = draw_history()
    verdicts[outages] *= np.random.default_rng(1).random((len(outages), 400)) > lost
    main = ep.baseline(suites.make_runs(verdicts))
    assert set(outages) <= set(list_excluded(main))
    assert len(main.runs.run_ids) >= 17
    assert main.mean_score == pytest.approx(RATE.mean(), abs=0.006)


@pytest.mark.parametrize("age", [1, 2, 6, 20])
@pytest.mark.parametrize(("shape", "drop"), [("random", 0.06), ("thin", 0.06), ("heavy", 0.0)])
@pytest.mark.parametrize("backward", [False, True])
def test_baseline_starts_after_a_change_point(age, shape, drop, backward):
    other = suites.apply_push(RATE, shape, drop, np.random.default_rng(2))
    old, new = (other, RATE) if backward else (RATE, other)
    verdicts = np.vstack([suites.draw_runs(old, 30 - age, 3), suites.draw_runs(new, age, 4)])
    main = ep.baseline(suites.make_runs(verdicts))
    if main.mean_score > new.mean() + 0.03:  # For two nights, a fall may yet be an outage.
        assert age < 3 and main.fall
        main = ep.baseline(suites.make_runs(verdicts), baseline_from=f"night-0{30 - age}")
    # Losing one new night costs a little precision. Keeping an old one would bias the baseline.
    assert set(range(30 - age)) <= set(list_excluded(main))
    assert len(main.runs.run_ids) >= max(age - 1, 1)


def test_baseline_restarts_one_changed_case():
    verdicts, case = draw_history(), int(np.argmax(RATE))
    verdicts[22:, case] = 0
    main = ep.baseline(suites.make_runs(verdicts))
    assert not main.excluded_runs
    assert (main.case_means[case], main.totals.counts[case]) == (0, 8)


@pytest.mark.parametrize("kept", [slice(0, 370), slice(0, 100), RATE < 1])
def test_baseline_is_unbiased_by_partial_runs(kept):
    verdicts = draw_history()
    for night in (7, 20, 29):
        partial = np.full(400, -1.0)
        partial[kept] = verdicts[night, kept]
        verdicts[night] = partial
    main = ep.baseline(suites.make_runs(verdicts))
    assert len(main.ids) == 400 and not main.excluded_runs
    assert main.mean_score == pytest.approx(RATE.mean(), abs=0.006)


@pytest.mark.parametrize(("retired", "new", "age"), [(40, 40, 1), (20, 0, 2), (200, 10, 3)])
def test_baseline_excludes_retired_cases(retired, new, age):
    verdicts = draw_history()
    verdicts[-age:, :retired] = -1
    verdicts[:-age, 400 - new :] = -1
    main = ep.baseline(suites.make_runs(verdicts))
    assert list(main.ids) == [f"c{case:05}" for case in range(retired, 400)]
    assert len(main.retired) == retired


def test_baseline_keeps_the_newest_30_runs():
    main = ep.baseline(suites.make_runs(suites.draw_runs(RATE[:50], 365)))
    assert list(main.runs.run_ids) == [f"night-{night}" for night in range(335, 365)]


def test_baseline_excludes_runs_of_an_older_judge():
    frame = suites.make_table(draw_history(6))
    frame["judge"] = np.where(frame["run_id"] < "night-004", "judge-1", "judge-2")
    assert list_excluded(ep.baseline(ep.read_runs(frame))) == [0, 1, 2, 3]


def test_baseline_estimates_the_run_variance():
    rng, rate = np.random.default_rng(0), np.full(400, 0.7)
    verdicts = np.vstack(
        [suites.draw_runs(rate + rng.normal(0, 0.05), 1, night) for night in range(30)]
    )
    assert ep.baseline(suites.make_runs(verdicts)).run_variance == pytest.approx(0.05**2, rel=0.5)


def test_baseline_refuses_runs_without_verdicts():
    with pytest.raises(ValueError, match="no verdict"):
        ep.baseline(suites.make_runs(np.full((2, 5), np.nan)))


def test_baseline_excludes_a_steep_fall_of_four_runs():
    verdicts = draw_history()
    verdicts[-4:] *= np.random.default_rng(1).random((4, 400)) > 0.35
    assert list_excluded(ep.baseline(suites.make_runs(verdicts))) == [26, 27, 28, 29]


def mask_cases(verdicts, kept):
    return np.where(kept, verdicts, -1)


@pytest.mark.parametrize("sizes", [[100] * 4, [40, 360]])
@pytest.mark.parametrize("nights", [1, 5])
def test_baseline_merges_shards(sizes, nights):
    shard = np.repeat(np.arange(len(sizes)), sizes)
    verdicts = [
        mask_cases(night, shard == each) for night in draw_history(nights) for each in set(shard)
    ]
    main = ep.baseline(suites.make_runs(np.array(verdicts)))
    assert len(main.ids) == 400 and set(main.totals.counts) == {nights}


def test_baseline_retires_no_case_for_subsets():
    pinned, rng = draw_history(), np.random.default_rng(0)
    pinned[-5:, 80:] = -1
    rotating = mask_cases(draw_history(), rng.random((30, 400)) < 0.2)
    for verdicts in (pinned, rotating):
        assert not ep.baseline(suites.make_runs(verdicts)).retired


def test_baseline_retires_cases_after_a_long_absence():
    verdicts = draw_history()
    verdicts[-9:, 80:] = -1
    assert len(ep.baseline(suites.make_runs(verdicts)).ids) == 80
    now = draw_history(1, 1) * (np.arange(400) < 80)
    assert ep.compare(suites.make_runs(verdicts), suites.make_runs(now)).decision == "regression"


def test_baseline_excludes_a_rerun_of_the_failures():
    night, again = draw_history(2)
    main = ep.baseline(suites.make_runs(np.array([night, mask_cases(again, night == 0)])))
    assert (
        main.excluded_runs["night-001"].reason is ExclusionReason.RERUN
        and main.mean_score == night.mean()
    )


def test_baseline_keeps_an_unchanged_history_whole():
    mains = [ep.baseline(suites.make_runs(draw_history(seed=seed))) for seed in range(40)]
    assert sum(bool(main.excluded_runs) for main in mains) <= 2
    assert np.median([main.run_variance for main in mains]) < 0.002**2
    flip_rate = (2 * RATE * (1 - RATE)).mean()
    assert np.mean([main.flip_rate for main in mains]) == pytest.approx(flip_rate, rel=0.03)
    variances = [main.stratify(0.04)[1].baseline_variance for main in mains]
    assert np.mean(variances) == pytest.approx(flip_rate / 2 / 400 / 30, rel=0.1)


def test_baseline_accepts_a_steep_fall_after_seven_runs_or_on_request():
    lower = suites.apply_push(RATE, "random", 0.2, np.random.default_rng(0))
    verdicts = np.vstack([draw_history(10), suites.draw_runs(lower, 7)])
    waiting = suites.make_runs(verdicts[:-1])
    main = ep.baseline(waiting)
    assert main.excluded_runs["night-011"].reason is ExclusionReason.UNCONFIRMED_FALL
    assert main.fall.mean_score == pytest.approx(lower.mean(), abs=0.01)
    assert list_excluded(ep.baseline(waiting, baseline_from="night-010")) == list(range(10))
    assert list_excluded(ep.baseline(suites.make_runs(verdicts))) == list(range(10))
    with pytest.raises(ep.InputError, match="no run 'nope'"):
        ep.baseline(waiting, baseline_from="nope")


def test_baseline_keeps_every_run_without_screening():
    verdicts = draw_history(10)
    verdicts[[4, 9]] = 0
    main = ep.baseline(suites.make_runs(verdicts), screening=False)
    assert (main.excluded_runs, main.fall, main.mean_score) == (
        {},
        None,
        pytest.approx(verdicts.mean()),
    )


def test_baseline_screens_scores():
    rng = np.random.default_rng(0)
    mean = np.tile(rng.uniform(0.6, 0.95, 100), (30, 1))
    mean[:10] -= 0.06
    mean[20] -= 0.12
    main = ep.baseline(suites.make_runs(suites.draw_scores(mean, rng), scale=(1, 5)))
    assert (list_excluded(main), main.changed_at) == ([*range(10), 20], "night-010")
    assert main.mean_score == pytest.approx(mean[-1].mean(), abs=0.01)


def test_baseline_uses_only_the_newest_input_of_a_case():
    table = suites.make_table(np.ones((4, 10)))
    table["input_hash"] = table["case_id"]
    is_edited = (table["case_id"] == "c00000") & (table["run_id"] == "night-003")
    table.loc[is_edited, ["passed", "input_hash"]] = 0, "edited"
    main = ep.baseline(ep.read_runs(table))
    assert (main.case_means[0], main.totals.counts[0]) == (0, 1)


def test_baseline_averages_the_costs_of_fresh_trials():
    table = suites.make_table(np.ones((3, 3))).assign(dollars=[1, 2, None, 3, 4, None, 0, 0, None])
    main = ep.baseline(ep.read_runs(table.assign(cached=table["run_id"] == "night-002")))
    assert (main.dollars.tolist(), main.seconds) == ([2, 3, 2.5], None)


def test_baseline_retires_no_case_for_extra_runs_of_one():
    verdicts = draw_history(20)
    verdicts[5:, 1:] = -1
    assert len(ep.baseline(suites.make_runs(verdicts)).ids) == 400


def test_baseline_keeps_full_runs_before_many_runs_of_one_case():
    verdicts = suites.draw_runs(suites.draw_rates(cases=70), 5)
    verdicts[:, 0] = 0
    rows = [(f"full{run}", case, passed) for (run, case), passed in np.ndenumerate(verdicts)]
    rows += [(f"extra{run}", 0, run % 2) for run in range(8)]
    main = ep.baseline(ep.read_runs(pd.DataFrame(rows, columns=["run_id", "case_id", "passed"])))
    assert len(main.ids) == 70
    assert {f"full{run}" for run in range(5)} <= set(main.runs.run_ids)
