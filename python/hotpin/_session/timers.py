from __future__ import annotations

import heapq
import itertools
import threading
import time
from typing import Callable, Optional


class Timers:
    """Runs actions at given times, on one thread that exists only while some are due. An action must not wait."""

    def __init__(self) -> None:
        self._changed = threading.Condition()  # It guards the fields below.
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()  # It breaks ties, since actions cannot be compared.
        self._is_running = False  # It is true while the thread exists.

    def at(self, when: float, action: Callable[[], object]) -> None:
        """Schedules an action for a time of time.monotonic."""
        with self._changed:
            heapq.heappush(self._due, (when, next(self._order), action))
            self._changed.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="hotpin-timers", daemon=True).start()

    def clear(self) -> None:
        with self._changed:
            self._due.clear()
            self._changed.notify()

    def _run(self) -> None:
        while action := self._next():
            action()

    def _next(self) -> Optional[Callable[[], object]]:
        with self._changed:
            while self._due and (wait := self._due[0][0] - time.monotonic()) > 0:
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
            self._is_running = bool(self._due)
            return heapq.heappop(self._due)[2] if self._due else None
