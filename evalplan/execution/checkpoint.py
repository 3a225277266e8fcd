"""Storage of finished waves, so that an interrupted gate does not pay for them again."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from typing import Literal

import pydantic

from evalplan.execution.fingerprint import Fingerprint, has_only_output_changes
from evalplan.execution.state import create_state_directory, derive_key
from evalplan.execution.timing import Timing
from evalplan.harnesses.base import compute_digest
from evalplan.regression.executor import Trial
from evalplan.tables.output import write_text

# No fingerprint covers a hosted model or service, so old results are not trusted.
MAX_AGE_SECONDS = 86_400

#: What `run_cases` returns: for each requested trial its result, or a list with extra repeats.
WaveResults = list[Trial | list[Trial]]


def list_trials(ids: Sequence[str], results: WaveResults) -> list[tuple[str, Trial]]:
    """Return each trial of a wave with the id of its case."""
    return [
        (case_id, trial)
        for case_id, result in zip(ids, results, strict=True)
        for trial in (result if isinstance(result, list) else [result])
    ]


class _StoredWave(pydantic.BaseModel, strict=True, allow_inf_nan=False, defer_build=True):
    ids: list[str]
    results: WaveResults


class _Content(pydantic.BaseModel, defer_build=True):
    version: Literal[3]
    evalplan_version: str
    created_at: float
    files_digest: str
    timing: Timing
    waves: dict[int, _StoredWave]


class _File(pydantic.BaseModel, defer_build=True):
    content: _Content
    checksum: str


class Checkpoint:
    """The finished waves of one gate, valid only for the system that produced them.

    A file that is damaged, expired or from another version of evalplan is ignored. A failure to
    write is ignored too, because it must not cost the gate its verdict.

    Args:
        settings: JSON data: everything that the waves depend on, other than the fingerprint.
        take_fingerprint: Returns the current fingerprint. With None, nothing is stored or reused.
        timing: The timing to start with. A resumed gate keeps the stored one, since another
            timing would give other waves.
        fresh: Whether to discard the stored waves.
    """

    def __init__(
        self,
        settings: object,
        take_fingerprint: Callable[[], Fingerprint | None],
        timing: Timing,
        *,
        fresh: bool = False,
    ) -> None:
        directory = create_state_directory("gate")
        self._take_fingerprint = take_fingerprint
        self._fingerprint = fingerprint = take_fingerprint()
        key = derive_key([settings, fingerprint.inputs]) if fingerprint else None
        self._path = directory / f"{key}.json" if key else None
        self._content = _Content(
            version=3,
            evalplan_version=metadata.version("evalplan"),
            created_at=time.time(),
            files_digest=compute_digest(fingerprint and fingerprint.file_stats),
            timing=timing,
            waves={},
        )
        if not fresh and (stored := self._read_content()):
            self._content = stored
        else:
            self.clear()

    @property
    def timing(self) -> Timing:
        return self._content.timing

    def load_wave(self, wave: int, ids: Sequence[str]) -> WaveResults | None:
        """Return the stored results of wave number `wave`, if it ran the same `ids`."""
        stored = self._content.waves.get(wave)
        return stored.results if stored and stored.ids == list(ids) else None

    def save_wave(self, wave: int, ids: Sequence[str], results: WaveResults) -> None:
        self._content.waves[wave] = _StoredWave(ids=list(ids), results=results)
        self._write_content()

    def suspend(self) -> None:
        """Accept the ignored files that the harness wrote, so that they do not prevent resuming.

        After any other change while the gate ran, the waves may be of two systems.
        """
        if self._fingerprint is None or not self._content.waves:
            return
        before, after = self._fingerprint, self._take_fingerprint()
        if (
            after
            and after.inputs == before.inputs
            and has_only_output_changes(before.file_stats, after.file_stats)
        ):
            self._content.files_digest = compute_digest(after.file_stats)
            self._write_content()
        else:
            self.clear()

    def clear(self) -> None:
        self._content.waves.clear()
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _write_content(self) -> None:
        if self._path:
            file = _File(content=self._content, checksum=_compute_checksum(self._content))
            with suppress(OSError):
                write_text(self._path, file.model_dump_json())

    def _read_content(self) -> _Content | None:
        if self._path is None:
            return None
        try:
            file = _File.model_validate_json(self._path.read_bytes())
        except OSError, pydantic.ValidationError:
            return None
        stored, current = file.content, self._content
        is_valid = (
            file.checksum == _compute_checksum(stored)
            and stored.evalplan_version == current.evalplan_version
            and stored.files_digest == current.files_digest
            and 0 <= current.created_at - stored.created_at <= MAX_AGE_SECONDS
        )
        return stored if is_valid else None


def _compute_checksum(content: _Content) -> str:
    return compute_digest(content.model_dump(mode="json"))
