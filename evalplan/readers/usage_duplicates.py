"""Detection of copied usage files and of repeated calls, so that each call is billed once."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from evalplan.readers.usage_columns import UsageSchema
from evalplan.readers.usage_events import add_default_columns
from evalplan.tables import limits

# Rows that share a `call_id` but differ in one of these are distinct calls, such as retries.
_CALL_KEY = (
    "call_id", "case_id", "role", "model", "attempt", "status", "input_tokens", "output_tokens",
)  # fmt: skip
_COMPARISON_BYTES = 2**20


def find_copied_files(schemas: Mapping[Path, UsageSchema]) -> list[Path]:
    """Return the files whose calls are all in another file.

    A ledger file only grows, so an older copy is a prefix of it. Any other file must be identical
    to the original, and have times or else run ids and the same name: two runs can have the same
    token counts.
    """
    candidates = defaultdict[tuple[bytes, int | None], list[Path]](list)
    for path, schema in schemas.items() if len(schemas) > 1 else ():
        if schema.is_ledger:
            with path.open("rb") as file:
                candidates[file.readline(limits.LINE_BYTES).rstrip(), None].append(path)
        elif "timestamp" in schema.fields:
            candidates[b"", path.stat().st_size].append(path)
        elif "run_id" in schema.fields:
            candidates[bytes(Path(path.name)), path.stat().st_size].append(path)
    copies = []
    for (_, size), paths in candidates.items():
        if len(paths) > 1:
            copies += _find_prefixes(paths) if size is None else _find_identical(paths)
    return copies


def _find_identical(paths: list[Path]) -> list[Path]:
    originals: dict[bytes, Path] = {}
    for path in paths:
        with path.open("rb") as file:
            originals.setdefault(hashlib.file_digest(file, "sha256").digest(), path)
    unique = set(originals.values())
    return [path for path in paths if path not in unique]


def _find_prefixes(paths: list[Path]) -> list[Path]:
    originals, copies = list[Path](), list[Path]()
    for path in sorted(paths, key=lambda path: -path.stat().st_size):
        is_copy = any(_is_prefix(path, original) for original in originals)
        (copies if is_copy else originals).append(path)
    return copies


def _is_prefix(path: Path, other: Path) -> bool:
    with path.open("rb") as file, other.open("rb") as other_file:
        while block := file.read(_COMPARISON_BYTES):
            if block != other_file.read(len(block)):
                return False
    return True


class CallDeduplicator:
    """Drops the events whose `call_id` has been seen, using 8 bytes for each call.

    Among 20 million calls, the probability that any two share a 64-bit hash is 1e-5.
    """

    def __init__(self) -> None:
        self.duplicate_count = 0
        self._levels: list[np.ndarray] = []  # Sorted hashes, in arrays of decreasing size.

    def drop_duplicates(self, events: pl.DataFrame) -> pl.DataFrame:
        if "call_id" not in events or events["call_id"].null_count() == len(events):
            return events
        indices = events["call_id"].is_not_null().arg_true().to_numpy()
        all_hashes = add_default_columns(events).select(_CALL_KEY).hash_rows().to_numpy()
        hashes, first_indices = np.unique(all_hashes[indices], return_index=True)
        is_new = np.ones(len(hashes), bool)
        for level in self._levels:
            is_new &= level.take(level.searchsorted(hashes), mode="clip") != hashes
        self._add_hashes(hashes[is_new])
        if is_new.sum() == len(indices):
            return events
        is_kept = events["call_id"].is_null().to_numpy(writable=True)
        is_kept[indices[first_indices[is_new]]] = True
        self.duplicate_count += int((~is_kept).sum())
        return events.filter(is_kept)

    def _add_hashes(self, hashes: np.ndarray) -> None:
        if not len(hashes):
            return
        while self._levels and len(self._levels[-1]) <= len(hashes):
            hashes = np.concatenate([self._levels.pop(), hashes])
            hashes.sort()
        self._levels.append(hashes)
