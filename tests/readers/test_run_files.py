import contextlib
import csv
import io
import json
import math
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalplan as ep
from evalplan import InputError, read_runs
from evalplan.config import Suite
from evalplan.readers.runs import read_suite
from evalplan.tables import limits

CLEAN = """run_id,timestamp,case_id,passed
n1,2026-11-13,007,1
n1,2026-11-13,NA,0
n2,2026-11-14,007,
n2,2026-11-14,NA,1
"""
VERDICTS = {("n1", "007"): 1, ("n1", "NA"): 0, ("n2", "007"): None, ("n2", "NA"): 1}
PROPERTY_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def get_verdicts(runs):
    rows = runs.table[["run_id", "case_id", "passed"]].itertuples(index=False)
    return {(run, case): None if pd.isna(passed) else passed for run, case, passed in rows}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(";1\n", ";1,0\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("run_id,timestamp,case_id,passed", "Run ID,TIMESTAMP,caseId, Passed "),
        "Nightly results, November\n\n" + CLEAN.replace("\nn2", "\n\n,,,\n  \nn2"),
        CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",Fail\n").replace(",\n", ",error\n"),
        CLEAN.replace("2026-11-13", "13/11/2026").replace("2026-11-14", "14 Nov 2026"),
        CLEAN.replace("\n", ",\n"),
        CLEAN + CLEAN,
    ],
)
def test_read_runs_accepts_csv_dialects(write_file, text):
    runs = read_runs(write_file(text))
    assert get_verdicts(runs) == VERDICTS
    assert runs.table["timestamp"].max() == pd.Timestamp("2026-11-14", tz="UTC")


@pytest.mark.parametrize("name", ["r.jsonl", "r.json", "r.parquet", "r.xlsx", "frame", "indexed"])
def test_read_runs_accepts_each_format(tmp_path, name):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"case_id": str}, keep_default_na=False)
    path = tmp_path / name
    match path.suffix:
        case ".jsonl" | ".json":
            frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")
        case ".parquet":
            pl.DataFrame(frame.to_dict("list")).write_parquet(path)
        case ".xlsx":
            frame.to_excel(path, index=False, startrow=2, startcol=1)
        case _:
            path = frame.set_index("case_id") if name == "indexed" else frame
    assert get_verdicts(read_runs(path)) == VERDICTS


