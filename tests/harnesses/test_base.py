import contextlib
import json
import re
from collections import Counter

import pytest
from harness_helpers import (
    DEEPEVAL_RUN,
    PROMPTFOO_RUN,
    get_outcomes,
    make_inspect_log,
    make_inspect_sample,
    write_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from evalplan import HarnessError, InputError, harnesses, read_runs
from evalplan.harnesses import format_repeat_instructions, format_subset, get_harness
from evalplan.harnesses.base import Harness, RepeatMode, Request, get_repeat_count


class MinimalHarness(Harness):
    """Implements only the five abstract methods, with scores in `passed`."""

    name = "minimal"
    finished = (0, 1)

    def recognises(self, file):
        return "minimal" in file.json

    def results(self, file):
        return [{"case_id": key, "passed": value} for key, value in file.json["minimal"].items()]

    def usage(self, file):
        return []

    def subset_text(self, ids, runs):
        return " ".join(ids) + "\n"

    def request(self, ids, runs, scratch, out):
        return Request(ids)


@pytest.mark.parametrize("name", ["inspect", "lm-eval", "pytest"])
@settings(derandomize=True, database=None)
@given(counts=st.dictionaries(st.text("abc", min_size=1), st.integers(1, 20)))
def test_split_wave_preserves_trials(name, counts):
    harness = get_harness(name)
    groups = harness.split_wave(list(Counter(counts).elements()))
    assert sum(map(Counter, groups), Counter()) == Counter(counts)
    if harness.repeat_mode is RepeatMode.PER_CASE:
        assert len(groups) == bool(counts)
    elif harness.repeat_mode is RepeatMode.SINGLE:
        assert all(get_repeat_count(group) == 1 for group in groups)
    else:
        assert all(map(get_repeat_count, groups))
        assert len(groups) <= min(len(set(counts.values())), 5)


@pytest.mark.parametrize(("ids", "expected"), [("abbccc", ["ac", "bbcc"]), ("aaab", ["b", "aaa"])])
def test_split_wave_minimizes_starts(ids, expected):
    assert ["".join(group) for group in get_harness("promptfoo").split_wave(ids)] == expected


def test_get_repeat_count_refuses_unequal_counts():
    with pytest.raises(InputError, match="split_wave"):
        get_repeat_count(["a", "a", "b"])


def test_harness_subclass_needs_only_five_methods(tmp_path, monkeypatch):
    harness = MinimalHarness()
    monkeypatch.setattr(harnesses, "HARNESSES", (*harnesses.HARNESSES, harness))
    runs = read_runs(write_file(tmp_path, {"minimal": {"a": 5, "b": 2}}), threshold=4)
    assert get_outcomes(runs) == {"a": "P", "b": "F"}
    assert format_subset("minimal", ["a", "b"], runs) == "a b\n"
    assert harness.split_wave(["a", "a", "b"]) == [["a", "b"], ["a"]]
    assert harness.matches_command(["bin/minimal", "run"])


def test_reconcile_results_refuses_unexplained_failure_status(tmp_path):
    write_file(tmp_path, {"minimal": {"a": True}})
    MinimalHarness().reconcile_results(tmp_path, tmp_path, 0)
    with pytest.raises(HarnessError, match="exit status 1"):
        MinimalHarness().reconcile_results(tmp_path, tmp_path, 1)
    write_file(tmp_path, {"minimal": {"a": True, "b": False}})
    MinimalHarness().reconcile_results(tmp_path, tmp_path, 1)


def test_format_repeat_instructions_gives_largest_count():
    runs, ids = read_runs(PROMPTFOO_RUN), ["judged", "greeting"]
    assert format_repeat_instructions("promptfoo", ids, runs) == ""
    assert "--repeat 3" in format_repeat_instructions("promptfoo", ids + ["judged"] * 2, runs)
    assert format_subset("promptfoo", ids * 2, runs) == format_subset("promptfoo", ids, runs)


def test_get_harness_lists_known_names():
    assert get_harness("Inspect_AI").name == "inspect"
    with pytest.raises(InputError, match="deepeval, pytest, pydantic-evals, junit"):
        get_harness("ragas")


def test_read_usage_table_ignores_other_files(tmp_path):
    assert harnesses.read_usage_table(write_file(tmp_path, "a,b\n", "usage.csv")) is None
    assert harnesses.read_usage_table(write_file(tmp_path, {"model": "m"}, "usage.jsonl")) is None


def list_json_paths(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from list_json_paths(item, (*path, key))


@settings(derandomize=True, database=None, deadline=None, max_examples=90)
@given(
    data=st.data(),
    value=st.sampled_from([None, "", "x", -1, 0.5, True, [], [[1]], {}, {"a": 1}]),
)
def test_read_runs_raises_only_input_error_for_corrupt_value(tmp_path_factory, data, value):
    sample = make_inspect_sample(1, "C", metadata={"a": 1}, model_usage={"m": {"input_tokens": 1}})
    texts = [PROMPTFOO_RUN.read_text(), DEEPEVAL_RUN.read_text()]
    texts.append(json.dumps(make_inspect_log(sample)))
    document = parent = json.loads(texts[data.draw(st.integers(0, 2))])
    *path, last = data.draw(st.sampled_from(list(list_json_paths(document))))
    for key in path:
        parent = parent[key]
    parent[last] = value
    file = write_file(tmp_path_factory.getbasetemp(), document)
    with contextlib.suppress(InputError):
        assert re.fullmatch("[PF-]+", "".join(get_outcomes(read_runs(file)).values()))
        assert "model" in harnesses.read_usage_table(file)
