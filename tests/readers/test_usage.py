import json

import pandas as pd
import polars as pl
import pytest

from evalplan.errors import InputError
from evalplan.readers import usage
from evalplan.readers.usage import read_usage
from evalplan.recording.recorder import LEDGER_VERSION
from evalplan.tables import delimited, json_lines, scan

CSV = """\
run_id,case_id,role,model,input_tokens,cached_input_tokens,output_tokens,status,batch,timestamp,team
007,NA,judge,m,2000,800,100,ok,true,2026-03-04T02:00:00+02:00,a
007,,answer,m,30,,,error,,2026-03-04T01:00:00Z,b
"""
ROWS = [
    {
        "run_id": "007", "case_id": "NA", "role": "judge", "model": "m", "input_tokens": 2000,
        "cached_input_tokens": 800, "output_tokens": 100, "status": "ok", "batch": True,
        "timestamp": "2026-03-04T02:00:00+02:00", "team": "a",
    },
    {
        "run_id": "007", "role": "answer", "model": "m", "input_tokens": 30, "status": "error",
        "timestamp": "2026-03-04T01:00:00Z", "team": "b",
    },
]  # fmt: skip
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(params=["cached", "streamed"])
def save(request, monkeypatch, tmp_path):
    """Write a file, which is then read at once, or streamed one row at a time."""
    if request.param == "streamed":
        monkeypatch.setattr(usage, "MAX_CACHED_BYTES", 0)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
        monkeypatch.setattr(json_lines, "BLOCK_BYTES", 1)
        monkeypatch.setattr(scan, "MIN_BATCH_ROWS", 1)

    def write_file(text, name="usage.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


def read_expected():
    return read_usage(pd.DataFrame(ROWS)).to_frame()


def test_read_usage_fills_defaults():
    events = read_expected()
    assert events["run_id"].tolist() == ["007", "007"]
    assert events["case_id"].fillna("none").tolist() == ["NA", "none"]
    assert events["output_tokens"].fillna(-1).tolist() == [100, -1]
    assert events["cached_input_tokens"].tolist() == [800, 0]
    assert events["attempt"].tolist() == [1, 1]
    assert events["batch"].tolist() == [True, False]
    assert events["timestamp"][0] == pd.Timestamp("2026-03-04T00:00Z")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CSV, "it's [a] usage.csv"),
        (CSV.replace(",", "\t"), "usage.tsv"),
        ("\ufeff" + CSV.replace("\n", "\r\n"), "usage.csv"),
        ("Usage in March\n\n" + CSV.replace("input_tokens,c", "Input Tokens,c"), "usage.csv"),
        (CSV.replace("2000", "2000.0"), "usage.csv"),
        (CSV.replace(",,", ',"",'), "usage.csv"),
        (LINES.replace('"role": "answer"', '"case_id": "", "role": "answer"'), "usage.jsonl"),
        (LINES, "usage.jsonl"),
        (LINES.rstrip(), "usage.jsonl"),
    ],
)
def test_read_usage_reads_plain_files(save, text, name):
    read = read_usage(save(text, name))
    pd.testing.assert_frame_equal(read.to_frame(), read_expected())
    assert not read.notes.torn_files


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CSV.replace(",", ";").replace("2000", "2.000"), "usage.csv"),
        (CSV.replace("2000", '"2,000"'), "usage.csv"),
        (CSV.replace("judge,m", "judge, m "), "usage.csv"),
        (CSV.replace(",ok,", ",OK,").replace("30,,", "30,n/a,"), "usage.csv"),
        (CSV + ",,,,,,,,,,\n" + CSV.splitlines()[0], "usage.csv"),
        (CSV.replace("2026-03-04T01:00:00Z", "4 March 2026 01:00"), "usage.csv"),
        (LINES.replace('"2026-03-04T01:00:00Z"', "1772586000"), "usage.jsonl"),
        (LINES.replace("cached_input_tokens", "cachedInputTokens"), "usage.jsonl"),
        (LINES.replace("\n", "\r"), "usage.jsonl"),
        (json.dumps(ROWS), "usage.json"),
    ],
)
def test_read_usage_reads_spreadsheet_spellings(save, text, name):
    pd.testing.assert_frame_equal(read_usage(save(text, name)).to_frame(), read_expected())


