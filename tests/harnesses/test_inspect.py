import json
import struct
import zipfile
import zlib
from compression import zstd

import pytest
from harness_helpers import get_outcomes, write_file
from harness_helpers import make_inspect_log as make_log
from harness_helpers import make_inspect_sample as make_sample

from evalplan import InputError, read_runs
from evalplan.harnesses import format_subset, get_harness, read_usage_table
from evalplan.harnesses.base import ResultFile

TOKENS = {"input_tokens": 100, "output_tokens": 10}


def make_event(**fields):
    return {"event": "model", "model": "openai/big", "output": {"usage": TOKENS}} | fields


def make_epochs(values, reducer, **spec):
    samples = [make_sample(1, value, epoch=epoch) for epoch, value in enumerate(values, 1)]
    return make_log(*samples, config={"epochs": len(values), "epochs_reducer": [reducer]}, **spec)


def write_archive(directory, log):
    with zipfile.ZipFile(directory / "log.eval", "w") as archive:
        archive.writestr("header.json", json.dumps(log | {"samples": None}))
        keys = ("id", "epoch", "input", "scores", "model_usage")
        summaries = [{"metadata": {}} | {key: row[key] for key in keys} for row in log["samples"]]
        archive.writestr("summaries.json", json.dumps(summaries))
        for sample in log["samples"]:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    return directory / "log.eval"


def test_results_reads_values_errors_and_epochs(tmp_path):
    log = make_log(
        make_sample(1, "C"),
        make_sample(1, "I", epoch=2),
        make_sample("b", {"tone": "C", "facts": "I"}),
        make_sample("c", float("nan")),
        make_sample("d", "I", error={"message": "timed out"}),
        make_sample("e", "N"),
        make_sample("f", "Yes"),
    )
    expected = {"qa:1": "PF", "qa:b": "F", "qa:c": "-", "qa:d": "-", "qa:e": "F", "qa:f": "P"}
    assert get_outcomes(read_runs(write_file(tmp_path, log))) == expected


def test_results_gives_partial_credit_as_score(tmp_path):
    path = write_file(tmp_path, make_log(*map(make_sample, (1, 2, 3), "PCI", strict=True)))
    with pytest.raises(InputError, match=r"case 'qa:1', match.*threshold"):
        read_runs(path)
    assert get_outcomes(read_runs(path, threshold=0.5)) == {"qa:1": "P", "qa:2": "P", "qa:3": "F"}
    assert read_runs(path, scale=(0, 1)).trials["score"].tolist() == [0.5, 1, 0]


def test_results_keeps_verdicts_off_another_scorers_scale(tmp_path):
    sample = {"id": 1, "scores": {"match": {"value": "C"}, "rubric": {"value": 4}}}
    path = write_file(tmp_path, make_log(sample))
    assert get_outcomes(read_runs(path, threshold=4)) == {"qa:1": "P"}
    assert read_runs(path, scale=(1, 5)).trials["score"].tolist() == [0.875]


def test_results_counts_cost_once_for_each_trial(tmp_path):
    sample = make_sample(1, {"a": "C", "b": "C"}, working_time=2.5)
    sample["model_usage"] = {"openai/big": {"total_cost": 0.25}, "judge": {"total_cost": 0.5}}
    trials = read_runs(write_file(tmp_path, make_log(sample))).trials
    assert trials[["dollars", "seconds"]].to_numpy().tolist() == [[0.75, 2.5]]


@pytest.mark.parametrize(
    ("reducer", "values", "expected"),
    [
        ("mean", "ICI", "FPF"),
        ("max", "ICI", "P"),
        ("min", "CCI", "F"),
        ("mode", "ICC", "P"),
        ("median", "IIC", "F"),
        ("majority", "CI", "-"),
        ("at_least_2", "CIC", "P"),
        ("at_least_3", "CIC", "F"),
        ("pass_at_3", "IIC", "P"),
        ("pass_k_3", "CIC", "F"),
    ],
)
def test_results_applies_epoch_reducer(tmp_path, reducer, values, expected):
    runs = read_runs(write_file(tmp_path, make_epochs(values, reducer)))
    assert get_outcomes(runs) == {"qa:1": expected}


