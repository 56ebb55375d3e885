from __future__ import annotations

import queue
import threading
import traceback
from typing import Callable, Optional


class CallbackThread:
    """A thread that runs functions in order. Unlike a thread pool's submit, `add` is safe to call from a finalizer."""

    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[Optional[Callable[[], object]]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def add(self, callback: Callable[[], object]) -> None:
        self._queue.put(callback)

    def _run(self) -> None:
        while callback := self._queue.get():
            try:
                callback()
            except Exception:
                traceback.print_exc()
            del callback  # An idle thread must not keep alive what the callback refers to.

    def finish(self, wait: bool = True) -> None:
        """Ends the thread once it has run the waiting callbacks, and any that those add."""
        self.add(lambda: self._queue.put(None) if self._queue.empty() else self.finish())
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()