def test_read_runs_does_not_mutate_dataframe():
    frame = pd.DataFrame({"Case ID": [7.0, 8.0], "score": [True, False]})
    before = frame.copy()
    assert get_verdicts(read_runs(frame)) == {("run", "7"): 1, ("run", "8"): 0}
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case_id,passed\na,1\nb,0\nc,5\n", "row 4: the score is 5.*threshold"),
        ("Title\ncase_id,passed\n\n \na,maybe\n", "row 5: passed is 'maybe'"),
        ("case_id,score\na,0.7\n", "needs a threshold"),
        ("case_id,passed\na,1\n,0\n", "row 3: case_id is empty"),
        ("case_id,passed\na,1\nb,1\na,0\n", "row 4: a duplicate of case 'a'.*row 2"),
        ("case_id,passed,judge\na,1,x\na,1,y\n", "where.*judge.*: x, y"),
        ("case_id,passed,system\na,1,x\nb,0,y\n", "2 systems.*where.*system.*: x, y"),
        ("case_id,passed,timestamp\na,1,03/04/2026\n", "row 2.*ambiguous"),
        ("case_id,passed\na,1\nb\n", "row 3: 1 cells where the header has 2"),
        ('case_id,passed,note\na,1,"oops\nb,0,\n', "row 2: a quote is never closed"),
        ("case_id,passed,Passed\na,1,0\n", "more than one column"),
        ("name,passed\na,1\n", "case_id.*YOURS"),
        ("case_id,alpha,beta\na,1,0\n", "metrics, runs or systems"),
        ("case_id,n1,n2\na,1,1\nb,1,1\nc,pas,0\n", "row 4: n1 is 'pas'"),
        ("case_id,passed\n", "no rows"),
        ("", "empty"),
        ("case_id,passed\né,1\n".encode("cp1252"), "not UTF-8"),
        ("case_id,passed\na,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_runs_reports_row_and_cause(write_file, content, message):
    with pytest.raises(InputError, match=rf"runs\.csv.*{message}"):
        read_runs(write_file(content))


@pytest.mark.parametrize(
    ("column", "texts", "expected"),
    [
        ("dollars", ["$0.01", "0.5 USD", ""], [0.01, 0.5, math.nan]),
        ("dollars", ["0,012", "1,5 $", "$1.234,50"], [0.012, 1.5, 1234.5]),
        ("seconds", ["1,5", "2,25 s", "n/a"], [1.5, 2.25, math.nan]),
        ("seconds", ["250ms", "0:01:30", "1m 5s"], [0.25, 90, 65]),
        ("seconds", pd.to_timedelta([1.5, 60, 0], "s"), [1.5, 60, 0]),
    ],
)
def test_read_runs_parses_costs(column, texts, expected):
    frame = pd.DataFrame({"case_id": ["a", "b", "c"], "passed": 1, column.title(): texts})
    assert read_runs(frame).trials[column].tolist() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("text", ["€0.01", "-1", "free"])
def test_read_runs_rejects_invalid_dollars(write_file, text):
    with pytest.raises(InputError, match="row 3: dollars"):
        read_runs(write_file(f"case_id,passed,dollars\na,1,$1\nb,1,{text}\n"))


@pytest.mark.parametrize(("second_row", "expected"), [([2, 3], ["seconds"]), ([1, 3], [])])
def test_repeated_cost_columns_detects_trial_totals(second_row, expected):
    frame = pd.DataFrame({"case_id": [*"abab"], "criterion": [*"xxyy"], "passed": 1})
    runs = read_runs(frame.assign(seconds=[2, 3, *second_row]))
    assert runs.repeated_cost_columns == expected
    assert runs.trials["seconds"].tolist() == [2 + second_row[0], 6]


@pytest.mark.parametrize(
    ("rows", "threshold"),
    [
        ("a,4\nb,5\nc,3\nTotal,12", 4),
        ("Total,12\na,4\nb,5\nc,3", 4),
        ("a,4\nb,5\nc,4\nAverage score,4.3", 4),
        ("a,1\nb,0\nGrand total:,1", None),
        ("a,1\nb,0\nOverall,50%", None),
        ("a,pass\nb,pass\nTOTAL (2 cases),2", 1),
        ("a,1\nb,0\nTotal,", None),
    ],
)
def test_read_runs_rejects_summary_row(write_file, rows, threshold):
    with pytest.raises(InputError, match=r"row \d.*row of totals"):
        read_runs(write_file(f"case_id,score\n{rows}\n"), threshold=threshold)


@pytest.mark.parametrize("rows", ["a,1\nb,1\nsum,1", "a,1\nb,1\ntotal,0", "a,2\nb,4\nmean,5"])
def test_read_runs_keeps_case_named_like_summary(write_file, rows):
    assert len(read_runs(write_file(f"case_id,score\n{rows}\n"), threshold=1).case_ids) == 3


def test_read_runs_applies_threshold_to_mapped_column(write_file):
    path = write_file("Test;Mark;passed\na;4,5;x\nb;3,5;x\n")
    runs = read_runs(path, columns={"case_id": "test", "passed": "Mark"}, threshold=4)
    assert get_verdicts(runs) == {("runs", "a"): 1, ("runs", "b"): 0}
    with pytest.raises(InputError, match="can be mapped"):
        read_runs(path, columns={"Test": "case_id"})


def test_read_runs_unifies_equivalent_spellings(write_file):
    text = "run_id,case_id,category,passed\n1,café,Billing,1\n2,cafe\u0301,billing,0\n2,Café,x,0\n"
    runs = read_runs(write_file(text))
    assert list(runs.case_ids) == ["Café", "café"]
    assert set(runs.table["category"]) == {"Billing", "x"}


def test_read_runs_derives_run_ids_from_paths(write_file, tmp_path):
    for name in ("night-10/r.csv", "night-9/r.csv", ".evalplan/r.csv"):
        write_file("case_id,passed\na,1\n", name)
    for source in (tmp_path, f"{tmp_path}/**/*.csv", [tmp_path, tmp_path / "night-9"]):
        assert list(read_runs(source).run_ids) == ["night-9/r.csv", "night-10/r.csv"]
    assert list(read_runs(tmp_path, {"run_id": "night-9/r.csv"}).run_ids) == ["night-9/r.csv"]
    with pytest.raises(InputError, match="no such file"):
        read_runs(tmp_path / "*.parquet")


def test_read_runs_filters_by_any_column(write_file):
    path = write_file("case_id,passed,Git Branch\na,1,main\na,5,try\n")
    assert get_verdicts(read_runs(path, {"git_branch": "main"})) == {("runs", "a"): 1}
    with pytest.raises(InputError, match="values are: main, try"):
        read_runs(path, {"Git Branch": "dev"})
    assert list(read_runs(read_runs(write_file(CLEAN)), {"run_id": "n2"}).run_ids) == ["n2"]


def test_read_suite_requires_runs():
    with pytest.raises(InputError, match="runs"):
        read_suite(ep.Config(suite=Suite()))


def test_read_runs_rejects_invalid_parquet_metadata(tmp_path):
    table = pl.DataFrame({"case_id": ["a"], "passed": [1]})
    table.write_parquet(tmp_path / "r.parquet", metadata={"pandas": "{"})
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_runs(tmp_path / "r.parquet")


def test_read_runs_rejects_workbook_with_two_tables(tmp_path):
    book = openpyxl.Workbook()
    for title in ("Monday", "Tuesday"):
        sheet = book.create_sheet(title)
        sheet.append(["case_id", "passed"])
        sheet.append(["a", True])
    book.save(tmp_path / "r.xlsx")
    with pytest.raises(InputError, match="Monday, Tuesday each hold a table"):
        read_runs(tmp_path / "r.xlsx")


@pytest.mark.parametrize("name", ["big.xlsx", "big.eval"])
def test_read_runs_rejects_archive_past_expansion_limit(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", bytes(limits.ALWAYS_UNPACKED + 1))
    with pytest.raises(InputError, match=r"unpacks to .* past its limit"):
        read_runs(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.json", "[" * 100_000, "nested"),
        ("r.jsonl", '{"a":' * 100_000, "nested"),
        ("r.xml", "<a>" * 100_000, "nesting"),
        ("r.xml", '<!DOCTYPE a [<!ENTITY b "c">]><testsuite>&b;</testsuite>', "entities"),
        ("r.csv", "case_id,passed" + ",x" * limits.COLUMNS + "\n", "columns"),
        ("r.csv", "case_id,passed\n" + "a" * 3 * limits.LINE_BYTES + ",1\n", "limit"),
    ],
    ids=["json", "jsonl", "xml", "entities", "columns", "line"],
)
def test_read_runs_rejects_input_past_limit(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_runs(write_file(content, name))


@PROPERTY_SETTINGS
@given(
    cases=st.dictionaries(
        st.text('ab07 ,;"\n|=é', min_size=1).map(str.strip).filter(bool),
        st.sampled_from([("1", 1), ("PASS", 1), ("0,0", 0), ("no", 0), ("", None)]),
        min_size=1,
    ),
    delimiter=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from([[], [["Results"], []], [["a", "b", "c"]]]),
)
def test_read_runs_round_trips_any_delimited_file(
    tmp_path_factory, cases, delimiter, line_ending, title
):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[case, text] for case, (text, _) in cases.items()]
        writer = csv.writer(file, delimiter=delimiter, lineterminator=line_ending)
        writer.writerows([*title, ["Case ID", "Passed"], *rows])
    assert get_verdicts(read_runs(path)) == {
        ("written", c): value for c, (_, value) in cases.items()
    }


@PROPERTY_SETTINGS
@given(
    start=st.integers(0, len(CLEAN)),
    length=st.integers(0, 9),
    noise=st.binary(max_size=3) | st.text(',;"\n\r-:.09').map(str.encode),
    suffix=st.sampled_from([".csv", ".csv", ".csv", ".jsonl", ".parquet", ".xlsx", ".xml"]),
)
def test_read_runs_reads_or_rejects_corrupted_file(tmp_path_factory, start, length, noise, suffix):
    rows = csv.DictReader(io.StringIO(CLEAN))
    content = ("\n".join(map(json.dumps, rows)) if suffix == ".jsonl" else CLEAN).encode()
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    path.write_bytes(content[:start] + noise + content[start + length :])
    with contextlib.suppress(InputError):
        assert set(get_verdicts(read_runs(path)).values()) <= {0, 1, None}
