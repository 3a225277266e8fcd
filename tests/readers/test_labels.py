import io

import numpy as np
import pandas as pd
import pytest

from evalplan import InputError, read_labels
from evalplan.readers.labels import decode_labels

LONG = "item_id,category,judge,label\n01,x,ref,1\n01,x,gpt-4,PASS\n02,y,ref,no\n02,y,gpt-4,\n"
WIDE = "Item ID;Category;Question;ref;gpt-4;Notes\n01;x;Why?;yes;1,0;odd\n02;y;How?;FALSE;n/a;\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "labels.csv").write_text(text)
        return read_labels(tmp_path / "labels.csv", **options)

    return write_and_read


@pytest.mark.parametrize("text", [LONG, WIDE, LONG + "01,x,REF,true\n"])
def test_read_labels_accepts_long_and_wide_layouts(read_text, text):
    labels = read_text(text)
    assert list(labels.index) == ["01", "02"]
    assert list(labels) == ["ref", "gpt-4", "category"]
    np.testing.assert_array_equal(labels[["ref", "gpt-4"]], [[1, 1], [0, np.nan]])


def test_read_labels_accepts_workbook(read_text, tmp_path):
    frame = pd.read_csv(io.StringIO(LONG), dtype=str)
    frame.to_excel(tmp_path / "labels.xlsx", index=False, startrow=3)
    pd.testing.assert_frame_equal(read_labels(tmp_path / "labels.xlsx"), read_text(LONG))


def test_read_labels_keeps_numbers_and_lowercases_classes(read_text):
    assert read_text("item_id,a,b\n1,5,2.0\n").loc["1"].tolist() == [5, 2]
    labels = read_text("item_id,a,b\n1,Minor,minor\n2,None,none\n3,none,\n")
    assert labels["a"].tolist() == ["minor", "none", "none"]
    assert labels["b"].isna().tolist() == [False, False, True]


def test_read_labels_accepts_judge_named_judge(read_text):
    labels = read_text("item_id,label,judge\n1,1,1\n2,0,1\n3,0,0\n")
    assert labels.to_dict("list") == {"label": [1, 0, 0], "judge": [1, 1, 0]}


def test_read_labels_keeps_one_row_per_criterion(read_text):
    text = "item_id,criterion,a,b\n1,tone,1,1\n1,facts,0,1\n"
    assert read_text(text)[["criterion", "a"]].to_numpy().tolist() == [["tone", 1], ["facts", 0]]
    assert read_text(text, where={"criterion": "facts"})["a"].tolist() == [0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "01,x,ref,0\n", "row 6: a duplicate of item '01'.*row 2.*label from ref"),
        (LONG + "01,z,other,0\n", "another category"),
        (LONG + "03,x,ref,pas\n", "row 6: the label of ref is 'pas'"),
        ("item_id,weight,a,b\n1,-1,1,1\n", "row 2: weight is negative"),
        ("item_id,a,b\n1,1,1\n2,1,0\nTotal,2,1\n", "row 4.*totals"),
        ("item_id,a,b\nMean,0.5,1\n1,1,1\n2,0,1\n", "row 2.*totals"),
        ("item_id,judge,verdict\n1,ref,1\n", "label.*YOURS"),
    ],
)
def test_read_labels_reports_row_and_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, "FAIL", np.int64(3), "2,5", "error", np.nan], [1, 0, 3, 2.5, None, None]),
        (["Tie", "None", 2.0, "2,0", "N/A"], ["tie", "none", "2", "2", None]),
    ],
)
def test_decode_labels_returns_numbers_or_classes(values, expected):
    assert decode_labels(values) == expected


def test_decode_labels_rejects_infinity():
    with pytest.raises(InputError, match="infinite"):
        decode_labels([1, np.inf])
