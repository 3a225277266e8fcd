"""Storage of the base commit's trials, so that later pushes need not pay for them again."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pydantic

from evalplan.regression.executor import Trial
from evalplan.tables.output import write_text


class StoredTrial(pydantic.BaseModel, allow_inf_nan=False, defer_build=True):
    """A trial with a score, and the Unix time at which its wave started."""

    trial: Trial
    created_at: float
    input_hash: str | None = None


class _TrialFile(pydantic.BaseModel, defer_build=True):
    #: The number of trials that were ever requested, which numbers the next start of the harness.
    request_count: int = 0
    trials: dict[str, list[StoredTrial]] = pydantic.Field(default_factory=dict)


class BaseTrialStore:
    """The fresh trials of one base. One instance serves one push, and gives each trial once.

    A damaged file is ignored, and so is a failure to write it.
    """

    def __init__(self, path: Path, max_age_seconds: float) -> None:
        self._path, self._file, self._used_counts = path, _TrialFile(), Counter[str]()
        with suppress(OSError, pydantic.ValidationError):
            self._file = _TrialFile.model_validate_json(path.read_bytes())
        now = time.time()
        for trials in self._file.trials.values():
            trials[:] = [each for each in trials if 0 <= now - each.created_at < max_age_seconds]

    @property
    def request_count(self) -> int:
        return self._file.request_count

    def has_served(self, case_id: str) -> bool:
        """Return whether this push already has a trial of the case."""
        return self._used_counts[case_id] > 0

    def take_trial(self, case_id: str) -> StoredTrial | None:
        """Return the oldest trial of the case that this push has not used, if there is one."""
        trials, index = self._file.trials.get(case_id, []), self._used_counts[case_id]
        if index == len(trials):
            return None
        self._used_counts[case_id] += 1
        return trials[index]

    def save_trials(self, trials: list[tuple[str, StoredTrial]], request_count: int) -> None:
        """Store trials that this push has just used, after it took all the stored ones."""
        for case_id, trial in trials:
            self._file.trials.setdefault(case_id, []).append(trial)
            self._used_counts[case_id] += 1
        self._file.request_count += request_count
        with suppress(OSError):
            write_text(self._path, self._file.model_dump_json())
