"""Queries of the git repository that contains a directory."""

import os
import subprocess
from pathlib import Path

from evalplan.errors import InputError

# Git sets these for a hook. They would point commands in the base's worktree at the checkout.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def get_commit(directory: Path | None = None) -> str | None:
    """Return the hash of the checked-out commit, or None outside a repository."""
    output = query_git(directory, "rev-parse", "--verify", "HEAD")
    return output and output.strip()


def get_repository_root(directory: Path) -> Path | None:
    """Return the top directory of the working tree, or None outside a repository."""
    output = query_git(directory, "rev-parse", "--show-toplevel")
    return Path(output.removesuffix("\n")) if output else None


def list_uncommitted_paths(root: Path) -> tuple[list[Path], list[Path]] | None:
    """Return the modified or untracked files, and the ignored files or directories."""
    options = ("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none")
    output = query_git(root, "status", "--porcelain", "-z", "--no-renames", *options)
    if output is None:
        return None
    entries = sorted(filter(None, output.split("\0")))
    return (
        [root / entry[3:] for entry in entries if not entry.startswith("!!")],
        [root / entry[3:] for entry in entries if entry.startswith("!!")],
    )


def resolve_commit(root: Path, reference: str) -> str | None:
    """Return the hash of the commit that `reference` names, or None."""
    output = query_git(root, "rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}")
    return output and output.strip()


def is_checked_out(root: Path, commit: str) -> bool:
    """Return whether HEAD is `commit`, and no tracked file differs from it."""
    return get_commit(root) == commit and not has_uncommitted_edits(root)


def has_uncommitted_edits(directory: Path | None = None) -> bool:
    """Return whether a tracked file differs from HEAD."""
    return bool(query_git(directory, "status", "--porcelain", "--untracked-files=no"))


def is_tracked(root: Path, path: Path) -> bool:
    """Return whether `path` is, or contains, a file that git tracks."""
    return bool(query_git(root, "--literal-pathspecs", "ls-files", "--", str(path)))


def is_ignored(root: Path, path: Path) -> bool:
    return query_git(root, "check-ignore", "--quiet", "--", str(path)) is not None


def query_git(directory: Path | None, *arguments: str) -> str | None:
    """Return the output of a git command, or None if it fails."""
    try:
        return run_git(directory, *arguments)
    except InputError:
        return None


def run_git(directory: Path | None, *arguments: str) -> str:
    """Return the output of a git command, without running the repository's hooks."""
    environment = {k: v for k, v in os.environ.items() if k not in _HOOK_VARIABLES}
    command = ["git", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        process = subprocess.run(
            command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise InputError(f"cannot start git: {error.strerror}.") from None
    if process.returncode:
        raise InputError(f"git {arguments[0]} failed: {os.fsdecode(process.stderr).strip()}")
    return os.fsdecode(process.stdout)
