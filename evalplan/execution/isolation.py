"""Checks that a run of the base commit does not execute the candidate's code.

Such a base would fail wherever the candidate does, so every push would clear.
"""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from evalplan.errors import InputError, format_list
from evalplan.execution import base_guard, git
from evalplan.execution.fingerprint import walk_files
from evalplan.execution.state import STATE_DIRECTORY
from evalplan.execution.worktree import BaseCommit
from evalplan.tables.output import write_text

#: Shells, editors, package managers and CI systems set these to the checkout. The base gets them
#: with the worktree's path.
WORKSPACE_VARIABLE = re.compile(
    r"""
    _ | (OLD)?PWD | INIT_CWD | WORKSPACE | GITHUB_(WORKSPACE|ACTION_PATH) | CI_PROJECT_DIR
    | CIRCLE_WORKING_DIRECTORY | BUILDKITE_BUILD_CHECKOUT_PATH | BITBUCKET_CLONE_DIR
    | BUILD_(SOURCESDIRECTORY|REPOSITORY_LOCALPATH) | SYSTEM_DEFAULTWORKINGDIRECTORY
    | CODEBUILD_SRC_DIR | TRAVIS_BUILD_DIR | npm_\w+ | (DIRENV|MISE|PIXI|VSCODE|PYENV)_\w+
    | \w+_PROJECT_(DIR|ROOT)
    """,
    re.VERBOSE,
)
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".class", ".so", ".sh", ".whl")
_DEPENDENCY_FILES = (
    "*requirements*.txt", "*requirements/*.txt", "*constraints*.txt", "*.lock", "*pylock*.toml",
    "*package-lock.json", "*pnpm-lock.yaml", "*environment.y*ml",
)  # fmt: skip
# These programs build an environment from the files in their working directory.
_ENVIRONMENT_MANAGERS = {"uv", "pixi", "tox", "nox", "hatch", "docker", "podman", "nix", "go"}
_SETUP_ADVICE = (
    'Give the base its own environment with `base_setup`, such as "uv sync", "npm ci" or '
    "\"sh -c 'python -m venv .venv && .venv/bin/pip install -e .'\"."
)


def check_references(root: Path, command: Sequence[str], environment: Mapping[str, str]) -> None:
    """Refuse an argument or a variable that has the absolute path of the candidate's files."""
    for word in command:
        if path := _find_reference(root, word):
            raise _make_error(
                f"its command has the path {str(path)!r}, which is in this checkout. Write it as "
                "a relative path, or give the base a command of its own with `base_command`."
            )
    for name, value in environment.items():
        if not WORKSPACE_VARIABLE.fullmatch(name) and (path := _find_reference(root, value)):
            raise _make_error(
                f"the variable {name} has the path {str(path)!r}, which is in this checkout. Set "
                f"it to the relative path {os.path.relpath(path)!r}, or unset it."
            )


def find_installed_project(source: Path, program: Path) -> Path | None:
    """Return an install of code under `source`, editable or not, in `program`'s environment."""
    for pattern in ("lib/python*/site-packages", "Lib/site-packages"):
        for directory in program.parent.parent.glob(pattern):
            for metadata, origin in base_guard.list_installed_projects(directory, source):
                if origin.is_dir() or git.is_ignored(source, origin):
                    return metadata
            for path in (*directory.glob("*.pth"), *directory.glob("*.egg-link")):
                if _find_reference(source, path.read_text(encoding="utf-8", errors="replace")):
                    return path
    return None


def make_install_error(install: Path) -> InputError:
    """Return the error for an install that `find_installed_project` found."""
    return _make_error(f"this checkout is installed as {str(install)!r}. {_SETUP_ADVICE}")


def check_dependencies(base: BaseCommit, command: Sequence[str]) -> None:
    """Refuse to run the base in the candidate's environment if the push changes dependencies."""
    if Path(command[0]).stem in _ENVIRONMENT_MANAGERS:
        return
    output = git.query_git(base.root, "diff", "--name-only", "-z", "--diff-filter=M", base.commit)
    changed = [
        name
        for name in (output or "").split("\0")
        if any(fnmatch(name, pattern) for pattern in _DEPENDENCY_FILES)
        or (Path(name).name == "pyproject.toml" and _has_other_dependencies(base, name))
    ]
    if changed:
        raise _make_error(
            f"the push changes {format_list(changed, 3)}, and the base would use the packages "
            f"that are installed for the push. {_SETUP_ADVICE}"
        )


