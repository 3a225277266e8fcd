"""Records which of the candidate's files a Python process of the base commit reads.

The gate copies this file to `sitecustomize.py` in a directory on the base's PYTHONPATH. It runs in
the harness's environment, so it imports nothing of evalplan and uses no recent Python syntax.
"""

from __future__ import annotations

import contextlib
import csv
import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

#: Beside the copy: JSON with the `checkout` and the `worktree`, and one JSON line for each file.
SETTINGS_NAME, RECORD_NAME = "settings.json", "reads.jsonl"


def list_installed_projects(site_directory: Path, source: Path) -> list[tuple[Path, Path]]:
    """Return the `.dist-info` and the origin of each package that was built from under `source`."""
    projects = []
    for path in site_directory.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(Exception):
            url = urlsplit(json.loads(path.read_bytes())["url"])
            location = unquote(url.path)
            origin = Path(location.lstrip("/") if os.name == "nt" else location).resolve()
            if url.scheme == "file" and (origin == source or source in origin.parents):
                projects.append((path.parent, origin))
    return projects


def _list_installed_copies(checkout: Path, worktree: Path) -> set[str]:
    """Return the files that `pip install .` copied from the checkout, without their metadata."""
    copies = set()
    for directory in map(Path, sys.path):
        for metadata, origin in list_installed_projects(directory, checkout):
            is_editable = '"editable"' in (metadata / "direct_url.json").read_text("utf-8")
            is_vendored = (worktree / origin.relative_to(checkout)).is_file()
            if is_editable or is_vendored or not (metadata / "RECORD").is_file():
                continue
            for row in csv.reader((metadata / "RECORD").read_text("utf-8").splitlines()):
                if row and not row[0].startswith(metadata.name):
                    copies.add(os.path.realpath(directory / row[0]))
    return copies


def _install_hook(directory: Path) -> None:
    settings = json.loads((directory / SETTINGS_NAME).read_bytes())
    checkout = settings["checkout"] + os.sep
    copies = _list_installed_copies(Path(checkout), Path(settings["worktree"]))
    prefix = os.path.realpath(sys.prefix) + os.sep
    is_prefix_inside = prefix.startswith(checkout) and prefix != checkout
    recorded = set()

    def record_read(event: str, arguments: Any) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_WRONLY:
            return
        # An exception here would fail the case, and a failure on the base favors the candidate.
        with contextlib.suppress(Exception):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            if "__pycache__" in path:
                with contextlib.suppress(ValueError):
                    path = importlib.util.source_from_cache(path)
            is_library = is_prefix_inside and path.startswith(prefix)
            if path not in recorded and (
                path in copies or (path.startswith(checkout) and not is_library)
            ):
                recorded.add(path)
                with (directory / RECORD_NAME).open("a", encoding="utf-8") as file:
                    file.write(json.dumps({"path": path, "is_copy": path in copies}) + "\n")

    sys.addaudithook(record_read)


def _run_shadowed_module(directory: Path) -> None:
    """Run the `sitecustomize` that the environment has of its own."""
    paths = [path for path in sys.path if Path(path) != directory]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", paths)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _install_hook(Path(__file__).parent)
    _run_shadowed_module(Path(__file__).parent)
