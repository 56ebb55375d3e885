from __future__ import annotations

import signal
import subprocess
import threading
from typing import Callable

# The shell prints a line for each SIGINT. It ends when its input does, so it does not outlive a script that is killed.
_SHELL = """trap 'echo; caught=1' INT; while caught=; read -r _ || [ "$caught" ]; do :; done"""


class InterruptWatch:
    """Notices Ctrl-C wherever the script happens to be waiting, without touching the script's signal handlers.

    A terminal sends the signal to the script's children too, so this keeps one child that does nothing else. That child
    survives the signal, because a thread that started another could take the signal away from the main thread.
    """

    def __init__(self, interrupted: Callable[[], None]) -> None:
        self._interrupted = interrupted
        self._child = subprocess.Popen(
            ["/bin/sh", "-c", _SHELL], bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
        )
        self._thread = threading.Thread(target=self._run, name="hotpin-interrupts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._child:  # Leaving the block closes the child's pipes, and waits for it.
            self._child.kill()
            self._thread.join()

    def _run(self) -> None:
        while self._child.stdout and self._child.stdout.read(1):
            # A pool's workers would have inherited a handler that the script set, and so might carry on.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self._interrupted()