def test_results_gives_pass_at_k_as_score(tmp_path):
    runs = read_runs(write_file(tmp_path, make_epochs("ICII", "pass_at_2")), scale=(0, 1))
    assert runs.trials["score"].tolist() == [0.5]  # 1 - C(3, 2) / C(4, 2)


def test_results_refuses_custom_reducer(tmp_path):
    with pytest.raises(InputError, match="custom reducer 'best'"):
        read_runs(write_file(tmp_path, make_epochs("CI", "best")))


def test_results_asks_which_score_key_decides(tmp_path):
    path = write_file(tmp_path, make_log(make_sample(1, {"correct": 1, "refused": 0})))
    with pytest.raises(InputError, match=r"match\.correct, match\.refused"):
        read_runs(path)
    assert get_outcomes(read_runs(path, {"criterion": "match.correct"})) == {"qa:1": "P"}
    criteria = {"match.correct": {}, "match.refused": {"direction": "lower"}}
    assert get_outcomes(read_runs(path, criteria=criteria)) == {"qa:1": "P"}


def test_results_uses_only_keys_that_have_metrics(tmp_path):
    scorers = [{"name": "match", "metrics": {"correct": [{"name": "mean"}]}}]
    log = make_log(make_sample(1, {"correct": 1, "refused": 0}), scorers=scorers)
    assert get_outcomes(read_runs(write_file(tmp_path, log))) == {"qa:1": "P"}


def test_results_gives_invalidated_sample_no_verdict(tmp_path):
    usage = {"openai/big": TOKENS}
    invalid = make_sample(2, "I", model_usage=usage, invalidation={"author": "a"})
    log = make_log(make_sample(1, "C", model_usage=usage), invalid) | {"invalidated": True}
    assert get_outcomes(read_runs(write_archive(tmp_path, log))) == {"qa:1": "P", "qa:2": "-"}


def test_results_keeps_score_of_error_under_score_on_error(tmp_path):
    log = make_log(make_sample(1, "I", error={"message": "x"}), config={"score_on_error": True})
    assert get_outcomes(read_runs(write_file(tmp_path, log))) == {"qa:1": "F"}


def test_results_marks_replayed_answer_but_not_replayed_verdict(tmp_path):
    def make_graded(sample_id, answer, verdict):
        events = [make_event(cache=answer), make_event(cache=verdict, role="grader")]
        return make_sample(sample_id, "C", events=events, model_usage={"openai/big": TOKENS})

    log = make_log(make_graded(1, "read", None), make_graded(2, "write", "read"))
    rows = get_harness("inspect").results(ResultFile(write_archive(tmp_path, log)))
    assert [bool(row["cached"]) for row in rows] == [True, False]


def test_read_runs_joins_tasks_of_one_eval_and_skips_empty_logs(tmp_path):
    write_file(tmp_path, make_log(make_sample(1, "C")), "a.json")
    write_file(tmp_path, make_log(make_sample(1, "I"), task="math"), "b.json")
    write_file(tmp_path, make_log(run_id="cancelled"), "c.json")
    write_file(tmp_path, {}, "logs.json")
    runs = read_runs(tmp_path)
    assert (list(runs.run_ids), get_outcomes(runs)) == (["r1"], {"math:1": "F", "qa:1": "P"})


def test_read_runs_separates_argument_sets_of_one_task(tmp_path):
    for level, value in enumerate("CI"):
        log = make_log(make_sample(1, value), task_args_passed={"level": level})
        write_file(tmp_path, log, f"{level}.json")
    runs = read_runs(tmp_path)
    assert get_outcomes(runs) == {"qa(level=0):1": "P", "qa(level=1):1": "F"}
    request = get_harness("inspect").request(["qa(level=1):1"], runs, tmp_path, tmp_path)
    assert "--sample-id=qa:1" in request.arguments
    assert list(request.unavoidable) == list(runs.case_ids)


def test_read_runs_refuses_shuffled_ids_but_not_edits(tmp_path):
    def write_run(name, *inputs):
        samples = [make_sample(index, "C", input=text) for index, text in enumerate(inputs)]
        return write_file(tmp_path, make_log(*samples, run_id=name), f"{name}.json")

    first = write_run("a", "x", "y")
    assert len(read_runs([first, write_run("b", "x", "y, edited")]).run_ids) == 2
    with pytest.raises(InputError, match="positions"):
        read_runs([first, write_run("c", "y", "x")])