def test_read_usage_reads_parquet(save):
    path = save("", "usage.parquet")
    table = pl.DataFrame(ROWS)
    table.with_columns(pl.col("timestamp").str.to_datetime(time_zone="UTC")).write_parquet(path)
    pd.testing.assert_frame_equal(read_usage(path).to_frame(), read_expected())
    table.with_columns(pull_request=pl.Series([12.0, None])).write_parquet(path)
    assert read_usage(path).to_frame()["pull_request"][0] == "12"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2000", "-5", "row 2: input_tokens must be 0 or more"),
        ("2000", "2000.5", "row 2: input_tokens is '2000.5', which is not a whole"),
        ("2000", "many", "row 2: input_tokens is 'many'"),
        ("2000", "inf", "row 2: input_tokens is 'inf'"),
        ("2000", "1e15", "row 2: input_tokens is more than the limit"),
        ("2000", "200", "row 2: input_tokens is less than the cached"),
        ("error", "timeout", "row 3: status is 'timeout', which is not ok, error or cached"),
        ("true", "2", "row 2: batch is '2', which is neither true nor false"),
        ("2000", "2.000", "row 2: input_tokens is '2.000', in which the mark"),
        ("2026-03-04T01:00:00Z", "03-04-26", "row 3: timestamp is '03-04-26', which is ambiguous"),
        ("2026-03-04T01:00:00Z", "0001-01-01T00:00:00Z", "row 3: timestamp is not in the years"),
        ("team", "attempt", "row 2: attempt is 'a'"),
        (",model,", ",engine,", "no column 'model'"),
        (",b\n", ",b,extra\n", "row 3: 12 cells"),
    ],
)
def test_read_usage_names_invalid_row(save, old, new, cause):
    with pytest.raises(InputError, match=f"usage.csv.*{cause}"):
        read_usage(save(CSV.replace(old, new))).to_frame()


def test_read_usage_skips_truncated_last_line(save):
    torn = save(LINES + '{"run_id": "007", "role": "jud', "a.jsonl")
    only = save('{"run_id', "b.jsonl")
    save("", "c.jsonl")
    read = read_usage(torn.parent)
    pd.testing.assert_frame_equal(read.to_frame(), read_expected())
    assert read.notes.torn_files == (torn, only)


@pytest.mark.parametrize("end", ["", '{"run_id": "0'])
def test_read_usage_refuses_invalid_json(save, end):
    with pytest.raises(InputError, match="row 3: not valid JSON"):
        read_usage(save(LINES + '{"run_id": "0\n' + LINES + end, "a.jsonl")).to_frame()


def test_read_usage_refuses_header_without_rows(save):
    with pytest.raises(InputError, match=r"no rows|no model calls"):
        read_usage(save(CSV.splitlines()[0])).to_frame()


def test_read_usage_refuses_newer_ledger(save):
    newer = json.dumps(ROWS[0] | {"ledger_version": LEDGER_VERSION + 1})
    with pytest.raises(InputError, match=r"row 3: .* newer evalplan"):
        read_usage(save(LINES + newer, "a.jsonl")).to_frame()


def test_read_usage_names_run_after_file_except_in_ledger(save):
    save("role,model,input_tokens,output_tokens\njudge,m,1,1\n", "night-1.csv")
    path = save('{"ledger_version":1,"role":"judge","model":"m"}\n', "z.jsonl")
    assert read_usage(path.parent).to_frame()["run_id"].fillna("").tolist() == ["night-1", ""]


@pytest.mark.parametrize(("text", "name"), [(CSV, "u.csv"), (LINES, "u.jsonl")])
def test_read_usage_applies_where_and_columns(save, text, name):
    path = save(text.replace("model", "engine"), name)

    def read_roles(**where):
        return read_usage(path, where, columns={"model": "engine"}).to_frame()["role"].tolist()

    assert (
        read_roles(Team="b") == read_roles(input_tokens=30) == read_roles(case_id="") == ["answer"]
    )
    assert read_roles(batch=True, model="m") == ["judge"]
    with pytest.raises(
        InputError, match=r"no row has team=' OR ''='\. The values of team include: a, b"
    ):
        read_roles(team="' OR ''='")
    with pytest.raises(InputError, match="No row has squad"):
        read_roles(squad="a")


def test_read_usage_infers_number_and_date_formats_from_whole_file(save):
    header = "model,input_tokens,output_tokens,timestamp\n"
    text = header + "m,2.000,2.000,03/04/2026\nm,7,7,2026-01-02\nm,1.234,150.00,13/04/2026\n"
    events = read_usage(save(text)).to_frame()
    assert events["input_tokens"].tolist() == [2000, 7, 1234]
    assert events["output_tokens"].tolist() == [2, 7, 150]
    assert events["timestamp"].dt.month.tolist() == [4, 1, 4]


def test_read_usage_keeps_ids_of_parquet_files_with_different_types(save):
    row = {"model": "m", "input_tokens": 1, "output_tokens": 1}
    pl.DataFrame([row | {"case_id": 7}]).write_parquet(save("", "a.parquet"))
    pl.DataFrame([row | {"case_id": "007"}]).write_parquet(path := save("", "b.parquet"))
    assert read_usage(path.parent).to_frame()["case_id"].tolist() == ["7", "007"]


def test_read_usage_merges_integer_and_float_pull_requests(save):
    save("model,input_tokens,output_tokens,pull_request\nm,1,1,17\nm,1,1,17.0\n")
    line = '{"model": "m", "input_tokens": 1, "output_tokens": 1, "pull_request": 17.0}'
    events = read_usage(save(line, "b.jsonl").parent, {"pull_request": 17}).to_frame()
    assert events["pull_request"].tolist() == ["17"] * 3


def test_read_usage_skips_copies_of_a_ledger(save):
    first, second = (json.dumps(row | {"ledger_version": 1}) + "\n" for row in ROWS)
    original = save(first + first + second, "a/1.jsonl")
    copies = [save(first + first + second, "b/1.jsonl"), save(first + "{", "c/0.jsonl")]
    result = read_usage(original.parent.parent)
    assert len(result.to_frame()) == 3
    assert sorted(result.notes.copied_files) == copies


