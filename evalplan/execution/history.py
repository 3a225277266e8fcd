"""The history on disk: reading one that may not exist yet, and adding a run to it."""

import glob
from dataclasses import dataclass
from pathlib import Path

from evalplan.config import Config
from evalplan.errors import InputError, format_list
from evalplan.readers.runs import read_suite
from evalplan.readers.settings import has_no_files, is_directory
from evalplan.runs import Runs
from evalplan.tables.output import write_text
from evalplan.tables.sources import expand_paths, make_natural_sort_key


@dataclass(frozen=True)
class Destination:
    """Where new runs go: the `*` of `pattern` is the run's id. `source` is the item of `runs`."""

    source: Path
    pattern: Path

    def choose_path(self, run_id: str, history: Runs | None) -> Path:
        """Return the new run's path. Undated runs go by file name, so it sorts after those."""
        path = self.pattern.with_name(self.pattern.name.replace("*", run_id))
        if history is None or has_no_files(self.source):
            return path
        last = expand_paths(self.source)[-1]
        is_dated = "timestamp" in history.table and history.table["timestamp"].notna().all()
        if is_dated or make_natural_sort_key(path) > make_natural_sort_key(last):
            return path
        stem = Path(last.relative_to(path.parent).parts[0]).stem.partition("_then_")[0]
        return path.with_name(f"{stem}_then_{run_id}{path.suffix}")


def load_history(config: Config, optional: Path | None = None) -> Runs | None:
    """Return the configured runs, or None if no directory or glob of them has a file yet.

    A missing file is an error, and so is an empty source, except `optional`, beside others.
    """
    empty = [source for source in config.suite.runs if has_no_files(source)]
    if len(empty) == len(config.suite.runs):
        return None
    sources = [each for each in config.suite.runs if each != optional or each not in empty]
    return read_suite(_replace_sources(config, sources))


def choose_destination(config: Config, suffix: str) -> Destination:
    """Return the last directory of `runs`, or else a glob that a new .csv or `suffix` matches."""
    for source in reversed(config.suite.runs):
        if is_directory(source.expanduser()):
            return Destination(source, source.expanduser() / f"*{suffix}")
    for source in config.suite.runs:
        is_simple = source.name.count("*") == 1 and not glob.has_magic(
            str(source).replace("*", "", 1)
        )
        if is_simple and source.suffix in (".csv", suffix):
            return Destination(source, source.expanduser())
    sources = [*(source.as_posix() for source in config.suite.runs), "history"]
    cause = f" to add to {format_list(config.suite.runs, 3)}" if config.suite.runs else ""
    raise InputError(
        f"A new run needs a directory{cause}. Name one with `runs={sources!r}`, or add it to runs "
        "under [suite] in evalplan.toml. It need not exist."
    )


def add_run(config: Config, source: Path, run_id: str, staged_path: Path, path: Path) -> Runs:
    """Copy a run to `path` in `source` if the history stays readable, and return that history."""
    sources = list(config.suite.runs)
    index = sources.index(source)
    sources[index : index + 1] = [staged_path] if has_no_files(source) else [source, staged_path]
    try:
        history = read_suite(_replace_sources(config, sources))
        if run_id not in history.run_ids:
            raise InputError("it has no row that matches `where`.")
        if history.run_ids[-1] != run_id:
            raise InputError(
                f"run {history.run_ids[-1]!r} would count as newer. Correct its timestamp, or if "
                f"it has none, list {source} last in `runs`."
            )
    except InputError as error:
        raise InputError(
            f"The run is in {staged_path}, and was not added to the history: {error}"
        ) from None
    write_text(path, staged_path.read_bytes().decode())
    return history


def _replace_sources(config: Config, sources: list[Path]) -> Config:
    return config.replace(suite=config.suite.replace(runs=sources))
