import csv
import io
import json
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalplan as ep
from evalplan.errors import InputError
from evalplan.tables import delimited, json_lines
from evalplan.tables.table import concat_frames, read_table

KNOWN = ("case_id", "passed")


def read_cells(path):
    table = read_table(path, KNOWN)
    return {
        name: ["" if pd.isna(cell) else cell for cell in table.parse_text(name)]
        for name in table.frame
    }


@pytest.mark.parametrize(
    "answer",
    [
        "Here is a table:\n| a | b | c | d |\n|---|---|---|---|\n| 1 | 2 | 3 | 4 |\nThat is all.",
        "a; b; c; d; e, f",
        "Columns:\ncase_id\tpassed\n1\t1",
        'He said "a|b|c|d|e"',
    ],
)
def test_read_table_ignores_delimiters_inside_quotes(tmp_path, answer):
    frame = pd.DataFrame({"user_input": list("abc"), "response": answer, "faithfulness": "0.9"})
    frame.to_csv(path := tmp_path / "answers.csv", index=False)
    assert read_cells(path) == frame.to_dict("list")
    with pytest.raises(InputError, match="no column 'case_id'"):
        read_table(path, KNOWN).require_columns("case_id")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    rows=st.lists(st.lists(st.text('a", \n\r', max_size=4), min_size=1, max_size=3), max_size=4),
    is_quoted=st.booleans(),
    block_bytes=st.sampled_from([1, 9, 1000]),
)
def test_read_table_agrees_with_csv_module(tmp_path_factory, rows, is_quoted, block_bytes):
    buffer = io.StringIO(newline="")
    csv.writer(buffer).writerows(rows)
    body = "x,y\n" + (buffer.getvalue() if is_quoted else "".join(",".join(r) + "\n" for r in rows))
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_bytes(f"case_id,passed\n{body}".encode())
    # An unclosed quote swallows the last row.
    *parsed, last = csv.reader(io.StringIO(body + "\nend,end\n", newline=""))
    expected = [[cell.strip() for cell in row] for row in parsed if "".join(row).strip()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        if last == ["end", "end"] and all(len(row) == 2 for row in expected):
            assert list(map(list, zip(*read_cells(path).values(), strict=True))) == expected
        else:
            with pytest.raises(InputError, match=r"row \d"):
                read_table(path, KNOWN)


@pytest.mark.parametrize("line_count", [1, 2000])
@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ('{"passed": null, "case_id": "2026-11-13"}', {"case_id": "2026-11-13", "passed": ""}),
        (
            '{"case_id": 123456789012345678901234567890123456789012}',
            {"case_id": "123456789012345678901234567890123456789012"},
        ),
        ('{"case_id": 7.0, "passed": NaN}', {"case_id": "7", "passed": ""}),
        ('{"case_id": "a", "new" : "x"}', {"new": "x"}),
    ],
)
def test_read_table_reads_any_last_json_line(tmp_path, line_count, last_line, expected):
    path = tmp_path / "runs.jsonl"
    path.write_text('{"case_id": "007", "passed": 1}\n' * line_count + last_line)
    cells = read_cells(path)
    assert cells["case_id"][0] == "007"
    assert {name: cells[name][-1] for name in expected} == expected


def test_read_table_keeps_nested_json_values(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text('{"case_id": "a"}\n' * 2000 + json.dumps({"case_id": "b", "scores": {"x": 1}}))
    assert read_table(path).frame["scores"].iloc[-1] == {"x": 1}


@pytest.mark.parametrize("block_bytes", [1000, 2**20])
@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        (b'{"case_id": "c", "passed": 5}', "row 1001: passed"),
        (b'\n{"case_id": "c", "passed": 5}', "row 1002: passed"),
        (b'{"case_id": "c", "passed": ', "row 1001: not valid JSON"),
        (b'{"case_id": "c", "passed": tru}', "row 1001: not valid JSON"),
        (b'{"case_id": "\xe9", "passed": 1}', "not UTF-8"),
    ],
)
def test_read_table_locates_json_error(tmp_path, monkeypatch, block_bytes, last_line, message):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", block_bytes)
    path = tmp_path / "runs.jsonl"
    path.write_bytes(b'{"case_id": "a", "passed": 1}\n' * 1000 + last_line)
    with pytest.raises(InputError, match=message):
        read_table(path, KNOWN).parse_verdicts("passed")


def test_read_table_restores_named_pandas_index_from_parquet(tmp_path):
    index = {"kind": "range", "name": "case_id", "start": 5, "stop": 7, "step": 1}
    metadata = {"pandas": json.dumps({"index_columns": [index, "__index_level_1__"]})}
    frame = pl.DataFrame({"passed": [1, None], "__index_level_1__": [3, 9]})
    frame.write_parquet(path := tmp_path / "[1].parquet", metadata=metadata)
    assert read_cells(path) == {"passed": ["1", ""], "case_id": ["5", "6"]}


def test_read_table_refuses_invalid_parquet(tmp_path):
    (path := tmp_path / "runs.parquet").write_bytes(b"PAR1 truncated")
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_table(path)


def test_read_table_and_cost_need_no_other_table_engine():
    script = """
import sys
sys.modules.update(pyarrow=None, duckdb=None)
import evalplan as ep
usage = ep.read_usage(ep.example_path("usage.parquet"))
print(ep.cost(usage.to_frame(), ep.example_path(), runs=ep.example_path("runs.csv")).total)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    expected = ep.cost(ep.example_path("usage.parquet"), ep.example_path()).total
    assert float(output) == float(expected)


def test_concat_frames_fills_absent_flag_with_false():
    frames = [pd.DataFrame({"cached": [True], "score": 1.0}), pd.DataFrame({"dollars": [2.0]})]
    result = concat_frames(frames)
    assert result["cached"].tolist() == [True, False]
    assert result["score"].isna().tolist() == [False, True]


def test_read_table_reads_text_that_polars_interprets(tmp_path):
    (path := tmp_path / "runs.csv").write_text("case_id,passed\nx^2,1\n")
    assert read_cells(path) == {"case_id": ["x^2"], "passed": ["1"]}
    (path := tmp_path / "runs.jsonl").write_text('{"case_id": "a", "*": 1, "^c.*$": 2}')
    assert read_cells(path) == {"case_id": ["a"], "*": ["1"], "^c.*$": ["2"]}
