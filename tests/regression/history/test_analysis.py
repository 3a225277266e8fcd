import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.regression.history.check import MONTHLY_FALSE_ALARM_RATE
from evalplan.regression.timeline import Timeline, TrialTable

RATE = suites.draw_rates(cases=300)
STABLE = np.flatnonzero(RATE == 1)


def get_ids(cases):
    return tuple(f"c{case:05}" for case in cases)


def analyze(values, **options):
    return ep.analyze_history(suites.make_runs(values), **options)


def list_changes(report):
    return [(int(each.run_id[-3:]), each.kind, each.status) for each in report.change_points]


def draw_with_drop(start, end=40, count=45):
    values = suites.draw_runs(RATE, 40)
    values[start:end, STABLE[:count]] = 0
    return values


def test_analyze_history_clears_an_unchanged_history():
    report = analyze(suites.draw_runs(RATE, 40))
    assert (report.decision, report.change_points, report.outages) == ("clear", (), ())
    assert report.suite_changes == report.judge_changes == ()


def test_analyze_history_gives_the_run_commits_size_cases_and_categories():
    table = suites.make_table(draw_with_drop(36))
    report = ep.analyze_history(ep.read_runs(table.assign(commit="sha" + table["run_id"].str[-2:])))
    (change,) = report.change_points
    assert (change.run_id, change.commits) == ("night-036", ("sha35", "sha36"))
    assert change.timestamp == pd.Timestamp("2026-02-06", tz="UTC")
    assert change.interval.low < 0.15 < change.interval.high < change.interval.low + 0.03
    assert set(get_ids(STABLE[:45])) <= set(change.broke) and len(change.broke) <= 47
    assert change.by_category["category"][0] == "k0"
    assert change.by_category["broke"].sum() == len(change.broke)
    assert (report.decision, change.may_be_outage) == ("regression", True)


def test_analyze_history_names_cases_whose_scores_fell():
    rng = np.random.default_rng(0)
    scores = rng.normal(4, 0.3, (40, 300)).clip(1, 5)
    scores[36:, 10:14] -= 2
    report = ep.analyze_history(suites.make_runs(scores, scale=(1, 5)))
    (change,) = report.change_points
    assert (change.run_id, sorted(change.broke)) == ("night-036", list(get_ids(range(10, 14))))
    assert change.drop == pytest.approx(4 * 0.5 / 300, rel=0.15)


@pytest.mark.parametrize("count", [4, 45, 240])
def test_analyze_history_keeps_an_old_drop_open_until_it_is_accepted(count):
    values = draw_with_drop(15, count=count)
    assert list_changes(analyze(values)) == [(15, "regression", "open")]
    assert analyze(values, baseline_from="night-014").decision == "regression"
    assert analyze(values, baseline_from="night-015").decision == "clear"
    values[38:, STABLE[-20:] if count < 240 else RATE > 0] = 0
    if count < 240:
        assert analyze(values, baseline_from="night-015").decision == "regression"


@pytest.mark.parametrize("count", [45, len(STABLE)])
def test_analyze_history_alarms_on_a_drop_in_the_newest_run(count):
    values = draw_with_drop(39, count=count)
    assert analyze(values).decision == "regression"
    assert analyze(values, baseline_from="night-039").decision == "clear"


@pytest.mark.parametrize(("count", "end"), [(4, 30), (4, 39), (30, 30), (30, 39)])
def test_analyze_history_closes_a_drop_that_recovered(count, end):
    report = analyze(draw_with_drop(20, end, count))
    assert list_changes(report)[0] == (20, "regression", "recovered")
    assert report.decision == "clear"


def test_analyze_history_keeps_a_partly_fixed_drop_open():
    for count, remaining in ((4, 1), (45, 15)):
        values = draw_with_drop(20, 30, count)
        values[30:, STABLE[:remaining]] = 0
        assert analyze(values).decision == "regression"


def test_analyze_history_does_not_reopen_a_recovered_drop():
    values = draw_with_drop(10, 20)
    values[35:, STABLE[:45]] = 0
    assert [status for *_, status in list_changes(analyze(values))] == ["recovered", None, "open"]


def test_analyze_history_tells_outages_from_regressions():
    values = suites.draw_runs(RATE, 40)
    values[10:12], values[20, 30:], values[30, :60] = 0, np.nan, 0
    report = analyze(values)
    expected = [("night-010", "night-011"), ("night-020",), ("night-030",)]
    assert [outage.run_ids for outage in report.outages] == expected
    drops = [outage.drop for outage in report.outages]
    assert drops == pytest.approx([RATE.mean(), np.nan, RATE[:60].sum() / 300], 0.15, nan_ok=True)
    assert (report.decision, report.change_points) == ("clear", ())


@pytest.mark.parametrize(("start", "decision"), [(30, "clear"), (39, "undecided")])
def test_analyze_history_tells_a_new_judge_from_a_regression(start, decision):
    table = suites.make_table(draw_with_drop(start))
    judges = np.where(table["run_id"] < f"night-0{start}", "old", "new")
    report = ep.analyze_history(ep.read_runs(table.assign(judge=judges)))
    assert [vars(each) for each in report.judge_changes] == [
        {"run_id": f"night-0{start}", "before": ("old",), "after": ("new",)}
    ]
    assert (report.decision, report.change_points) == (decision, ())


