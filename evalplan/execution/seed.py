"""The default seed of a push, which identifies its code."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evalplan.execution import git
from evalplan.execution.fingerprint import list_changed_paths


def derive_seed(directory: Path | None = None, output_paths: Collection[Path] = ()) -> str:
    """Return the commit, followed by a digest of any uncommitted edits, or "0" outside git.

    With the commit alone, each local attempt would be tested on the same cases. Files that git
    ignores, tool caches and `output_paths` do not count.
    """
    root = git.get_repository_root(directory or Path.cwd())
    if root is None:
        return "0"
    commit, paths = git.get_commit(root) or "0", list_changed_paths(root, output_paths)
    digest = hashlib.sha256()
    for path in paths:
        digest.update(os.fsencode(path.relative_to(root).as_posix()) + b"\0")
        if (path / ".git").exists():
            digest.update(derive_seed(path, output_paths).encode())
        elif path.is_file():
            with suppress(OSError), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{commit}+{digest.hexdigest()[:12]}" if paths else commit
