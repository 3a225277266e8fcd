import numpy as np
import pandas as pd
import pytest

import evalplan as ep

NEWEST_FIRST = [
    ["2026-11-14", "2026-11-13", "2026-10-30"],
    ["14/11/2026", "13/11/2026", "30/10/2026"],
    ["11/03/2026", "11/02/2026", "11/01/2026"],
    ["2.1.2027", "31.12.2026", "4.12.2026"],
    ["Jan 2, 2027", "Dec 31, 2026", "Dec 4, 2026"],
    ["Jan 2", "Dec 31", "Dec 4"],
    ["20261114", "20261113", "20261030"],
    ["2026-11-14T10:00:00Z", "2026-11-14T11:00:00+02:00", "2026-11-14T08:00:00Z"],
    ["14.11.26", "13.11.26", "30.10.26"],
    ["3rd November 2026", "2nd November 2026", "21st October 2026"],
    ["Tue Nov  3 14:00:00 2026", "Tue Nov  3 02:00:00 2026", "Mon Oct 26 02:00:00 2026"],
    ["2027-01", "2026-12", "2026-04"],
    ["January 2027", "December 2026", "April 2026"],
    ["2027-W01", "2026-W53", "2026-W04"],
    ["1794700000", "1794600000", "1794500000"],
]


def make_history(run_ids, **columns):
    runs = pd.DataFrame({"run_id": run_ids, **columns})
    return runs.merge(pd.DataFrame({"case_id": ["x", "y"], "passed": 1}), how="cross")


def get_order(source, **options):
    return list(ep.read_runs(source, **options).run_ids)


@pytest.mark.parametrize("dates", NEWEST_FIRST)
def test_read_runs_orders_by_date_column(dates):
    runs = ep.read_runs(make_history([*"abc"], createdAt=dates))
    assert (list(runs.run_ids), runs.ordered_by) == ([*"cba"], "createdAt")
    assert get_order(runs.to_frame()) == [*"cba"]


@pytest.mark.parametrize("template", ["{}", "gpt-4o-2024-08-06/{} (main)"])
@pytest.mark.parametrize("dates", NEWEST_FIRST)
def test_read_runs_orders_by_date_in_run_id(template, dates):
    run_ids = [template.format(date) for date in dates]
    assert get_order(make_history(run_ids)) == run_ids[::-1]


@pytest.mark.parametrize(
    "names",
    [
        ["30-10-2026", "13-11-2026", "02-12-2026"],
        ["c_2026-10-30", "b_2026-11-13", "a_2026-12-02"],
        ["c_20261030_020000", "b_20261030_140000", "a_20261202_010000"],
        ["30-Oct-2026", "13-Nov-2026", "2-Dec-2026"],
    ],
)
@pytest.mark.parametrize("has_run_id", [False, True])
def test_read_runs_orders_by_date_in_file_name(write_file, names, has_run_id):
    for run_id, name in zip("xyz", names, strict=True):
        text = f"run_id,case_id,passed\n{run_id},a,1\n" if has_run_id else "case_id,passed\na,1\n"
        path = write_file(text, f"2027-01-05/{name}.csv")
    assert get_order(path.parent) == ([*"xyz"] if has_run_id else names)


@pytest.mark.parametrize(
    ("run_ids", "columns", "expected"),
    [
        ("abc", {"evaluated": NEWEST_FIRST[0]}, "cba"),
        ("abc", {"day": [46340, 46339, 46300]}, "cba"),
        ("abc", {"date": "2026-11-14", "time": ["2:00 PM", "9:30 AM", "11:00 AM"]}, "bca"),
        ("abc", {"timestamp": "2026-12-01", "date": NEWEST_FIRST[0]}, "cba"),
        ("abc", {"timestamp": NEWEST_FIRST[0][::-1], "updated": NEWEST_FIRST[0]}, "abc"),
        ("abc", {"date": ["2026-11-14", "2026-11-14", "2026-11-13"]}, "cba"),
        ("213", {"date": ["2026-11-13", "2026-11-13", "2026-11-14"]}, "123"),
        ("cdb", {"timestamp": ["2026-03-01", None, "2026-01-01"]}, "bcd"),
        ("abc", {"date": ["01/03/2026", "02/03/2026", "01/04/2026"]}, "abc"),
        ("cba", {"time": [46340, 12.5, 3], "tokens": [1794700000, 5, 3]}, "cba"),
        (
            ["03/04/2026", "02/05/2026", "01/04/2026"],
            {"timestamp": ["2026-04-03", None, "2026-04-01"]},
            ["01/04/2026", "03/04/2026", "02/05/2026"],
        ),
        (["07-20-23-11", "21-00-20-05"], {}, ["07-20-23-11", "21-00-20-05"]),
        ("abc", {"output": NEWEST_FIRST[0]}, "abc"),
        (["20260231", "20260101"], {}, ["20260231", "20260101"]),
        (["n2", "n1", "gpt-4o-2024-08-06"], {}, ["n2", "n1", "gpt-4o-2024-08-06"]),
    ],
)
def test_read_runs_combines_date_sources(run_ids, columns, expected):
    assert get_order(make_history(list(run_ids), **columns)) == list(expected)


def test_read_runs_ignores_date_of_case():
    rows = [("a", "x", "2026-05-01"), ("b", "x", "2026-05-01"), ("b", "y", "2020-01-01")]
    frame = pd.DataFrame(rows, columns=["run_id", "case_id", "question_date"]).assign(passed=1)
    assert get_order(frame) == ["a", "b"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": ["01/04/2026", "02/03/2026", "01/03/2026"]}, "ambiguous.* in date"),
        ({"date": ["2026-11-14", "2026-11-13", "yesterday"]}, "date gives.*'yesterday'"),
        ({"date": ["today", "yesterday", "last week"]}, "date gives the order"),
        ({"created": NEWEST_FIRST[0], "updated": NEWEST_FIRST[0][::-1]}, "'created' and 'updated'"),
    ],
)
def test_read_runs_rejects_unclear_dates(columns, message):
    with pytest.raises(ep.InputError, match=message):
        ep.read_runs(make_history([*"abc"], **columns))


def test_compare_uses_newest_runs_of_newest_first_history():
    def make_run(pass_count):
        return pd.DataFrame({"case_id": range(400), "passed": np.arange(400) < pass_count})

    nights = [
        make_run(340 if day > 8 else 292).assign(run_id=f"n{day}", date=f"2026-11-{day:02}")
        for day in range(16, 0, -1)
    ]
    result = ep.compare(ep.read_runs(pd.concat(nights)), ep.read_runs(make_run(292)))
    assert (result.decision, result.drop) == ("regression", pytest.approx(0.12, abs=0.005))


def test_read_runs_keeps_first_undated_file_before_dated_files_in_any_name_order(tmp_path):
    (tmp_path / "a.csv").write_text("case_id,passed\nx,1\n")
    for name, day in (("b", 3), ("c", 2)):
        (tmp_path / f"{name}.csv").write_text(f"case_id,passed,timestamp\nx,1,2027-01-0{day}\n")
    assert list(ep.read_runs(tmp_path).run_ids) == ["a", "c", "b"]
