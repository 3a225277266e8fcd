"""What a directory holds: results, judges' labels or token usage."""

import glob
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalplan import harnesses
from evalplan.errors import InputError
from evalplan.readers.column_names import get_marked_metric, is_lower_better_name
from evalplan.readers.labels import LABEL_COLUMNS
from evalplan.readers.run_files import RUN_COLUMNS, RunFile, read_run_files
from evalplan.readers.wide import expand_scores
from evalplan.runs import Scoring, ScoringRule
from evalplan.tables.sources import expand_paths
from evalplan.tables.table import read_table

_USAGE_COLUMNS = {"model", "input_tokens"}


@dataclass
class Survey:
    """The files of a directory by kind. `errors` has the reason for each file of no kind."""

    runs: dict[Path, RunFile] = field(default_factory=dict)
    labels: list[Path] = field(default_factory=list)
    usage: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def survey_directory(directory: Path, columns: Mapping[str, str]) -> Survey:
    """Classify each file of `directory`, at any depth."""
    survey = Survey()
    for path in expand_paths(directory):
        if harnesses.is_companion(path):
            continue
        file = _read_results(path, columns, Scoring())
        if isinstance(file, RunFile) and not file.is_wide:
            survey.runs[path] = file
            continue
        names = _read_column_names(path)
        if names >= _USAGE_COLUMNS and not isinstance(file, RunFile):
            survey.usage.append(path)
        elif "item_id" in names:
            survey.labels.append(path)
        else:
            file = (
                file
                if isinstance(file, RunFile)
                else _retry_with_directions(path, columns, names, file)
            )
            if isinstance(file, RunFile):
                survey.runs[path] = file
            else:
                survey.errors.append(str(file))
    return survey


def derive_patterns(files: list[Path], directory: Path) -> list[str]:
    """Return paths and globs that match exactly `files` now, and later files with similar names."""
    expected = set(files)

    def is_exact(pattern: str | Path) -> bool:
        return all(
            path in expected or harnesses.is_companion(path) for path in expand_paths(pattern)
        )

    # The working directory will also hold reports and other files that are not results.
    holds_outputs = Path.cwd().is_relative_to(directory.resolve())
    if files and directory.is_dir() and not holds_outputs and is_exact(directory):
        return [directory.as_posix()]
    groups = defaultdict(list)
    for path in files:
        groups[path.parent, path.suffix].append(path)
    patterns = []
    for (parent, suffix), group in groups.items():
        prefix = _find_common_prefix([path.stem for path in group])
        stem = re.split(r"\d", prefix)[0]
        pattern = f"{glob.escape(parent.as_posix())}/{glob.escape(stem)}*{suffix}".removeprefix(
            "./"
        )
        is_series = len(group) > 1 or stem != prefix
        patterns += (
            [pattern] if is_series and is_exact(pattern) else [path.as_posix() for path in group]
        )
    return patterns


def _read_results(path: Path, columns: Mapping[str, str], scoring: Scoring) -> RunFile | InputError:
    try:
        return read_run_files(path, columns, scoring)[0]
    except InputError as error:
        return error


def _retry_with_directions(
    path: Path, columns: Mapping[str, str], names: set[str], error: InputError
) -> RunFile | InputError:
    """Read a file with a metric such as `toxicity`, whose direction `init` will write."""
    metrics = (get_marked_metric(name) or name for name in names)
    rules = {name: ScoringRule(direction="lower") for name in metrics if is_lower_better_name(name)}
    return _read_results(path, columns, Scoring(criteria=rules)) if rules else error


def _read_column_names(path: Path) -> set[str]:
    try:
        return set(
            expand_scores(read_table(path, [*RUN_COLUMNS, *LABEL_COLUMNS, *_USAGE_COLUMNS])).frame
        )
    except InputError:
        return set()


def _find_common_prefix(names: list[str]) -> str:
    first, last = min(names), max(names)
    return next(first[:end] for end in range(len(first), -1, -1) if last.startswith(first[:end]))
