"""Conversion of termination signals to KeyboardInterrupt, so that cleanup code runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, with which CI cancels a job, and on SIGHUP.

    A signal that is ignored, as under `nohup`, or that already has a handler is left alone.
    Only the main thread can set handlers, so in other threads this does nothing.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    replaced = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in replaced:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in replaced:
            signal.signal(number, signal.SIG_DFL)