def test_analyze_history_keeps_a_drop_open_across_a_new_judge():
    table = suites.make_table(draw_with_drop(20))
    judges = np.where(table["run_id"] < "night-030", "old", "new")
    assert ep.analyze_history(ep.read_runs(table.assign(judge=judges))).decision == "regression"


def test_analyze_history_tells_added_and_removed_cases_from_a_regression():
    values = suites.draw_runs(np.append(RATE, np.full(80, 0.2)), 40)
    values[:30, 300:], values[20:, :20] = -1, -1
    report = analyze(values)
    assert [(c.run_id, c.added, c.removed) for c in report.suite_changes] == [
        ("night-020", (), get_ids(range(20))),
        ("night-030", get_ids(range(300, 380)), ()),
    ]
    assert (report.decision, report.change_points) == ("clear", ())
    assert np.ptp(report.runs["mean"]) > 0.12 > 0.06 > np.ptp(report.runs["adjusted_mean"])


@pytest.mark.parametrize("column", ["input_hash", "criterion"])
def test_analyze_history_is_undecided_about_a_drop_in_edited_cases(column):
    table = suites.make_table(draw_with_drop(30, count=6))
    is_edited = table["case_id"].isin(get_ids(STABLE[:6])) & (table["run_id"] >= "night-030")
    values = table["case_id"] if column == "input_hash" else "tone"
    runs = ep.read_runs(table.assign(**{column: values + np.where(is_edited, "-2", "")}))
    report = ep.analyze_history(runs)
    assert list_changes(report) == [(30, "suite", "open")]
    assert (report.decision, report.suite_changes[0].edited) == ("undecided", get_ids(STABLE[:6]))
    assert ep.analyze_history(runs, baseline_from="night-030").decision == "clear"


def test_analyze_history_does_not_alarm_when_as_much_is_fixed_as_broke():
    values = draw_with_drop(30, count=3)
    values[30:, np.flatnonzero(RATE == 0)[:3]] = 1
    report = analyze(values)
    assert (list_changes(report), report.decision) == ([(30, "mixed", None)], "clear")


@pytest.mark.parametrize(
    ("newest", "reason"),
    [
        (np.full(300, np.nan), "no_scores"),
        (np.where(np.arange(300) < 60, np.nan, RATE.round()), "inconclusive"),
        (np.where(np.arange(300) < 200, -1, RATE.round()), "inconclusive"),
    ],
)
def test_analyze_history_does_not_clear_an_incomplete_newest_run(newest, reason):
    report = analyze(np.vstack([suites.draw_runs(RATE, 20), newest]))
    assert (report.decision, report.reason) == ("undecided", reason)


def test_analyze_history_treats_the_shards_of_a_night_as_one_run():
    is_first = np.arange(300) < 150
    nights = suites.draw_runs(RATE, 20)
    report = analyze([np.where(is_first == half, night, -1) for night in nights for half in (0, 1)])
    assert (report.decision, report.suite_changes) == ("clear", ())
    assert report.comparison.cases_compared == 300


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 1), (3, 2), (12, 1)])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_analyze_history_is_undecided_on_a_tiny_history(shape, value):
    report = analyze(np.full(shape, value))
    assert report.decision == "undecided" and len(report.cases) == shape[1]
    assert report.to_dict()["change_points"] == [] and report.summary().answer


def test_analyze_history_ignores_repeats_that_copy_one_result():
    for seed in range(10):
        table = suites.make_table(suites.draw_runs(RATE, 20, seed))
        runs = ep.read_runs(pd.concat([table.assign(sample=sample) for sample in range(5)]))
        assert ep.analyze_history(runs).change_points == ()


def test_analyze_history_rejects_bad_arguments():
    with pytest.raises(ep.InputError, match="read_runs"):
        ep.analyze_history(suites.make_table([[1]]))
    with pytest.raises(ep.InputError, match="no run 'nope'"):
        analyze([[1]], baseline_from="nope")


def test_nightly_checks_keep_the_monthly_false_alarm_rate():
    alarms = []
    for seed in range(60):
        table = TrialTable.from_runs(suites.make_runs(suites.draw_runs(RATE[:120], 34, seed)))
        timelines = (Timeline.from_table(table, np.arange(count)) for count in range(5, 35))
        alarms.append(any(c.difference.drop > 0 for each in timelines for c in each.changes))
    assert np.mean(alarms) <= MONTHLY_FALSE_ALARM_RATE


def test_baseline_restarts_only_the_cases_of_a_local_change_point():
    runs = suites.make_runs(draw_with_drop(38, count=8))
    (change,) = ep.analyze_history(runs).change_points
    main = ep.baseline(runs)
    assert change.is_local and len(main.runs.run_ids) == 30
    assert tuple(main.ids[main.totals.counts < 30]) == tuple(sorted(change.broke))
