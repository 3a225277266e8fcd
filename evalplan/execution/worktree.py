"""The base commit: finding it, and checking it out in a temporary git worktree."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from evalplan.errors import InputError
from evalplan.execution import git

_WORKTREE_PARENT = re.compile(r"evalplan-base-(\d+)-\w+")
_FETCH_ADVICE = "In GitHub Actions, give actions/checkout `fetch-depth: 0`."


@dataclass(frozen=True)
class BaseCommit:
    """The merge base `commit` of HEAD and `reference`, in the repository at `root`."""

    reference: str
    commit: str
    root: Path


def resolve_base(reference: str, directory: Path) -> BaseCommit:
    """Return the commit at which HEAD branched from `reference`.

    The tip of `reference` would charge the push with every later improvement of main.
    """
    root = git.get_repository_root(directory)
    if root is None or git.get_commit(root) is None:
        raise InputError(f"`base` needs a git repository with a commit, and {directory} has none.")
    tip = git.resolve_commit(root, reference)
    if tip is None:
        raise InputError(
            f"`base`: git has no commit {reference!r}. Fetch it, or name another. {_FETCH_ADVICE}"
        )
    commit = git.query_git(root, "merge-base", "HEAD", tip)
    if commit is None:
        raise InputError(
            f"`base`: HEAD and {reference!r} have no common ancestor. If this clone is shallow, "
            f"run `git fetch --unshallow`. {_FETCH_ADVICE}"
        )
    return BaseCommit(reference, commit.strip(), root)


@contextmanager
def check_out(base: BaseCommit) -> Iterator[Path]:
    """Yield a worktree of `base`, and remove it afterwards.

    It is outside the checkout, because Node.js, pytest and others search parent directories, where
    they would find the candidate's files.
    """
    _remove_abandoned_worktrees(base.root)
    parent = Path(tempfile.mkdtemp(prefix=f"evalplan-base-{os.getpid()}-")).resolve()
    worktree = parent / base.root.name
    try:
        if parent.is_relative_to(base.root):
            raise InputError("`base` needs a temporary directory outside the checkout: set TMPDIR.")
        git.run_git(base.root, "worktree", "add", "--detach", str(worktree), base.commit)
        if (worktree / ".gitmodules").is_file():
            git.run_git(worktree, "submodule", "update", "--init", "--recursive")
        yield worktree
    finally:
        _remove_worktree(base.root, worktree)


def _remove_worktree(root: Path, worktree: Path) -> None:
    shutil.rmtree(worktree.parent, ignore_errors=True)
    with suppress(InputError):
        git.run_git(root, "worktree", "remove", "--force", "--force", str(worktree))


def _remove_abandoned_worktrees(root: Path) -> None:
    """Remove the worktrees of gates that got SIGKILL, and so could not remove their own."""
    for line in (git.query_git(root, "worktree", "list", "--porcelain") or "").splitlines():
        path = Path(line.removeprefix("worktree "))
        match = _WORKTREE_PARENT.fullmatch(path.parent.name)
        if match and not psutil.pid_exists(int(match[1])):
            _remove_worktree(root, path)
