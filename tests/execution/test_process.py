import os
import select
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from evalplan.execution.process import MAX_LOG_BYTES, run_process

# Each descendant inherits the write end of a FIFO, so end-of-file means that all have exited.
PROLOGUE = """
import os, signal, subprocess, sys, time
fifo = open("alive", "w")
def spawn(**options):
    subprocess.Popen(["/bin/sleep", "60"], stdout=fifo, **options)
    fifo.write("x")
    fifo.flush()
"""


@pytest.fixture
def fifo():
    os.mkfifo("alive")
    descriptor = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    yield descriptor
    os.close(descriptor)


def read_byte(descriptor, timeout_seconds=10):
    assert select.select([descriptor], [], [], timeout_seconds)[0], "a descendant is still running"
    return os.read(descriptor, 1)


def run_code(code, timeout_seconds=60):
    return run_process(
        [sys.executable, "-S", "-c", code],
        environment={**os.environ, "MARKER": uuid.uuid4().hex},
        marker_variable="MARKER",
        working_directory=Path(),
        stdin_path=Path(os.devnull),
        log_path=Path("log.txt"),
        timeout_seconds=timeout_seconds,
    )


@pytest.mark.parametrize(
    "code",
    [
        "spawn()",
        "spawn(start_new_session=True, env={})",
        "if os.fork() == 0: spawn(start_new_session=True); os._exit(0)",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); spawn(start_new_session=True)",
    ],
    ids=["child", "new session", "daemon", "ignores SIGTERM"],
)
def test_run_process_stops_descendants_on_timeout(fifo, monkeypatch, code):
    monkeypatch.setattr("evalplan.execution.process._GRACE_SECONDS", 0.2)
    assert run_code(f"{PROLOGUE}{code}\ntime.sleep(60)", timeout_seconds=1.5) is None
    assert (read_byte(fifo), read_byte(fifo)) == (b"x", b"")


def test_run_process_stops_descendants_on_exit(fifo):
    assert run_code(f"{PROLOGUE}spawn(start_new_session=True); sys.exit(3)") == 3
    assert (read_byte(fifo), read_byte(fifo)) == (b"x", b"")


def test_run_process_leaves_unrelated_process():
    with subprocess.Popen(["sleep", "60"]) as unrelated:
        try:
            assert run_code("") == 0
            assert unrelated.poll() is None
        finally:
            unrelated.kill()


def test_gate_stops_descendants_on_sigterm(fifo, history_frame):
    history_frame.to_csv("runs.csv", index=False)
    code = f"{PROLOGUE}spawn(start_new_session=True); time.sleep(60)"
    arguments = ["gate", "--runs=runs.csv", "--regression=0.3", "--", sys.executable, "-c", code]
    with subprocess.Popen([sys.executable, "-m", "evalplan", *arguments]) as gate:
        try:
            assert read_byte(fifo, timeout_seconds=60) == b"x"
        finally:
            gate.terminate()
    assert gate.returncode == 130
    assert read_byte(fifo) == b""


@pytest.mark.parametrize("size", [10, MAX_LOG_BYTES - 9, 20 * MAX_LOG_BYTES])
def test_run_process_limits_log_size(size):
    assert run_code(f"print('first' + 'x' * {size} + 'last', end='')") == 0
    log = Path("log.txt").read_bytes()
    assert (log[:5], log[-4:], len(log)) == (b"first", b"last", min(size + 9, MAX_LOG_BYTES))
    assert (b"truncated" in log) == (size > MAX_LOG_BYTES)
