"""Expansion of paths, directories and globs into files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from evalplan.errors import InputError
from evalplan.tables import limits

TEXT_SUFFIXES = (".csv", ".tsv")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (*TEXT_SUFFIXES, *JSON_LINES_SUFFIXES, ".json", ".parquet", ".xlsx", ".eval", ".xml")
_HIDDEN_RESULT_FILES = {".latest_test_run.json"}  # The default output in .deepeval.

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def expand_paths(source: Paths) -> list[Path]:
    """Return the distinct files of `source`. Directories and globs expand in natural order."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(given, Iterable):
        raise InputError(f"Expected a path, a list of paths or a DataFrame, not {source!r}.")
    files: dict[Path, Path] = {}
    for item in given:
        if not isinstance(item, str | os.PathLike) or item == "":
            raise InputError(f"Expected a path, not {item!r:.60}.")
        for path in _match_files(Path(os.path.expanduser(item))):  # noqa: PTH111
            files.setdefault(path.resolve(), path)
            limits.check_limit(item, len(files), limits.FILES, "files")
    if not files:
        raise InputError("No files were given.")
    return list(files.values())


def make_natural_sort_key(name: object) -> list[str]:
    """Return a sort key that puts `night-9` before `night-10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def derive_run_ids(paths: list[Path]) -> list[str]:
    """Return default run ids: the file stems if distinct, or else the relative paths."""
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    full = [path.resolve() for path in paths]
    shared = os.path.commonpath(full)
    return [path.relative_to(shared).as_posix() for path in full]


def _match_files(path: Path) -> list[Path]:
    found = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [
        file for match in found for file in (_walk_data_files(match) if match.is_dir() else [match])
    ]
    if files:
        return sorted(files, key=make_natural_sort_key)
    if path.is_dir():
        raise InputError(f"{path}: this directory has no file ending in {', '.join(SUFFIXES)}.")
    raise InputError(f"{path}: no such file or directory.")


def _walk_data_files(directory: Path) -> list[Path]:
    """Return data files at any depth, except hidden files, Office lock files and dependencies."""
    files: list[Path] = []
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(".")
            and name != "node_modules"
            and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        files += [
            Path(parent, name)
            for name in names
            if name.lower().endswith(SUFFIXES)
            and (name in _HIDDEN_RESULT_FILES or not name.startswith((".", "~$")))
        ]
        limits.check_limit(directory, len(files), limits.FILES, "files")
    return files
