"""The local state that identifies the system under test: code, environment and packages."""

import hashlib
import itertools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalplan.execution import git
from evalplan.execution.state import STATE_DIRECTORY

# Listing this many files takes a few seconds. With more, the gate does not resume.
MAX_IGNORED_FILES = 300_000
_CACHE_DIRECTORIES = {
    STATE_DIRECTORY.name, ".deepeval", ".git", ".hypothesis", ".mypy_cache", ".pytest_cache",
    ".ruff_cache", "__pycache__",
}  # fmt: skip
# Files that a harness updates as it runs: ledgers, result tables and verdict caches.
_OUTPUT_FILE = re.compile(r".*\.(csv|jsonl|xml|(db|sqlite3?)(-wal|-shm|-journal)?)")
# Variables that identify a terminal or one attempt of a CI job, and so differ on every retry.
_VOLATILE_VARIABLE = re.compile(
    r"""
    _ | OLDPWD | SHLVL | COLUMNS | LINES | WINDOWID | HOSTNAME | TMUX(_PANE)? | GPG_TTY
    | (TERM|ITERM|XDG)_SESSION_ID | SSH_(AUTH_SOCK|CLIENT|CONNECTION|TTY)
    | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID | PYTEST_CURRENT_TEST
    # GitHub Actions
    | GITHUB_(RUN_(ATTEMPT|ID|NUMBER)|ACTION|ENV|OUTPUT|PATH|STATE|STEP_SUMMARY|TOKEN)
    | GITHUB_TRIGGERING_ACTOR | ACTIONS_\w+ | RUNNER_(NAME|TRACKING_ID)
    # GitLab CI
    | CI_(JOB_(ID|STARTED_AT|TOKEN|URL)|CONCURRENT_\w+|RUNNER_\w+|REPOSITORY_URL)
    | CI_(REGISTRY|DEPENDENCY_PROXY)_PASSWORD
    # Buildkite, CircleCI and Jenkins
    | BUILDKITE_(JOB_ID|RETRY_COUNT|AGENT_\w+|ENV_FILE)
    | CIRCLE_(BUILD_(NUM|URL)|WORKFLOW_(JOB_)?ID|OIDC_TOKEN\w*)
    | BUILD_(DISPLAY_NAME|ID|NUMBER|TAG|URL) | EXECUTOR_NUMBER
    """,
    re.VERBOSE,
)

# These describe the push, and so differ between two pushes that share a base commit.
_PUSH_VARIABLE = re.compile(
    r"(GITHUB|RUNNER|CI|GITLAB|BUILDKITE|CIRCLE|BUILD|CHANGE|GIT)_\w+ | BRANCH_NAME", re.VERBOSE
)

#: The size and the modification time of each file, by path.
FileStats = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Fingerprint:
    """What the results of a command depend on, as far as this machine can show it.

    Attributes:
        inputs: JSON data: the commit, uncommitted changes, environment and installed packages.
            It contains secrets, so only a key derived from it may be stored.
        file_stats: Files that git ignores, and files outside the repository in the command.
    """

    inputs: list[object]
    file_stats: FileStats


def take_fingerprint(
    command: Sequence[str],
    working_directory: Path,
    environment: Mapping[str, str],
    output_paths: Collection[Path] = (),
) -> Fingerprint | None:
    """Return the fingerprint without `output_paths`, or None if it cannot be determined."""
    root = git.get_repository_root(working_directory)
    excluded = {os.path.realpath(path) for path in output_paths}
    try:
        code, ignored_paths = _describe_repository(root, excluded) if root else (None, [])
    except OSError:
        return None
    if root is None or code is None:
        return None
    program = Path(shutil.which(command[0], path=environment.get("PATH")) or command[0])
    named_paths = [working_directory / word for word in (str(program), *command[1:])]
    external_files = [
        path for path in named_paths if path.is_file() and not path.resolve().is_relative_to(root)
    ]
    files = walk_files([*ignored_paths, *external_files])
    paths = list(itertools.islice(files, MAX_IGNORED_FILES + 1))
    if len(paths) > MAX_IGNORED_FILES:
        return None
    variables = {
        name: value for name, value in environment.items() if not _VOLATILE_VARIABLE.fullmatch(name)
    }
    return Fingerprint(
        [code, str(working_directory), variables, _list_packages(named_paths[0])],
        _stat_files(path for path in paths if not _is_excluded(path, excluded)),
    )


