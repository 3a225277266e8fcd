"""Lists the samples of an `inspect eval`, and ends the process before any of them runs.

The gate passes a copy of this file as `--solver`, which Inspect loads after it has built the
tasks. It runs in the harness's environment, so it imports nothing of evalplan.
"""

import gc
import json
import os
from pathlib import Path

#: The name of the gate's copy. The samples go in a .jsonl file beside it.
LISTER_NAME = "evalplan_lister.py"


def _write_samples(path: Path) -> None:
    # Inspect has no public way to list the tasks of a command without running them.
    tasks = [each for each in gc.get_objects() if type(each).__name__ == "ResolvedTask"]
    variants = {(each.task.name, repr(each.task_args)) for each in tasks}
    if len(variants) > len(dict(variants)):
        return  # The ids of such tasks include their arguments, as the log records them.
    with path.open("a", encoding="utf-8") as file:
        for resolved in tasks:
            for number, sample in enumerate(resolved.task.dataset, 1):
                record = sample.model_dump(
                    mode="json", include={"input", "target", "metadata"}, fallback=repr
                )
                record["id"] = number if sample.id is None else sample.id
                file.write(json.dumps(record | {"task": resolved.task.name}) + "\n")


if Path(__file__).name == LISTER_NAME:
    _write_samples(Path(__file__).with_suffix(".jsonl"))
    os._exit(0)
