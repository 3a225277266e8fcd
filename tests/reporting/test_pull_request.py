from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import evalplan as ep
from evalplan.reporting.pull_request import check_output_paths, write_summaries

MARKUP_ID = "<b>@team\x1b]]>"


def make_runs(case_count, failed_count):
    ids = [MARKUP_ID, *(f"case-{number}" for number in range(1, case_count))]
    passed = [index >= failed_count for index in range(case_count)]
    return ep.read_runs(pd.DataFrame({"case_id": ids, "passed": passed}))


@pytest.fixture(scope="module")
def comparison():
    return ep.compare(make_runs(100, 0), make_runs(100, 40))


@pytest.mark.parametrize(
    ("case_count", "failed_count", "decision", "tags"),
    [(400, 1, "clear", []), (400, 40, "regression", ["failure"]), (8, 1, "undecided", ["skipped"])],
)
def test_write_summaries_maps_decision_and_escapes_ids(
    tmp_path, case_count, failed_count, decision, tags
):
    result = ep.compare(make_runs(case_count, 0), make_runs(case_count, failed_count))
    write_summaries(result, markdown=tmp_path / "pr.md", junit=tmp_path / "pr.xml")
    markdown = (tmp_path / "pr.md").read_text(encoding="utf-8")
    assert markdown.splitlines()[0].endswith(decision)
    assert "<b>" not in markdown
    assert "@team" not in markdown
    (test,) = ElementTree.parse(tmp_path / "pr.xml").iter("testcase")
    assert [child.tag for child in test] == [*tags, "system-out"]
    assert "broke: <b>@team" in test.findtext("system-out")


@pytest.mark.parametrize(("name", "is_appended"), [("summary.md", True), ("pr.md", False)])
def test_write_summaries_appends_to_step_summary(
    tmp_path, monkeypatch, comparison, name, is_appended
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    (tmp_path / name).write_text("earlier")
    write_summaries(comparison, markdown=tmp_path / name, junit=None)
    expected_start = "earlier\n###" if is_appended else "###"
    assert (tmp_path / name).read_text(encoding="utf-8").startswith(expected_start)


def test_write_summaries_appends_to_descriptor(tmp_path, comparison):
    with (tmp_path / "job.txt").open("ab", buffering=0) as log:
        log.write(b"earlier")
        path = Path(f"/dev/fd/{log.fileno()}")
        check_output_paths(markdown=path, junit=None)
        write_summaries(comparison, markdown=path, junit=None)
    assert (tmp_path / "job.txt").read_bytes().startswith(b"earlier\n###")


@pytest.mark.parametrize("name", [".", "file/pr.md", "x" * 300, "pr.xml"])
def test_check_output_paths_refuses_unwritable_path(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(ep.InputError, match="`markdown`"):
        check_output_paths(markdown=tmp_path / name, junit=tmp_path / "pr.xml")


def test_check_output_paths_creates_nothing(tmp_path):
    check_output_paths(markdown=tmp_path / "new/pr.md", junit=Path("/dev/null"))
    assert list(tmp_path.iterdir()) == []
