import math

import pandas as pd
import pytest

from evalplan import InputError, read_runs
from evalplan.readers.rules import build_scoring
from evalplan.readers.run_files import RunFile
from evalplan.readers.runs import combine_files
from evalplan.tables.table import read_table

NAN = math.nan
GROUNDED = {"grounded": {"scale": (0, 1)}}


def make_frame(**criteria):
    rows = [
        (f"c{index}", name, score)
        for name, scores in criteria.items()
        for index, score in enumerate(scores)
    ]
    return pd.DataFrame(rows, columns=["case_id", "criterion", "score"])


def assert_trial_scores(runs, expected):
    assert runs.trials["score"].tolist() == pytest.approx(expected, nan_ok=True)


def read_harness_rows(rows, **options):
    frame = pd.DataFrame(rows, columns=["case_id", "criterion", "passed", "score"], dtype=object)
    file = RunFile(read_table(frame.assign(run_id="r")), is_harness_output=True)
    return combine_files([file], None, build_scoring(**options))


def test_read_runs_reports_mean_score_in_user_units():
    runs = read_runs(make_frame(tone=[5, 3, None], facts=[4, 1, 5]), None, (1, 5))
    assert_trial_scores(runs, [0.875, 0.25, NAN])
    data = runs.to_dict()
    assert (data["scale"], data["mean_score"], data["unscored"]) == ([1, 5], 3.25, 1)
    assert (data["mean_score_low"], data["mean_score_high"]) == pytest.approx((2.5, 11.5 / 3))
    assert data["criterion_means"] == pytest.approx({"facts": 10 / 3, "tone": 4})


@pytest.mark.parametrize(
    ("scale", "criteria", "expected_scores", "expected_scale"),
    [
        ((1, 5), GROUNDED, [0.75, 0.25], (0, 1)),
        ((1, 5), {"grounded": {"scale": (0, 1), "weight": 3}}, [0.625, 0.125], (0, 1)),
        ((1, 5), {"grounded": {"scale": (0, 1), "direction": "lower"}}, [0.75, 0.75], (0, 1)),
        (None, GROUNDED | {"tone": {"scale": (1, 5)}}, [0.75, 0.25], (0, 1)),
        ((0, 5), {"tone": {"weight": 4}}, [0.82, 0.48], (0, 5)),
    ],
)
def test_read_runs_applies_rule_of_each_criterion(scale, criteria, expected_scores, expected_scale):
    runs = read_runs(make_frame(tone=[5, 3], grounded=[0.5, 0]), scale=scale, criteria=criteria)
    assert_trial_scores(runs, expected_scores)
    assert runs.scale == expected_scale


@pytest.mark.parametrize(
    ("rule", "expected"),
    [({"threshold": 0.5}, [1, 0, 0]), ({"threshold": 0.2, "direction": "lower"}, [0, 1, 0])],
)
def test_read_runs_uses_pass_rate_with_scale_and_threshold(rule, expected):
    frame = make_frame(tone=[5, 4, 3], grounded=[0.5, 0.2, 1])
    criteria = {"grounded": {"scale": (0, 1), **rule}}
    runs = read_runs(frame, scale=(1, 5), threshold=4, criteria=criteria)
    assert runs.scale is None
    assert_trial_scores(runs, expected)
    assert runs.table["score"].tolist() == frame["score"].tolist()


def test_read_runs_counts_verdicts_as_ends_of_scale():
    frame = make_frame(tone=[3, "fail", "pass"], valid_json=["pass", "fail", "fail"])
    assert_trial_scores(read_runs(frame, scale=(1, 5)), [0.75, 0, 0.5])


def test_read_runs_applies_single_rule_to_table_without_criteria():
    frame = pd.DataFrame({"case_id": ["a", "b"], "score": [0, 8]})
    criteria = {"errors": {"direction": "lower"}}
    assert_trial_scores(read_runs(frame, scale=(0, 10), criteria=criteria), [1, 0.2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"row 1.*`scale=\(1, 5\)`.*`threshold=4`"),
        ({"scale": (1, 4), "criteria": GROUNDED}, "row 1: the score for 'tone' is 5.*outside"),
        ({"scale": (1, 5)}, r"row 6.*scale = \[0, 1\] under \[criteria.grounded\]"),
        ({"scale": (0, 5)}, r"scale = \[0, 1\] under \[criteria.grounded\]"),
        ({"threshold": 4}, r"no score for 'grounded' is above 1"),
        ({"threshold": 0.7}, r"no score for 'tone' is below 1"),
        ({"scale": (1, 5), "threshold": 4, "criteria": GROUNDED}, "threshold for 'grounded'"),
        ({"criteria": GROUNDED}, "'tone' is 5.*no scale"),
        ({"criteria": {"grounded": {"threshold": 0.5}}}, "'tone' is 5.*needs a threshold"),
        ({"scale": (1, 5), "criteria": {"gronded": {"weight": 2}}}, "'gronded'.*grounded, tone"),
        ({"criteria": {"tone": {"wieght": 2}}}, "'weight'"),
        ({"scale": (5, 1)}, "`scale` must be"),
    ],
)
def test_read_runs_rejects_rule_that_does_not_fit(options, message):
    frame = make_frame(tone=[5, 4, 3, 2, 1], grounded=[0.5, 0.2, 1, 1, 0])
    with pytest.raises(InputError, match=message):
        read_runs(frame, **options)


