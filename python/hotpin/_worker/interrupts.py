"""Stops a plain function that runs on the main thread, when its call is cancelled."""

from __future__ import annotations

import signal
import threading

from . import calls
from .calls import Interrupted

_SIGNAL = signal.SIGURG  # It is ignored by default, and the function is unlikely to use it.


def enable() -> None:
    signal.signal(_SIGNAL, _on_signal)


def interrupt_main_thread() -> None:
    """Python can interrupt only the main thread, so a function that runs on a pool must poll `context().cancelled`."""
    signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)


def _on_signal(*_: object) -> None:
    for call in calls.served():
        if call.cancelled and call.interrupt is interrupt_main_thread:  # It is set only in the function's code.
            call.interrupt = None
            raise Interrupted
