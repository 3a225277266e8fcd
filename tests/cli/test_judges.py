import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import evalplan as ep

pytestmark = pytest.mark.slow


@pytest.fixture
def project(cli):
    for name in ("evalplan.toml", "labels.csv", "calibration.json", "runs.csv"):
        shutil.copy(ep.example_path(name), name)
    return cli


def replace_in_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


def read_undated_record(path):
    return json.loads(Path(path).read_text()) | {"date": None}


def test_calibrate_reproduces_example_record(project):
    Path("calibration.json").unlink()
    process = project("calibrate", "--json")
    assert (process.status, process.json["fit"]) == (0, "gate")
    assert read_undated_record("calibration.json") == read_undated_record(
        ep.example_path("calibration.json")
    )
    assert "The options" in Path("evalplan-report/calibration.html").read_text()


def test_calibrate_with_override_keeps_configured_record(project):
    before = Path("calibration.json").read_bytes()
    assert project("calibrate", "--cheap-judge", "small-next").status == 0
    assert Path("calibration.json").read_bytes() == before
    assert read_undated_record("evalplan-report/calibration.json")["cheap_judge"] == "small-next"


@pytest.mark.parametrize(
    ("file", "old", "new", "code"),
    [
        ("evalplan.toml", '"large"', '"large-2"', "judge"),
        ("evalplan.toml", '"small"', '"small-next"', "cheap_judge"),
        ("evalplan.toml", '"2026-11"', '"2027-01"', "rubric_version"),
        ("labels.csv", "answer-000,returns,1", "answer-000,returns,0", "labels_changed"),
        ("labels.csv", "answer-000,returns,1,1,1", "answer-000,returns,1,1,0", "labels_changed"),
        ("labels.csv", "answer-000", "answer-999", "labels_changed"),
    ],
)
def test_drift_check_fails_on_stale_record(project, file, old, new, code):
    replace_in_file(file, old, new)
    process = project("drift", "--check", "--json")
    assert process.status == 1
    assert process.json["change_codes"] == [code]


def test_drift_check_ignores_row_order_and_new_column(project):
    pd.read_csv("labels.csv")[::-1].assign(another=1).to_csv("labels.csv", index=False, sep=";")
    assert project("drift", "--check").status == 0


def test_calibrate_keeps_record_if_cheap_judge_has_no_labels(project):
    before = Path("calibration.json").read_bytes()
    replace_in_file("evalplan.toml", '"small"', '"tiny"')
    process = project("calibrate")
    assert (process.status, "no judge called 'tiny'" in process.err) == (2, True)
    assert Path("calibration.json").read_bytes() == before


def test_drift_check_rejects_newer_record(project):
    replace_in_file("calibration.json", '"version": 1', '"version": 3')
    process = project("drift", "--check")
    assert (process.status, "Upgrade evalplan" in process.err) == (2, True)


def test_drift_takes_versions_from_record_and_config(project):
    replace_in_file("evalplan.toml", '"small"', '"small-next"')
    process = project("drift", "--json")
    assert (process.status, process.json["direction"]) == (1, "more lenient")
    flipped = pd.read_csv("evalplan-report/flipped.csv", index_col="item_id")
    labels = pd.read_csv("labels.csv", index_col="item_id").query("small != `small-next`")
    assert flipped["category"].equals(labels["category"])
    assert project("calibrate").status == project("drift", "--check").status == 0


