"""Standard streams on which neither a closed pipe nor an encoding changes the exit status."""

import io
import os
import stat
import sys
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO


class _PipeWriter(io.FileIO):
    def write(self, data: Buffer) -> int:
        try:
            return super().write(data)
        except BrokenPipeError, ConnectionResetError:
            return memoryview(data).nbytes


@contextmanager
def ignore_closed_pipes() -> Iterator[None]:
    """Keep `evalplan ... | head` from changing the exit status.

    Typer and Rich both exit with status 1 on a broken pipe, which CI would read as a regression.
    """
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if _is_pipe(stream):
                writer = io.BufferedWriter(_PipeWriter(stream.fileno(), "w", closefd=False))
                text = io.TextIOWrapper(writer, stream.encoding, line_buffering=True)
                stack.enter_context(redirect(stack.enter_context(text)))
        yield


def escape_unencodable_output() -> None:
    """Print a character that the locale cannot encode as an escape, instead of losing a result."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _is_pipe(stream: TextIO | None) -> bool:
    try:
        mode = 0 if stream is None else os.fstat(stream.fileno()).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
