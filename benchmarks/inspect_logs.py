"""Time reading 30 Inspect logs of 400 samples, against Inspect's own samples_df.

python benchmarks/inspect_logs.py

One log comes from a real run on Inspect's mock model, and Inspect writes it 30 times under new
ids. Each reader is timed after its imports, three times, in turn, and the best time counts.
"""

import tempfile
import time
import uuid
from pathlib import Path

import inspect_ai
from inspect_ai.analysis import samples_df
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes

from evalplan import read_runs

LOG_COUNT, SAMPLE_COUNT = 30, 400


def generate_answer(*_: object) -> ModelOutput:
    output = ModelOutput.from_content("mockllm/model", "The refund takes five days. " * 10)
    output.usage = ModelUsage(input_tokens=200, output_tokens=60, total_tokens=260)
    return output


def write_logs(directory: Path) -> Path:
    samples = [
        Sample(
            f"Question {number}: how long does a refund take? " * 5,
            id=f"case-{number}",
            target="five" if number % 7 else "six",
            metadata={"category": f"topic-{number % 5}"},
        )
        for number in range(SAMPLE_COUNT)
    ]
    task = inspect_ai.Task(samples, scorer=includes(), name="support")
    model = get_model("mockllm/model", custom_outputs=generate_answer)
    (first,) = inspect_ai.eval(task, model=model, log_dir=str(directory / "first"), display="none")
    log = read_eval_log(first.location)
    for night in range(LOG_COUNT):
        log.eval.run_id = log.eval.eval_id = log.eval.task_id = f"night{night}"
        for sample in log.samples:
            sample.uuid = uuid.uuid4().hex
        write_eval_log(log, directory / "logs" / f"2026-11-{night + 1:02}T02-00-00_support.eval")
    return directory / "logs"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        logs = write_logs(Path(scratch))
        readers = {
            "evalplan.read_runs": lambda: read_runs(logs).table["passed"] == 1,
            "samples_df": lambda: samples_df(str(logs), quiet=True)["score_includes"] == "C",
        }
        seconds, totals = {name: [] for name in readers}, set()
        for name, read in [*readers.items()] * 3:
            started = time.perf_counter()
            passed = read()
            seconds[name].append(time.perf_counter() - started)
            totals.add((len(passed), int(passed.sum())))
    ((row_count, pass_count),) = totals
    print(f"Inspect {inspect_ai.__version__}: both find {pass_count:,} passes in {row_count:,}.")
    for name, times in seconds.items():
        print(f"{name:20} {min(times):.2f} s")
    own_seconds, inspect_seconds = map(min, seconds.values())
    print(f"evalplan is {inspect_seconds / own_seconds:.1f} times as fast.")


if __name__ == "__main__":
    main()