def test_drift_exit_status_follows_decision(cli):
    for items, status in ((20, 3), (400, 0)):
        verdicts = [0, 1] * (items // 2)
        pd.DataFrame({"item_id": range(items), "a": verdicts, "b": verdicts}).to_csv(
            "labels.csv", index=False
        )
        process = cli("drift", "labels.csv", "--old", "a", "--new", "b", "--json")
        assert (process.status, process.json["has_reference"]) == (status, False)


def test_slice_sheet_is_unbiased_with_and_without_manifest(cli):
    labels = pd.read_csv(ep.example_path("labels.csv"), index_col="item_id")
    labels[["small", "large", "category"]].to_csv("verdicts.csv")
    assert cli("slice", "verdicts.csv", "--items", 200).status == 0
    sheet = pd.read_csv("slice.csv", index_col="item_id")
    assert sheet["human"].isna().sum() == 200
    sheet.assign(human=labels["reference"]).to_csv("slice.csv")
    assert cli("slice", "verdicts.csv", "--items", 200).status == 2
    weighted, stratified = (
        cli("calibrate", "slice.csv", "--json", *options).json["agreements"]["small"]["kappa"]
        for options in ([], ["--slice", "slice.json"])
    )
    assert weighted == pytest.approx(stratified) == pytest.approx(0.715, abs=0.06)


@pytest.fixture
def confidence_labels(cli):
    """Write a labels file with a numeric column that is not a judge."""
    rng = np.random.default_rng(0)
    human = rng.integers(2, size=40)
    small, successor = np.where(rng.random((2, 40)) < 0.8, human, 1 - human)
    columns = {"human": human, "small": small, "confidence": 0.5 + np.arange(40) / 100}
    labels = pd.DataFrame(columns | {"next": successor}).rename_axis("item_id")
    labels.to_csv("labels.csv")
    return labels


def test_calibrate_ignores_unrelated_column(cli, confidence_labels):
    result = cli("calibrate", "labels.csv", "--judge", "small", "--json").json
    expected = cohen_kappa_score(confidence_labels["human"], confidence_labels["small"])
    assert result["agreements"]["small"]["kappa"] == pytest.approx(expected)
    assert result["ignored_columns"] == ["confidence"]


def test_drift_ignores_unrelated_column(cli, confidence_labels):
    confidence_labels.drop(columns="human").to_csv("labels.csv")
    process = cli("drift", "labels.csv", "--old", "small", "--new", "next", "--pass", 1, "--json")
    assert len(process.json["flipped"]) == len(confidence_labels.query("small != next"))


def test_slice_ignores_unrelated_column(cli, confidence_labels):
    assert len(cli("slice", "labels.csv", "--items", 20, "--json").json["ids"]) == 20


def test_calibrate_takes_levels_from_scale(cli):
    Path("scores.csv").write_text("item_id,human,model\na,2,2\nb,3,2\nc,5,5\n")
    result = cli("calibrate", "scores.csv", "--scale", 1, 5, "--scheme", "linear", "--json").json
    assert result["agreements"]["model"]["levels"] == list("12345")


def test_calibrate_scale_does_not_apply_to_pass_fail_runs(project):
    labels = pd.read_csv("labels.csv", index_col="item_id").drop(columns="category")
    (1 + 4 * labels).to_csv("scores.csv")
    assert project("calibrate", "scores.csv", "--scale", 1, 5, "--json").json["is_suite_ignored"]
    binarized = project("calibrate", "scores.csv", "--scale", 1, 5, "--pass", 5, "--json").json
    assert binarized["fitness"] == project("calibrate", "--json").json["fitness"]


@pytest.mark.parametrize("replacement", ["", 'runs = "runs.csv"', 'runs = "costs.csv"'])
def test_calibrate_and_drift_give_plan_power_for_yardstick(project, replacement):
    runs = pd.read_csv("runs.csv")
    runs.assign(dollars=0.001 * (1 + runs["case_id"].factorize()[0] % 10)).to_csv(
        "costs.csv", index=False
    )
    replace_in_file("evalplan.toml", 'runs = "runs.csv"', replacement)
    fixed_subset = ep.plan("evalplan.toml").options[0]
    arguments = "--cases", round(fixed_subset.cases), "--json"
    calibrated = project("calibrate", *arguments).json["fitness"]["large"]
    old_version = project("drift", "--old", "large", "--new", "small", *arguments).json["old"]
    for judge in (calibrated, old_version):
        assert judge["cases_needed"] == fixed_subset.cases
        assert judge["power"] == pytest.approx(fixed_subset.power, abs=1e-9)


def test_labels_reports_cost(cli):
    process = cli("labels", "--kappa", 0.8, "--floor", 0.6, "--dollars-per-label", 2, "--json")
    assert process.json["dollars"] == str(2 * process.json["labels"])


def test_reports_escape_user_text(cli):
    name = r"_<script>$\x{$"
    ids = [f"=<script>{i}" for i in range(40)]
    columns = {"human": [0, 1] * 20, "a": [0, 1] * 20, name: [1] * 40, "category": name}
    pd.DataFrame({"item_id": ids} | columns).to_csv("labels.csv", index=False)
    assert cli("calibrate", "labels.csv", "--judge", name).status == 0
    assert cli("drift", "labels.csv", "--old", "a", "--new", name).status == 1
    for report in ("calibration.html", "drift.html"):
        assert "<script>" not in Path("evalplan-report", report).read_text()
    assert pd.read_csv("evalplan-report/flipped.csv")["item_id"].str.startswith("'=").all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["calibrate", "--judge", "huge"], "no judge called 'huge'"),
        (["calibrate", "--observed", "85%"], "PASSED/CASES"),
        (["calibrate", "--observed", "5/4"], "exceeds the number of cases"),
        (["calibrate", "--cases", "0"], "at least 1"),
        (["drift"], "two versions' columns"),
        (["calibrate", "--scale", "1", "5"], "the label 0"),
        (["drift", "--old", "small", "--new", "large", "--scale", "1", "5"], "the label 0"),
        (["slice", "labels.csv", "--items", "50", "--scale", "1", "5"], "the label 0"),
        (["slice", "labels.csv", "--items", "50", "--out", "sheet.txt"], ".csv"),
        (["drift", "--record", "absent.json"], "no calibration record"),
        (["drift", "--check", "--record", "absent.json"], "run `evalplan calibrate`"),
        (["drift", "--old", "small", "--new", "small"], "both small"),
        (["drift", "--old", "small", "--new", "large", "--catch-tolerance", "15"], "write 0.15"),
    ],
)
def test_commands_reject_invalid_usage(project, arguments, message):
    process = project(*arguments)
    assert (process.status, process.out) == (2, "")
    assert message in process.err
