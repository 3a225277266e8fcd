"""Row order, file size and file format do not change runs or labels."""

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalplan import read_labels, read_runs

PROPERTY_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=15)
WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    ".txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".json": lambda frame, path: frame.to_json(path, orient="records"),
    ".parquet": lambda frame, path: write_parquet(frame, path),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
# More rows than any reader inspects to choose a type or a method.
PADDING_ROW_COUNT = 12_000
IDS = st.sampled_from(["007", "7", "7.0", "NA", "é", "a,b", "2026-03-04", "true"])
OPTIONS = st.sampled_from(
    [
        {"scale": (1, 5), "threshold": 4},
        {"scale": (1, 5)},
        {"scale": (1, 5), "criteria": {"x": {"weight": 0.3}}},
    ]
)


@st.composite
def run_tables(draw):
    keys = st.tuples(st.integers(1, 3), IDS, st.sampled_from([2, 10]), st.sampled_from("xyz"))
    values = st.tuples(
        st.sampled_from([1, 2.1, 4, 4.7, None]),
        st.sampled_from([0.01, 0.1, 2, None]),
        st.sampled_from(["Billing", "billing", "refunds"]),
        st.booleans(),
    )
    rows = {(1, "007", 2, "x"): (5, 0.5, "refunds", False)} | draw(
        st.dictionaries(keys, values, min_size=8, max_size=40)
    )
    rows[2, "NA", 2, "y"] = (3, 0.5, "refunds", False)
    names = ["run_id", "case_id", "sample", "criterion", "score", "dollars", "category", "cached"]
    frame = pd.DataFrame([(*key, *value) for key, value in rows.items()], columns=names)
    return frame.assign(date=[f"2026-11-{20 - run_id}" for run_id in frame["run_id"]])


@st.composite
def label_tables(draw):
    labels = draw(st.sampled_from([[0, 1, None], [1, 2.5, 5, None], ["pass", "FAIL", None]]))
    keys = st.tuples(IDS, st.sampled_from(["human", "small"]))
    rows = draw(st.dictionaries(keys, st.sampled_from(labels), min_size=4))
    return pd.DataFrame(
        [(*key, label) for key, label in rows.items()], columns=["item_id", "judge", "label"]
    )


def write_parquet(frame, path):
    columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
    pl.DataFrame(columns, strict=False).write_parquet(path)


def write_table(frame, directory, suffix):
    path = directory.getbasetemp() / f"invariance{suffix}"
    WRITERS[suffix](frame, path)
    return path


def assert_runs_equal(observed, expected):
    assert list(observed.run_ids) == list(expected.run_ids)
    assert list(observed.case_ids) == list(expected.case_ids)
    pd.testing.assert_frame_equal(
        observed.trials, expected.trials, check_exact=True, check_dtype=False
    )
    assert observed.get_latest("category").to_dict() == expected.get_latest("category").to_dict()


def assert_labels_equal(observed, expected):
    pd.testing.assert_frame_equal(observed, expected, check_like=True)


@PROPERTY_SETTINGS
@given(frame=run_tables(), options=OPTIONS, seed=st.integers(0, 99))
def test_read_runs_ignores_row_and_column_order(frame, options, seed):
    shuffled = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert_runs_equal(read_runs(shuffled, **options), read_runs(frame, **options))


@pytest.mark.parametrize("suffix", WRITERS)
@settings(PROPERTY_SETTINGS, max_examples=5)
@given(frame=run_tables(), options=OPTIONS)
def test_read_runs_ignores_file_format(tmp_path_factory, suffix, frame, options):
    path = write_table(frame, tmp_path_factory, suffix)
    assert_runs_equal(read_runs(path, **options), read_runs(frame, **options))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@settings(PROPERTY_SETTINGS, max_examples=3)
@given(frame=run_tables(), options=OPTIONS)
def test_read_runs_ignores_file_size(tmp_path_factory, suffix, frame, options):
    padding = frame.iloc[[0] * PADDING_ROW_COUNT].assign(system="other")
    padding["case_id"] = [str(index) for index in range(PADDING_ROW_COUNT)]
    path = write_table(pd.concat([padding, frame.assign(system="main")]), tmp_path_factory, suffix)
    assert_runs_equal(read_runs(path, {"system": "main"}, **options), read_runs(frame, **options))


@PROPERTY_SETTINGS
@given(frame=run_tables(), options=OPTIONS, split=st.integers(1, 7))
def test_read_runs_ignores_split_into_files(tmp_path_factory, frame, options, split):
    first = write_table(frame[:split], tmp_path_factory, ".csv")
    second = write_table(frame[split:], tmp_path_factory, ".parquet")
    assert_runs_equal(read_runs([second, first], **options), read_runs(frame, **options))


@settings(PROPERTY_SETTINGS, max_examples=30)
@given(frame=label_tables(), suffix=st.sampled_from(list(WRITERS)), seed=st.integers(0, 99))
def test_read_labels_ignores_row_order_and_file_format(tmp_path_factory, frame, suffix, seed):
    path = write_table(frame.sample(frac=1, random_state=seed), tmp_path_factory, suffix)
    assert_labels_equal(read_labels(path), read_labels(frame))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@settings(PROPERTY_SETTINGS, max_examples=3)
@given(frame=label_tables())
def test_read_labels_ignores_file_size(tmp_path_factory, suffix, frame):
    padding = frame.iloc[[0] * PADDING_ROW_COUNT].assign(split="other")
    padding["item_id"] = [str(index) for index in range(PADDING_ROW_COUNT)]
    path = write_table(pd.concat([padding, frame.assign(split="test")]), tmp_path_factory, suffix)
    assert_labels_equal(read_labels(path, {"split": "test"}), read_labels(frame))
