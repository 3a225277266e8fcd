"""A gate's verdict or a comparison, as a pull request shows it: Markdown and JUnit XML."""

import errno
import os
import re
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TextIO
from xml.etree import ElementTree

from evalplan.errors import InputError
from evalplan.harnesses.junit import OWN_SUITE
from evalplan.parameters import Scale
from evalplan.reporting.render import render_text
from evalplan.reporting.summary import Summary
from evalplan.tables.output import write_text

_INVALID_XML_CHARACTER = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_DECISION_ICONS = {"clear": "✅", "regression": "❌", "undecided": "⚠️"}


class DecisionResult(Protocol):
    """A result with a decision: a gate's verdict or a comparison."""

    @property
    def decision(self) -> str: ...
    @property
    def broke(self) -> Sequence[str]: ...
    @property
    def fixed(self) -> Sequence[str]: ...
    @property
    def scale(self) -> Scale | None: ...
    def summary(self) -> Summary: ...
    def to_markdown(self) -> str: ...


def check_output_paths(*, markdown: Path | None, junit: Path | None) -> None:
    """Raise InputError if `write_summaries` could not write a path. Nothing is created."""
    for name, path in (("markdown", markdown), ("junit", junit)):
        try:
            if path:
                _check_writable(path)
        except OSError as error:
            raise InputError(f"`{name}`: cannot write {str(path)!r}: {error.strerror}.") from None
    if markdown and junit and markdown.resolve() == junit.resolve() and not _is_shared(markdown):
        raise InputError(f"`markdown` and `junit` name the same file, {str(markdown)!r}.")


def write_summaries(result: DecisionResult, *, markdown: Path | None, junit: Path | None) -> None:
    """Write each summary that has a path. A log is appended to, and any other file replaced."""
    try:
        if markdown:
            _write_summary(markdown, render_pull_request_markdown(result))
    finally:
        if junit:
            _write_summary(junit, render_junit_xml(result))


def render_pull_request_markdown(result: DecisionResult) -> str:
    """Return the summary under a heading that gives the decision."""
    heading = f"### {_DECISION_ICONS[result.decision]} evalplan: {result.decision}"
    if result.decision == "clear" and getattr(result, "has_warning", False):
        heading = f"### {_DECISION_ICONS['undecided']} evalplan: clear, with a warning"
    return f"{heading}\n\n{result.to_markdown()}"


def render_junit_xml(result: DecisionResult) -> str:
    """Return JUnit XML with one test, which fails on a regression and is skipped when undecided.

    The cases that broke are listed in its output. They are not tests of their own, since some
    break by chance on every push, and would fail a clear push.
    """
    summary = result.summary()
    outcome = {"regression": "failure", "undecided": "skipped"}.get(result.decision)
    totals = {
        "name": OWN_SUITE,
        "tests": "1",
        "failures": str(int(outcome == "failure")),
        "errors": "0",
        "skipped": str(int(outcome == "skipped")),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    metric = "pass rate" if result.scale is None else "mean score"
    test = ElementTree.SubElement(suite, "testcase", classname=OWN_SUITE, name=f"{metric} holds")
    if outcome:
        ElementTree.SubElement(test, outcome, message=summary.answer).text = render_text(summary)
    changes = [f"broke: {case}" for case in result.broke]
    changes += [f"fixed: {case}" for case in result.fixed]
    ElementTree.SubElement(test, "system-out").text = "\n".join(
        [render_text(summary), "", *changes]
    )
    ElementTree.indent(root)
    text = _INVALID_XML_CHARACTER.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _write_summary(path: Path, text: str) -> None:
    if stream := _find_standard_stream(path):
        # Opening the path again would not share the stream's offset in a redirected file.
        stream.flush()
        stream.buffer.write(f"\n{text}".encode())
        stream.flush()
    elif _is_shared(path):
        separator = "\n" if path.is_file() and path.stat().st_size else ""
        with suppress(BrokenPipeError), path.open("a", encoding="utf-8", newline="") as file:
            file.write(separator + text)
    else:
        write_text(path, text)


def _check_writable(path: Path) -> None:
    if _find_standard_stream(path):
        return
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(path.stat().st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if _is_shared(path):
            return
    # Replacing a file creates another beside it, after any missing directories.
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    tempfile.TemporaryFile(dir=directory).close()


def _find_standard_stream(path: Path) -> TextIO | None:
    """Return standard output or standard error, if `path` is the file that it writes to."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def _is_shared(path: Path) -> bool:
    """Return whether others write to `path` too: a job summary, a descriptor or a device."""
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return (
        (bool(step_summary) and path.resolve() == Path(step_summary or "").resolve())
        or path.parent.resolve() == Path("/dev/fd").resolve()
        or (path.exists() and not path.is_file())
        or _find_standard_stream(path) is not None
    )
