"""The labelling loop, from `evalplan slice` to `calibrate`. All labels are simulated."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import evalplan as ep
from evalplan.judges.sheet import build_label_sheet

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def pool(cli):
    """Write verdicts.csv, whose ids and text resemble formulas. Return it with the truth."""
    labels = pd.read_csv(ep.example_path("labels.csv")).drop(columns="small-next")
    prefixes = np.resize(["-a", "=b", "+c", "@d", "00"], len(labels))
    labels["item_id"] = prefixes + labels.index.astype(str)
    labels = labels.assign(question=FORMULA, answer=np.resize(["yes", "no"], 600), reasoning="bad")
    labels.drop(columns="reference").to_csv("verdicts.csv", index=False)
    return labels.set_index("item_id")


def write_sheet(name="slice.csv", n=200):
    sheet = build_label_sheet("verdicts.csv", ep.Config(), n, judge="small")
    sheet.save(name)
    return sheet


def compute_expected(pool, sheet, row_count=None):
    reference = pool.loc[sheet.rows["item_id"][:row_count], "reference"]
    return ep.agreement(pool["small"], reference, subset=sheet.subset)


def test_slice_sheet_shows_text_and_hides_verdicts(cli, pool):
    assert cli("slice", "verdicts.csv", "--judge", "small", "--items", 50).status == 0
    sheet = pd.read_csv("slice.csv")
    assert sheet.columns.tolist() == ["item_id", "question", "answer", "human"]
    assert set(sheet["question"]) == {f"'{FORMULA}"}
    assert cli("slice", "verdicts.csv", "--items", 50).status == 2


def test_slice_workbook_has_only_text_cells(pool):
    write_sheet("slice.xlsx")
    rows = list(openpyxl.load_workbook("slice.xlsx").active.iter_rows(min_row=2, max_col=3))
    assert {cell.data_type for row in rows for cell in row} == {"s"}
    assert rows[0][1].value == FORMULA


@pytest.mark.parametrize("row_count", [200, 100])
def test_calibrate_joins_workbook_through_manifest(pool, row_count):
    sheet, workbook = write_sheet("slice.xlsx"), openpyxl.load_workbook("slice.xlsx")
    for row in workbook.active.iter_rows(min_row=2, max_row=row_count + 1):
        row[-1].value = "Pass" if pool.loc[row[0].value, "reference"] else "fail"
    workbook.save("slice.xlsx")
    result, expected = ep.calibrate("slice.xlsx"), compute_expected(pool, sheet, row_count)
    assert list(result.agreements) == ["large", "small"]
    assert result.agreements["small"].kappa == pytest.approx(expected.kappa)
    assert result.unlabelled_slice_items == 200 - row_count


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows,
        lambda rows: rows.assign(item_id=rows["item_id"].str.lstrip("'0")),
        lambda rows: rows.dropna(subset="human")[::-1],
        lambda rows: rows.drop(columns="question").assign(comment="unsure"),
    ],
    ids=["unchanged", "ids rewritten", "rows deleted and sorted", "columns changed"],
)
def test_calibrate_joins_half_filled_csv(cli, pool, edit):
    sheet, rows = write_sheet(), pd.read_csv("slice.csv", dtype=str)
    rows["human"] = sheet.rows["item_id"][:100].map(pool["reference"])
    edit(rows).to_csv("returned.csv", index=False)
    process = cli(
        "calibrate", "returned.csv", "--slice", "slice.json", "--judge", "small", "--json"
    )
    observed, expected = process.json["agreements"]["small"], compute_expected(pool, sheet, 100)
    assert (observed["kappa"], observed["items"]) == (pytest.approx(expected.kappa), 100)


def test_record_from_sheet_is_current_until_labels_change(cli, pool):
    sheet, rows = write_sheet(), pd.read_csv("slice.csv", dtype=str)
    Path("evalplan.toml").write_text(
        '[judge]\nmodel = "large"\nlabels = "slice.csv"\ncalibration = "calibration.json"\n'
    )
    labels = sheet.rows["item_id"].map(pool["reference"])
    rows.assign(human=labels[:180]).to_csv("slice.csv", index=False)
    assert cli("calibrate").status == cli("drift", "--check").status == 0
    rows.assign(human=labels).to_csv("slice.csv", index=False)
    assert cli("drift", "--check", "--json").json["change_codes"] == ["labels_changed"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "human is empty"),
        ({"human": "great"}, "row 2: human is 'great'"),
        ({"human": 1, "item_id": "2-Jan"}, "row 2: '2-Jan' is not in the slice manifest"),
    ],
)
def test_calibrate_rejects_invalid_sheet(pool, changes, message):
    write_sheet()
    pd.read_csv("slice.csv", dtype=str).assign(**changes).to_csv("slice.csv", index=False)
    with pytest.raises(ep.InputError, match=message):
        ep.calibrate("slice.csv")


def test_sheet_top_half_covers_every_stratum(pool):
    for seed in range(10):
        sheet = build_label_sheet("verdicts.csv", ep.Config(), 12, judge="small", seed=seed)
        strata = sheet.subset.to_frame().set_index("item_id")["stratum"]
        assert set(strata[sheet.rows["item_id"][:8]]) == set(strata)


def test_slice_of_continuous_scores_with_criteria_round_trips(cli):
    rng = np.random.default_rng(0)
    truth = rng.uniform(1, 5, 400)
    rows = pd.DataFrame(
        {
            "item_id": np.arange(400) // 2,
            "criterion": np.resize(["tone", "facts"], 400),
            "story": [f"story {index // 2}" for index in range(400)],
            "model": (truth + rng.normal(0, 0.2, 400)).clip(1, 5),
        }
    )
    rows.to_csv("scores.csv", index=False)
    assert cli("slice", "scores.csv", "--items", 40, "--scale", 1, 5, "--show", "story").status == 0
    sheet = pd.read_csv("slice.csv")
    assert (sheet["story"] == "story " + sheet["item_id"].astype(str)).all()
    sheet["human"] = truth[2 * sheet["item_id"] + (sheet["criterion"] == "facts")]
    sheet.to_csv("slice.csv", index=False)
    agreement = ep.calibrate("slice.csv", scale=(1, 5)).agreements["model"]
    assert (agreement.items, agreement.kappa) == (80, pytest.approx(0.985, abs=0.01))


def test_label_outlook_forecasts_labels_that_reach_next_tier():
    def calibrate(repeats):
        outcomes = [(1, 1)] * 18 + [(1, 0)] * 2 + [(0, 0)] * 8 + [(0, 1)] * 2
        return ep.calibrate(pd.DataFrame(outcomes * repeats, columns=["human", "small"]))

    small_sample = calibrate(1)
    outlook = small_sample.label_outlook
    assert (small_sample.fit, outlook.could_change) == ("smoke test", True)
    assert calibrate(2 + outlook.additional_labels // 30).fit == "gate"
    assert not calibrate(100).label_outlook.could_change
