import json

import pandas as pd
import pytest
from harness_helpers import FIXTURES, get_outcomes, write_file

from evalplan import InputError, read_runs
from evalplan.harnesses import format_subset, get_harness, read_results_table

FULL_RUN = FIXTURES / "lm-eval" / "full"


def write_run(directory, day=1, response="a", run_config=None, **task_config):
    stamp = f"2026-11-{day:02}T02-00-00"
    task_config = {"output_type": "generate_until"} | task_config
    summary = {"configs": {"qa": task_config}, "config": run_config or {"model": "openai-chat"}}
    write_file(directory, summary, f"results_{stamp}.json")
    lines = [{"doc_id": index, "doc": {}, "resps": [[response]], "acc": 1} for index in range(3)]
    return write_file(directory, "\n".join(map(json.dumps, lines)), f"samples_qa_{stamp}.jsonl")


def test_results_treats_filters_as_criteria():
    runs = read_runs(FULL_RUN)
    assert get_outcomes(runs) == {"echo:0": "P", "echo:1": "F", "echo:2": "P", "echo:3": "P"}
    assert set(runs.table["criterion"]) == {"exact_match,strict", "exact_match,lowercase"}
    mapped = read_runs(FULL_RUN, columns={"category": "topic"})
    assert set(mapped.table["category"]) == {"jokes", "puns"}


def test_results_omits_metrics_that_do_not_score_a_document(tmp_path):
    scores = {"perplexity": -3.2, "bleu": ["a", "b"], "acc": 1, "instructions": [True, False]}
    line = {"doc_id": 4, "doc": {}, "resps": [], "metrics": list(scores), **scores}
    table = read_runs(write_file(tmp_path, line, "samples_a_b_2026-11-01T02-00-00.jsonl")).table
    assert set(table["case_id"]) == {"a_b:4"}
    assert table.set_index("metric")["passed"].to_dict() == {"acc": 1, "instructions": 0}


def test_results_marks_run_with_response_cache(tmp_path):
    run_config = {"use_cache": "cache"}
    assert read_results_table(write_run(tmp_path, run_config=run_config)).frame["cached"].all()
    sampled = write_run(tmp_path, run_config=run_config, generation_kwargs={"do_sample": True})
    assert not read_results_table(sampled).frame["cached"].any()


def test_read_runs_names_unsupported_formats(tmp_path):
    with pytest.raises(InputError, match=r"summary.*--log_samples"):
        read_runs(next(FULL_RUN.glob("results_*.json")))
    line = {"doc_id": 0, "doc": {}, "resps": [], "exact_match": 1}
    with pytest.raises(InputError, match=r"2024 format.*--log_samples"):
        read_runs(write_file(tmp_path, f"{json.dumps(line)}\n" * 2, "samples_gsm8k.jsonl"))
    with pytest.raises(InputError, match=r"JSON array.*--log_samples"):
        read_runs(write_file(tmp_path, json.dumps([line], indent=2), "gsm8k.jsonl"))


def test_subset_text_sorts_and_lists_every_task():
    runs = read_runs(pd.DataFrame({"case_id": ["a:2", "a:10", "b:0", "b:1"], "passed": 1}))
    text = format_subset("lm-eval", ["a:10", "a:2", "a:2"], runs)
    assert json.loads(text) == {"a": [2, 10], "b": [0]}


def test_subset_text_refuses_to_change_fewshot_examples(tmp_path):
    runs = read_runs(write_run(tmp_path, num_fewshot=5))
    with pytest.raises(InputError, match="first_n"):
        format_subset("lm-eval", ["qa:1"], runs)
    assert json.loads(format_subset("lm-eval", runs.case_ids, runs)) == {"qa": [0, 1, 2]}
    runs = read_runs(write_run(tmp_path, num_fewshot=5, fewshot_config={"sampler": "first_n"}))
    assert json.loads(format_subset("lm-eval", ["qa:1"], runs)) == {"qa": [1]}


@pytest.mark.parametrize(
    ("responses", "options", "expected"),
    [
        ("ab", {}, True),
        ("abb", {}, False),
        ("a", {}, False),
        ("ab", {"output_type": "multiple_choice"}, False),
        ("ab", {"run_config": {"model": "vllm"}}, False),
    ],
)
def test_can_repeat_requires_evidence_of_fresh_responses(tmp_path, responses, options, expected):
    for day, response in enumerate(responses, 1):
        write_run(tmp_path, day, response, **options)
    assert get_harness("lm-eval").can_repeat(read_runs(tmp_path)) is expected