def check_node_modules(root: Path, directory: Path) -> None:
    """Refuse to share a `node_modules` that links to a workspace of the checkout."""
    for path in (*directory.glob("*"), *directory.glob("@*/*")):
        if path.is_symlink() and _holds_candidate_files(root, path.resolve()):
            raise _make_error(f"{str(path)!r} links into this checkout. {_SETUP_ADVICE}")


def install_guard(root: Path, worktree: Path) -> Path:
    """Return a directory for PYTHONPATH, with which Python records its reads from `root`."""
    directory = worktree.with_name(f"{worktree.name}-guard")
    write_text(directory / "sitecustomize.py", Path(base_guard.__file__).read_text("utf-8"))
    settings = {"checkout": str(root), "worktree": str(worktree)}
    write_text(directory / base_guard.SETTINGS_NAME, json.dumps(settings))
    return directory


def check_recorded_reads(root: Path, guard_directory: Path) -> None:
    """Refuse a base whose Python processes have read the candidate's files."""
    record_path = guard_directory / base_guard.RECORD_NAME
    lines = record_path.read_text("utf-8").splitlines() if record_path.is_file() else []
    record_path.unlink(missing_ok=True)
    for record in map(json.loads, dict.fromkeys(lines)):
        path = Path(record["path"])
        if record["is_copy"]:
            raise _make_error(
                f"it read {str(path)!r}, which was installed from this checkout. {_SETUP_ADVICE}"
            )
        if path.is_file() and _holds_candidate_files(root, path):
            raise _make_error(
                f"it read {str(path)!r}, through an editable install or an absolute path. Make "
                f"such paths relative to the code or the working directory. {_SETUP_ADVICE}"
            )


def locate_program(name: str, directory: Path, environment: Mapping[str, str]) -> Path:
    """Return the path of the program `name`, without following a link out of its environment."""
    return directory / (shutil.which(name, path=environment.get("PATH")) or name)


def is_in_environment(root: Path, path: Path) -> bool:
    """Return whether `path` is in a directory of installed packages under `root`."""
    return any(
        directory.name in ("node_modules", "site-packages")
        or (directory / "pyvenv.cfg").is_file()
        or (directory / "conda-meta").is_dir()
        for directory in (path, *path.parents)
        if directory != root and directory.is_relative_to(root)
    )


def _find_reference(root: Path, text: str) -> Path | None:
    return next((path for path in _list_paths(text) if _holds_candidate_files(root, path)), None)


def _list_paths(text: str) -> Iterator[Path]:
    """Yield what may be an absolute path in `--file=PATH`, `PATH:PATH` or a shell command."""
    parts = re.split(r"[=,;\n\"'@]|:(?!\\)", text)
    for word in (*parts, *(word for part in parts for word in part.split())):
        if Path(word).is_absolute():
            yield Path(os.path.realpath(word))


def _holds_candidate_files(root: Path, path: Path) -> bool:
    """Installed packages do not count, and neither do ignored files that are not built code."""
    if not path.is_relative_to(root) or not os.path.exists(path):  # noqa: PTH110 (any text)
        return False
    parts = path.relative_to(root).parts
    if is_in_environment(root, path) or any(
        part in (STATE_DIRECTORY.name, ".git", ".cache") or part.endswith(".egg-info")
        for part in parts
    ):
        return False
    if path == root or git.is_tracked(root, path):
        return True
    return any(
        name.endswith(_CODE_SUFFIXES) and not is_in_environment(root, Path(name))
        for name in walk_files([path])
    ) or (path.is_file() and os.access(path, os.X_OK))


def _has_other_dependencies(base: BaseCommit, name: str) -> bool:
    def read_dependencies(text: str) -> list[object]:
        content = tomllib.loads(text)
        project = content.get("project", {})
        return [project.get("dependencies"), project.get("optional-dependencies")]

    with suppress(OSError, ValueError):
        before = git.query_git(base.root, "show", f"{base.commit}:{name}") or ""
        return read_dependencies(before) != read_dependencies((base.root / name).read_text("utf-8"))
    return True


def _make_error(cause: str) -> InputError:
    return InputError(
        f"The base commit would run the candidate's code, and so clear any push: {cause}"
    )