def test_read_usage_skips_copy_of_table_only_if_it_identifies_its_calls(save):
    assert len(read_usage([save(CSV, "a.csv"), save(CSV, "a (1).csv")]).to_frame()) == 2
    text = "model,input_tokens,output_tokens\nm,1,1\n"
    assert len(read_usage([save(text, "night-1.csv"), save(text, "night-2.csv")]).to_frame()) == 2


def test_read_usage_counts_each_call_id_once(save):
    header = "call_id,attempt,model,input_tokens,output_tokens\n"
    save(header + "a,1,m,1,1\na,2,m,1,1\nb,1,m,1,1\n,1,m,1,1\nb,1,m,1,1\n", "a.csv")
    result = read_usage(save(header + ",1,m,1,1\nc,1,m,1,1\na,1,m,1,1\n", "b.csv").parent)
    assert result.to_frame()["call_id"].fillna("").tolist() == ["a", "a", "b", "", "", "c"]
    assert result.notes.duplicate_calls == 2


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("input_tokens,output_tokens,cached_tokens", "1000,9,800", (1000, 9, 800, 0)),
        ("Prompt Tokens,Completion Tokens,Cached Tokens", "1000,9,800", (1000, 9, 800, 0)),
        (
            "usage.prompt_tokens,usage.completion_tokens,usage.prompt_tokens_details.cached_tokens",
            "1000,9,800",
            (1000, 9, 800, 0),
        ),
        (
            "input_tokens,output_tokens,cache_read_input_tokens,cache_creation_input_tokens",
            "1000,9,800,50",
            (1850, 9, 800, 50),
        ),
        (
            "prompt_tokens,completion_tokens,cache_read_input_tokens",
            "1000,9,800",
            (1000, 9, 800, 0),
        ),
        ("input_tokens,output_tokens,cache_read_tokens,total_tokens", "9,9,80,98", (89, 9, 80, 0)),
        (
            "promptTokenCount,candidatesTokenCount,thoughtsTokenCount,cachedContentTokenCount",
            "100,500,450,20",
            (100, 950, 20, 0),
        ),
        ("input_tokens,output_tokens,reasoning_tokens,total_tokens", "100,50,450,600", (100, 500)),
        ("input_tokens,output_tokens,reasoning_tokens,total_tokens", "100,450,50,600", (100, 500)),
        ("input_tokens,output_tokens,reasoning_tokens,total_tokens", "100,500,450,600", (100, 500)),
        ("input_tokens,output_tokens,reasoning_tokens", "100,500,450", (100, 500)),
        ("input_tokens,output_tokens,reasoning_tokens", "100,450,50 100,50,450", (100, 500)),
        ("prompt_tokens,total_tokens", "100,600", (100, 500)),
    ],
)
def test_read_usage_converts_token_conventions(save, header, rows, expected):
    text = f"model,{header}\n" + "".join(f"m,{row}\n" for row in rows.split())
    events = read_usage(save(text)).to_frame()
    columns = ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens"]
    assert set(events[columns[: len(expected)]].itertuples(index=False)) == {expected}


def test_read_usage_refuses_unknown_cache_column(save):
    path = save("model,input_tokens,output_tokens,tokens_from_cache\nm,9,1,0\nm,9,1,5\n")
    with pytest.raises(InputError, match=r"row 3: .*tokens_from_cache"):
        read_usage(path).to_frame()
    events = read_usage(path, columns={"cached_input_tokens": "tokens_from_cache"}).to_frame()
    assert events["cached_input_tokens"].tolist() == [0, 5]


def test_read_usage_uses_or_names_time_column(save):
    text = "model,input_tokens,output_tokens,date\nm,9,1,2026-03-04\n"
    assert read_usage(save(text)).to_frame()["timestamp"][0].day == 4
    notes = read_usage(save(text.replace("date", "billing_time"))).notes
    assert notes.unused_time_columns == ("billing_time",)


@pytest.mark.parametrize("labels", ["Total,", ",Grand total"])
def test_read_usage_refuses_row_of_totals(save, labels):
    path = save(f"run_id,model,input_tokens,output_tokens\ntotal,m,9,1\n{labels},9,1\n")
    with pytest.raises(InputError, match=r"row 3: .*totals"):
        read_usage(path).to_frame()


def test_read_usage_flattens_usage_objects(save):
    openai = {
        "prompt_tokens": 90,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 80},
    }
    anthropic = {"input_tokens": 10, "output_tokens": 9, "cache_read_input_tokens": 80}
    rows = [{"model": "m", "usage": counts} for counts in (openai, anthropic)]
    for source in (pd.DataFrame(rows), save("\n".join(map(json.dumps, rows)), "usage.jsonl")):
        events = read_usage(source).to_frame()
        counts = events[["input_tokens", "cached_input_tokens", "output_tokens"]]
        assert counts.to_numpy().tolist() == [[90, 80, 9]] * 2
