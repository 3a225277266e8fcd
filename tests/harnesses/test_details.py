"""What the adapters give a gate beyond the verdict: messages, input hashes and recorded runs."""

import json

import pytest
from harness_helpers import FIXTURES

import evalplan as ep
from evalplan.harnesses import get_harness, read_results_table
from evalplan.harnesses.recorded import format_recorded_run
from evalplan.harnesses.rows import shorten_message


def test_shorten_message_gives_one_bounded_line():
    assert shorten_message("a\n  b\x0b") == "a b"
    assert len(shorten_message("word " * 10_000)) == 300
    assert shorten_message(" ") is None


def test_read_runs_has_message_only_for_junit_failure(tmp_path):
    path = tmp_path / "results.xml"
    tests = '<testcase name="a"/><testcase name="b"><failure>wrong amount</failure></testcase>'
    path.write_text(f"<testsuite>{tests}</testsuite>")
    assert ep.read_runs(path).get_latest("message").to_dict() == {"a": "", "b": "wrong amount"}


def test_inspect_hashes_summary_and_full_sample_alike(tmp_path):
    def make_sample(text, attachment, message_id):
        content = [{"type": "text", "text": text}, attachment]
        messages = [{"id": message_id, "role": "user", "content": content}]
        return json.dumps({"task": "qa", "id": 1, "input": messages, "target": "yes"})

    image, placeholder = {"type": "image", "image": "data:"}, {"type": "text", "text": "(Image)"}
    samples = [
        make_sample("a" * 6000, image, "one"),
        make_sample("a" * 5120 + "...\n(content truncated)", placeholder, "two"),
        make_sample("b" * 6000, image, "one"),
    ]
    (tmp_path / "evalplan_lister.jsonl").write_text("\n".join(samples))
    full, summary, other = get_harness("inspect").read_cases(tmp_path, tmp_path, ())
    assert full["input_hash"] == summary["input_hash"] != other["input_hash"]


def test_read_runs_scores_recorded_run_like_its_source(tmp_path):
    source, path = FIXTURES / "promptfoo/subset.json", tmp_path / "run.json"
    frame = read_results_table(source).frame
    rows = frame.where(frame.notna(), None).to_dict("records")
    path.write_text(format_recorded_run({"run_id": "night", "commit": "abc"}, rows, []))
    for options in ({}, {"scale": (0, 1)}):
        assert ep.read_runs(path, **options).trials.equals(ep.read_runs(source, **options).trials)


@pytest.mark.parametrize("change", [{"evalplan_run_version": 2}, {"results": [{}]}, {"run": None}])
def test_read_runs_refuses_invalid_recorded_run(tmp_path, change):
    content = json.loads(format_recorded_run({}, [{"case_id": "a", "passed": True}], []))
    (tmp_path / "run.json").write_text(json.dumps(content | change))
    with pytest.raises(ep.InputError, match=r"run\.json"):
        ep.read_runs(tmp_path)
