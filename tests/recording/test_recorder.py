import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import evalplan as ep
from evalplan.errors import InputError
from evalplan.readers.usage import read_usage
from evalplan.recording import Recorder, Tokens, scope

WRITER_SCRIPT = """
import itertools, sys
from evalplan import recording
recorder = recording.Recorder(sys.argv[1])
for number in itertools.count():
    with recording.scope(run_id=sys.argv[2], case_id=number):
        recorder.record("judge", "m", recording.Tokens(10, 1))
    print(number, flush=True)
"""


def read_events(directory):
    return [
        json.loads(line) for path in directory.iterdir() for line in path.read_text().splitlines()
    ]


def test_call_records_known_values_and_no_content(tmp_path):
    response = {"content": "secret", "usage": {"input_tokens": 7, "output_tokens": 2, "cost": 1}}
    recorder = Recorder(tmp_path, merged=True)
    with scope(run_id="r", pull_request=3), recorder.call("judge", "m", criterion="tone") as call:
        assert call.read(response) is response
    (event,) = read_events(tmp_path)
    assert event.pop("timestamp").endswith("Z")
    assert 0 <= event.pop("seconds") < 5
    assert len(event.pop("call_id")) == 32
    assert event == {
        "ledger_version": 2, "run_id": "r", "pull_request": "3", "merged": True, "role": "judge",
        "model": "m", "criterion": "tone", "input_tokens": 7, "output_tokens": 2,
        "cached_input_tokens": 0, "cache_write_tokens": 0, "attempt": 1, "status": "ok",
        "batch": False,
    }  # fmt: skip


def test_call_records_the_tokens_of_a_failed_call(tmp_path):
    recorder = Recorder(tmp_path)
    with pytest.raises(TimeoutError), recorder.call("judge", "m"):
        raise TimeoutError("secret")
    with pytest.raises(KeyError), recorder.call("judge", "m") as call:
        call.read({"usage": {"input_tokens": 7, "output_tokens": 2}})["verdict"]
    observed = [(event["status"], event.get("input_tokens")) for event in read_events(tmp_path)]
    assert observed == [("error", None), ("error", 7)]
    assert read_usage(tmp_path).to_frame()[["run_id", "case_id"]].isna().all(axis=None)


def test_record_is_thread_safe(tmp_path):
    recorder = Recorder(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: recorder.record("judge", "m", Tokens(n, 0)), range(400)))
    assert sorted(event["input_tokens"] for event in read_events(tmp_path)) == list(range(400))


def test_record_survives_a_killed_process(tmp_path):
    writers = {
        name: subprocess.Popen(
            [sys.executable, "-c", WRITER_SCRIPT, tmp_path, name], stdout=subprocess.PIPE, text=True
        )
        for name in "abc"
    }
    finished = set()
    for name, writer in writers.items():
        lines = [writer.stdout.readline() for _ in range(50)]
        writer.kill()
        lines += writer.stdout.readlines()
        writer.communicate()
        finished |= {(name, line.strip()) for line in lines if line.endswith("\n")}
    read = read_usage(tmp_path).to_frame()
    assert len(finished) >= 150
    assert finished <= set(zip(read["run_id"], read["case_id"], strict=True))
    assert not read.duplicated(["run_id", "case_id"]).any()


def test_record_starts_a_new_file_after_a_failed_write(tmp_path, monkeypatch):
    recorder = Recorder(tmp_path)
    recorder.record("judge", "m")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(type(tmp_path), "open", lambda *_: (_ for _ in ()).throw(OSError("full")))
        recorder.record("judge", "m")
    recorder.record("judge", "m")
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "arguments",
    [{"model": ""}, {"status": "done"}, {"attempt": 0}, {"provider": 3}, {"seconds": float("nan")}],
)
def test_record_rejects_invalid_arguments(tmp_path, arguments):
    with pytest.raises(InputError):
        Recorder(tmp_path).record(**{"role": "judge", "model": "m"} | arguments)
    assert not read_events(tmp_path)


def test_recorder_rejects_a_file_path(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        Recorder(tmp_path / "usage.jsonl")


def test_record_counts_identical_calls_twice_and_a_copied_ledger_once(tmp_path):
    recorder = Recorder(tmp_path / "first")
    for _ in range(2):
        recorder.record("judge", "m", Tokens(1000, 100))
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert float(ep.cost(tmp_path, {"m": {"input": 2, "output": 10}}).total) == 0.006


def test_recording_loads_no_numerical_library(tmp_path):
    script = """
import sys
from evalplan import recording
recorder = recording.Recorder("ledger")
key = recording.VerdictKey(example="", answer="", criterion="", model="m", rubric_version="1")
with recording.scope(run_id="r"), recorder.call("judge", "m") as call:
    call.read({"usage": {"prompt_tokens": 9, "completion_tokens": 1}, "provider_name": "groq"})
recording.Retries(1).call(recording.VerdictCache("cache", recorder).store, key, True, call.tokens)
print(*sorted({"genai_prices", "numpy", "pandas", "polars", "scipy"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["genai_prices"]