def describe_base_environment(program: Path, environment: Mapping[str, str]) -> list[object]:
    """Return the variables and packages on which the results of a base commit depend.

    It contains secrets, so only a key derived from it may be stored.
    """
    variables = {
        name: value
        for name, value in environment.items()
        if not (_VOLATILE_VARIABLE.fullmatch(name) or _PUSH_VARIABLE.fullmatch(name))
    }
    return [variables, _list_packages(program)]


def list_changed_paths(root: Path, output_paths: Collection[Path] = ()) -> list[Path]:
    """Return the modified and untracked files, except caches, logs and `output_paths`."""
    excluded = {os.path.realpath(path) for path in output_paths}
    paths, _ = git.list_uncommitted_paths(root) or ([], [])
    return [path for path in _drop_caches(root, paths) if not _is_excluded(str(path), excluded)]


def has_only_output_changes(before: FileStats, after: FileStats) -> bool:
    """Return whether every change during a gate looks like the harness's own output."""
    return all(
        _OUTPUT_FILE.fullmatch(path) or (path not in before and ".env" not in Path(path).name)
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path)
    )


def _describe_repository(root: Path, excluded: set[str]) -> tuple[list[object] | None, list[Path]]:
    """Return the commit with a digest of each file that differs from it, and the ignored paths."""
    commit, uncommitted = git.get_commit(root), git.list_uncommitted_paths(root)
    if commit is None or uncommitted is None:
        return None, []
    changed_paths, ignored_paths = (_drop_caches(root, paths) for paths in uncommitted)
    description: list[object] = [commit]
    for path in changed_paths:
        if _is_excluded(str(path), excluded):
            continue
        if (path / ".git").exists():  # A submodule or a nested repository.
            nested, nested_ignored_paths = _describe_repository(path, excluded)
            if nested is None:
                return None, []
            description += [str(path), nested]
            ignored_paths += nested_ignored_paths
        elif path.is_file():
            with path.open("rb") as file:
                description += [str(path), hashlib.file_digest(file, "sha256").hexdigest()]
        else:
            description += [str(path), os.path.realpath(path)]
    return description, ignored_paths


def _drop_caches(root: Path, paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if _CACHE_DIRECTORIES.isdisjoint(path.relative_to(root).parts)]


def _is_excluded(path: str, excluded: set[str]) -> bool:
    return path in excluded or path.endswith(".log")


def walk_files(paths: Iterable[Path]) -> Iterator[str]:
    """Yield each file of `paths`, at any depth, outside tool caches."""
    for path in paths:
        if not path.is_dir():
            yield str(path)
        for directory, subdirectories, names in os.walk(path):
            subdirectories[:] = set(subdirectories) - _CACHE_DIRECTORIES
            yield from (f"{directory}{os.sep}{name}" for name in names)


def _stat_files(paths: Iterable[str]) -> FileStats:
    file_stats = {}
    for path in paths:
        with suppress(OSError):  # A broken link, or a file that was just deleted.
            status = os.stat(path)  # noqa: PTH116 (a Path for each file doubles the time)
            file_stats[path] = status.st_size, status.st_mtime_ns
    return file_stats


def _list_packages(program: Path) -> list[str]:
    """Return the Python distributions, with versions, beside `program` and this interpreter."""
    return sorted(
        str(path)
        for prefix in {program.parent.parent, Path(sys.prefix)}
        for pattern in ("lib/python*/site-packages/*.dist-info", "Lib/site-packages/*.dist-info")
        for path in prefix.glob(pattern)
    )
