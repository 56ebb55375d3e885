from __future__ import annotations

import signal
import subprocess
import threading
from typing import Callable


class InterruptWatch:
    """Notices Ctrl-C wherever the script happens to be waiting, without touching the script's signal handlers.

    A terminal sends the signal to the script's children too, so this keeps one child that does nothing else.
    """

    def __init__(self, interrupted: Callable[[], None]) -> None:
        self._interrupted = interrupted
        self._lock = threading.Lock()
        self._is_closed = False
        self._child = _start_child()
        self._thread = threading.Thread(target=self._run, name="hotpin-interrupts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._child.kill()
        self._thread.join()

    def _run(self) -> None:
        while True:
            status = self._child.wait()
            assert self._child.stdin
            self._child.stdin.close()
            with self._lock:
                if self._is_closed or status != -signal.SIGINT:
                    return
                self._child = _start_child()
            # A pool's workers would have inherited a handler that the script set, and so might carry on.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self._interrupted()


def _start_child() -> subprocess.Popen[bytes]:
    """The child ends when its input does, so it does not outlive a script that is killed."""
    return subprocess.Popen(["/bin/sh", "-c", "read -r _"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                            stderr=subprocess.DEVNULL)