def test_read_runs_rejects_scale_without_scores():
    with pytest.raises(InputError, match="no row has a score"):
        read_runs(pd.DataFrame({"case_id": ["a"], "passed": [True]}), scale=(1, 5))


def test_read_runs_fails_lowest_scores_on_given_scale():
    assert_trial_scores(read_runs(make_frame(tone=[1] * 5), scale=(1, 5), threshold=4), [0] * 5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0, NAN, 1]),
        ({"threshold": 4}, [0, 1, 1, 1]),
        ({"scale": (1, 5)}, [0.25, 1, 0.75, NAN]),
        ({"columns": {"passed": "mark"}, "threshold": 4}, [1, 0, 0, 0]),
    ],
)
def test_read_runs_chooses_between_passed_and_score(options, expected):
    frame = pd.DataFrame({
        "case_id": [*"abcd"], "passed": [1, 0, None, 1], "score": [2, 5, 4, None],
        "mark": [4, 1, 1, 1],
    })  # fmt: skip
    assert_trial_scores(read_runs(frame, **options), expected)


def test_read_runs_ignores_score_beside_scores_in_passed():
    frame = pd.DataFrame({"case_id": ["a", "b"], "passed": [5, 2], "score": [1, 9]})
    assert_trial_scores(read_runs(frame, threshold=4), [1, 0])


def test_read_runs_ignores_unused_text_in_score():
    frame = pd.DataFrame({"case_id": ["a", "b"], "passed": [1, 0], "score": ["A+", "F-"]})
    assert_trial_scores(read_runs(frame), [1, 0])


def test_combine_files_rejects_partial_credit_without_verdict():
    rows = [("a", "match", True, 1), ("b", "match", None, 0.5)]
    with pytest.raises(InputError, match="neither pass nor fail"):
        read_harness_rows(rows)
    assert_trial_scores(read_harness_rows(rows, scale=(0, 1)), [1, 0.5])


@pytest.mark.parametrize("criterion", [None, "tone"])
def test_combine_files_gives_lowest_score_to_unscored_failure(criterion):
    rows = [("a", criterion, True, 4), ("b", None, False, None), ("c", None, True, None)]
    assert_trial_scores(read_harness_rows(rows, scale=(1, 5)), [0.75, 0, NAN])


def test_combine_files_excludes_overall_verdict_from_mean():
    rows = [("a", "tone", None, 2), ("a", None, True, None)]
    assert_trial_scores(read_harness_rows(rows, scale=(1, 5)), [0.25])


@pytest.mark.parametrize("column", ["passed", "score"])
@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 4},
        {"scale": (1, 5)},
        {"scale": (1, 5), "threshold": 4},
        {"scale": (1, 5), "criteria": {"tone": {"weight": 2, "direction": "lower"}}},
    ],
)
def test_to_frame_round_trips(tmp_path, column, options):
    frame = make_frame(tone=[5, 1, None], valid=["pass", "pass", "fail"])
    frame = frame.rename(columns={"case_id": "Test", "score": "Mark"}).assign(dollars="$0.25")
    options = options | {"columns": {"case_id": "Test", column: "Mark"}}
    runs = read_runs(frame, **options)
    runs.to_frame().to_csv(tmp_path / "runs.csv", index=False)
    for source in (runs.to_frame(), tmp_path / "runs.csv"):
        pd.testing.assert_frame_equal(
            read_runs(source, **options).table, runs.table, check_like=True
        )


@pytest.mark.parametrize(
    ("scores", "options", "column", "value", "expected"),
    [
        ([5, 2], {"threshold": 4}, "passed", 0, [0, 0]),
        ([5, 2], {"threshold": 4}, "passed", NAN, [NAN, 0]),
        ([5, 2], {"threshold": 4}, "score", 3, [0, 0]),
        ([5, 2], {"threshold": 4}, "score", NAN, [NAN, 0]),
        ([5, 2], {"scale": (1, 5)}, "score", 3, [0.5, 0.25]),
        ([1, 0], {}, "passed", 0, [0, 0]),
    ],
)
def test_to_frame_round_trips_after_edit(scores, options, column, value, expected):
    frame = read_runs(make_frame(tone=scores), **options).to_frame()
    frame.loc[0, column] = value
    edited = read_runs(frame, **options)
    assert_trial_scores(edited, expected)
    assert_trial_scores(read_runs(edited.to_frame(), **options), expected)


def test_to_frame_keeps_verdicts_without_threshold():
    frame = read_runs(make_frame(tone=[5, 1]), threshold=4).to_frame()
    assert_trial_scores(read_runs(frame), [1, 0])


def test_read_runs_rescores_runs():
    runs = read_runs(make_frame(tone=[5, 2]), threshold=4)
    assert_trial_scores(read_runs(runs, scale=(1, 5)), [1, 0.25])
    assert_trial_scores(read_runs(runs, threshold=2), [1, 1])
