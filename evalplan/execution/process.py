"""Execution of a command with a timeout and a bounded log, so that no descendant outlives it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from evalplan.errors import HarnessError

# The start of a log shows the configuration and its end the failure, so half goes to each.
MAX_LOG_BYTES = 2**20
# Time to flush results after SIGTERM. CI systems send SIGKILL about 10 s after cancelling.
_GRACE_SECONDS = 3
# Listing descendants reads the whole process table, so it is done only this often.
_POLL_SECONDS = 0.5
# Enough of a log for the end of a traceback.
_TAIL_BYTES, _TAIL_LINES = 4000, 15


def run_process(
    command: Sequence[str],
    *,
    environment: Mapping[str, str],
    marker_variable: str,
    working_directory: Path,
    stdin_path: Path,
    log_path: Path,
    timeout_seconds: float,
    stdout_path: Path | None = None,
) -> int | None:
    """Run `command` without a shell, and return its exit status, or None on a timeout.

    `marker_variable` names a variable of `environment` whose value is unique to this call. It
    identifies descendants that have been orphaned. With `stdout_path`, the log has only standard
    error.
    """
    with (
        stdin_path.open("rb") as stdin,
        stdout_path.open("wb") if stdout_path else nullcontext() as stdout,
    ):
        try:
            process = subprocess.Popen(
                command,
                cwd=working_directory,
                env=environment,
                stdin=stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise HarnessError(f"cannot start {command[0]!r}: {error.strerror}.") from None
    tree = _ProcessTree(process, marker_variable, environment[marker_variable])
    log_writer = threading.Thread(target=_write_log, args=(process, log_path), daemon=True)
    log_writer.start()
    try:
        deadline = time.monotonic() + timeout_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(min(remaining_seconds, _POLL_SECONDS))
            tree.track_descendants()
        return None
    finally:
        tree.terminate()
        log_writer.join(_GRACE_SECONDS)


class _ProcessTree:
    """A command and its descendants, including those that start a session of their own."""

    def __init__(self, root: subprocess.Popen[bytes], marker_variable: str, marker: str) -> None:
        self._root = root
        self._marker_variable, self._marker = marker_variable, marker
        self._members = {psutil.Process(root.pid)}
        self._start_time = next(iter(self._members)).create_time()

    def track_descendants(self) -> None:
        """Record the current descendants, which cannot be traced once their parent has exited."""
        descendants: set[psutil.Process] = set()
        self._members = set(filter(_is_alive, self._members))
        for member in self._members:
            if member not in descendants:
                with suppress(psutil.Error):
                    descendants.update(member.children(recursive=True))
        self._members |= descendants

    def terminate(self) -> None:
        """Send SIGTERM to every member, and SIGKILL to those left after the grace period."""
        try:
            self._signal_members(signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            while any(map(_is_alive, self._members)) and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            self._signal_members(getattr(signal, "SIGKILL", signal.SIGTERM))
            self._root.wait()

    def _signal_members(self, number: int) -> None:
        self._track_orphans()
        self.track_descendants()
        for member in self._members:
            with suppress(psutil.Error):
                member.send_signal(number)
        if number != signal.SIGTERM and sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._root.pid, number)

    def _track_orphans(self) -> None:
        """Record processes that were orphaned between two polls, by the marker they inherited."""
        current = psutil.Process()
        adopter_pids = {1, current.pid, *(parent.pid for parent in current.parents())}
        for pid in psutil.pids():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if (
                    process.create_time() >= self._start_time
                    and (process.ppid() in adopter_pids or process.parent() is None)
                    and process.environ().get(self._marker_variable) == self._marker
                ):
                    self._members.add(process)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _write_log(process: subprocess.Popen[bytes], log_path: Path) -> None:
    """Copy the output of `process` to `log_path`, omitting the middle beyond MAX_LOG_BYTES."""
    output = process.stdout or process.stderr
    assert output is not None
    part_bytes, total_bytes, tail = MAX_LOG_BYTES // 2, 0, bytearray()
    with output as pipe, log_path.open("wb", buffering=0) as log:
        while chunk := os.read(pipe.fileno(), 2**16):
            head_bytes = max(part_bytes - total_bytes, 0)
            total_bytes += len(chunk)
            with suppress(OSError):  # On a full disk the pipe must still be drained.
                log.write(chunk[:head_bytes])
            tail += chunk[head_bytes:]
            del tail[:-part_bytes]
        if total_bytes > MAX_LOG_BYTES:
            notice = b"\n[evalplan truncated this log, which had %d bytes]\n" % total_bytes
            tail[: len(notice)] = notice
        with suppress(OSError):
            log.write(tail)


def read_log_tail(log_path: Path) -> str:
    """Return the last lines of a log, indented."""
    text = log_path.read_bytes()[-_TAIL_BYTES:].decode(errors="replace")
    return "\n".join(f"  {line}" for line in text.strip().splitlines()[-_TAIL_LINES:])