def test_read_log_reads_unfinished_archive_with_zstandard_frames(tmp_path):
    log, path = make_log(make_sample(1, "I"), make_sample(1, "C")), tmp_path / "log.eval"
    content = json.dumps(log["samples"][1]).encode()
    with zipfile.ZipFile(path, "w") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("_journal/start.json", json.dumps({"eval": log["eval"]}))
        archive.writestr("samples/1_epoch_1.json", json.dumps(log["samples"][0]))
        frames = zstd.compress(content[:9]) + zstd.compress(content[9:])
        archive.writestr("samples/1_epoch_1.json", frames)
    raw = bytearray(path.read_bytes())
    entry = raw.rindex(b"PK\x01\x02")
    struct.pack_into("<H", raw, entry + 10, zipfile.ZIP_ZSTANDARD)
    struct.pack_into("<III", raw, entry + 16, zlib.crc32(content), len(frames), len(content))
    path.write_bytes(raw)
    assert get_outcomes(read_runs(path)) == {"qa:1": "P"}
    struct.pack_into("<I", raw, entry + 24, 20)
    path.write_bytes(raw)
    with pytest.raises(InputError, match=r"1_epoch_1\.json"):
        read_runs(path)


def test_subset_text_gives_every_task_a_match_if_one_has_a_colon(tmp_path):
    write_file(tmp_path, make_log(make_sample("a", "C"), task="team:qa"), "a.json")
    write_file(tmp_path, make_log(make_sample("b", "C"), task="math"), "b.json")
    runs = read_runs(tmp_path)
    assert format_subset("inspect", ["math:b"], runs) == "math:b\n"
    assert format_subset("inspect", ["team:qa:a"], runs) == "a,math:b\n"


def test_usage_includes_cache_and_separates_judge(tmp_path):
    total = {"input_tokens": 300, "input_tokens_cache_read": 800, "output_tokens": 60}
    sample = make_sample(1, "C", model_usage={"openai/big": total}, role_usage={"grader": TOKENS})
    usage = read_usage_table(write_file(tmp_path, make_log(sample))).set_index("role")
    columns = ["input_tokens", "cached_input_tokens", "output_tokens"]
    assert usage.loc["answer", columns].tolist() == [1000, 800, 50]
    assert usage.loc["judge", columns].tolist() == [100, 0, 10]


@pytest.mark.parametrize(
    ("model", "config", "expected"),
    [
        ("openai/gpt-5", {}, 0.225),
        ("openai/gpt-5", {"batch": True}, 0.1125),
        ("openai/gpt-5", {"extra_body": {"service_tier": "flex"}}, 0.1125),
        ("openai/azure/gpt-4o-mini", {}, 0.021),
    ],
)
@pytest.mark.parametrize("has_events", [True, False])
def test_usage_is_priced_by_provider_and_tier(cli, tmp_path, model, config, expected, has_events):
    usage = {"input_tokens": 100_000, "output_tokens": 10_000}
    events = [make_event(model=model, config=config, output={"usage": usage})] * has_events
    sample = make_sample(1, "C", events=events, model_usage={model: usage})
    path = write_file(tmp_path, make_log(sample, model=model) | {"plan": {"config": config}})
    assert float(cli("cost", path, "--json").json["total"]) == pytest.approx(expected)


def test_usage_ignores_batch_for_provider_without_batches(tmp_path):
    sample = make_sample(1, "C", events=[make_event(model="groq/m", config={"batch": True})])
    assert "batch" not in read_usage_table(write_file(tmp_path, make_log(sample)))


def test_usage_reads_one_hour_cache_writes(tmp_path):
    sample = make_sample(1, "C", model_usage={"openai/big": {"input_tokens_cache_write": 900}})
    path = write_file(tmp_path, make_log(sample, model_args={"cache_ttl": "1h"}))
    assert read_usage_table(path)["cache_write_1h_tokens"].tolist() == [900]
