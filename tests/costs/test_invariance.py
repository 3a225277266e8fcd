"""Row order, file size and file format do not change a cost."""

import json
import tempfile
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import evalplan as ep
from evalplan.costs import aggregation
from evalplan.readers import usage
from evalplan.tables import delimited, json_lines, parquet, scan

pytestmark = pytest.mark.slow

RATES = {"m": {"input": 2, "cached_input": 0.2, "output": 10}}
CALLS = st.fixed_dictionaries({
    "run_id": st.sampled_from(["007", "7", "NA", None]),
    "case_id": st.sampled_from(["a", 'b,"c"', "é\nf", None]),
    "role": st.sampled_from(["judge", "answer"]),
    "model": st.sampled_from(["m", "m", "gpt-5.5", "unlisted"]),
    "input_tokens": st.sampled_from([1000, 300_000, None]),
    "cached_input_tokens": st.sampled_from([800, None]),
    "output_tokens": st.integers(0, 5000),
    "status": st.sampled_from(["ok", "error", "cached", None]),
    "attempt": st.integers(1, 2),
    "batch": st.booleans(),
    "pull_request": st.sampled_from([17, None]),
    "seconds": st.sampled_from([0.5, 2.0, None]),
    "timestamp": st.sampled_from(
        ["2026-11-01T00:00:00Z", "2026-11-01T02:00:30.500+02:00", "2026-11-20"]
    ),
})  # fmt: skip


def write_calls(calls, path):
    match path.suffix:
        case ".csv" | ".tsv":
            pd.DataFrame(calls).to_csv(
                path, index=False, sep="," if path.suffix == ".csv" else "\t"
            )
        case ".jsonl":
            path.write_text("".join(json.dumps(call) + "\n" for call in calls))
        case ".json":
            path.write_text(json.dumps(calls))
        case ".parquet":
            pl.DataFrame(calls).write_parquet(path)
        case ".xlsx":
            pd.DataFrame(calls).to_excel(path, index=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=25, phases=[Phase.generate])
@given(
    data=st.data(),
    calls=st.lists(CALLS, min_size=2, max_size=8),
    block_bytes=st.sampled_from([1, 200, 2**20]),
)
def test_cost_is_invariant_to_row_order_batch_size_and_format(data, calls, block_bytes):
    calls = [call | {"trace_id": f"t{index}"} for index, call in enumerate(calls)]
    expected = ep.cost(pd.DataFrame(calls), RATES).to_dict()
    shuffled = data.draw(st.permutations(calls))
    split = data.draw(st.integers(1, len(calls)))
    suffixes = st.sampled_from([".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx"])
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        for index, part in enumerate(filter(None, (shuffled[:split], shuffled[split:]))):
            write_calls(part, Path(directory, f"{index}{data.draw(suffixes)}"))
        patch.setattr(usage, "MAX_CACHED_BYTES", block_bytes)
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        patch.setattr(json_lines, "BLOCK_BYTES", block_bytes)
        patch.setattr(parquet, "BATCH_ROWS", block_bytes)
        patch.setattr(scan, "MIN_BATCH_ROWS", block_bytes // 100)
        patch.setattr(aggregation, "_MERGE_ROWS", block_bytes)
        assert ep.cost(directory, RATES).to_dict() == expected


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(calls=st.lists(CALLS, min_size=1, max_size=8))
def test_cost_equals_sum_over_calls(calls):
    expected = Decimal(0)
    for call in calls:
        if call["status"] != "cached":
            cached = call["cached_input_tokens"] or 0
            fresh = (call["input_tokens"] or cached) - cached
            tenths = 20 * fresh + 2 * cached + 100 * call["output_tokens"]
            expected += Decimal(tenths) / 10**7 / (2 if call["batch"] else 1)
    assert ep.cost(pd.DataFrame(calls).assign(model="m"), RATES).total == expected
