"""Memory that is kept briefly for use again, since its page faults would cost more than a copy into it."""

from __future__ import annotations

import _thread
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_MAX_COUNT = 32
_MAX_BYTES = 512 << 20
_LIFETIME = 2  # Seconds. A spare goes after one to two times this.

_all: list[Spares] = []


def drop_all() -> None:
    for spares in _all:
        spares._drop_older_than(float("inf"))


class Spares:
    """Holds objects that have a size, and that free their memory when they are dropped.

    It takes no lock, since a finalizer may call it. Each step is one operation on a dict, which is atomic.
    """

    def __init__(self) -> None:
        self._added: dict[Any, float] = {}  # When each spare was added.
        self._sweeping = _thread.allocate_lock()  # It is held while the thread that drops old spares runs.
        _all.append(self)
        os.register_at_fork(after_in_child=self._forget)

    def add(self, spare: Any) -> None:
        """Keeps a spare, however large, and drops the oldest of the others until they are within the limits."""
        older = self._oldest_first()
        self._added[spare] = time.monotonic()
        while older and (len(older) >= _MAX_COUNT or spare.size + sum(each.size for each in older) > _MAX_BYTES):
            self._added.pop(older.pop(0), None)
        self._start_sweeping()

    def take(self, fits: Callable[[Any], object]) -> Any:
        """Removes and returns the newest spare that fits, or returns None. Only one thread at a time tests a spare."""
        for spare in reversed(self._oldest_first()):
            if (added := self._added.pop(spare, None)) is not None:
                if fits(spare):
                    return spare
                self._added[spare] = added
                self._start_sweeping()
        return None

    def _oldest_first(self) -> list[Any]:
        added = self._added.copy()
        return sorted(added, key=added.__getitem__)

    def _start_sweeping(self) -> None:
        if self._added and self._sweeping.acquire(blocking=False):
            try:
                _thread.start_new_thread(self._sweep, ())
            except RuntimeError:  # The interpreter is exiting, or may have no more threads.
                self._forget()

    def _sweep(self) -> None:
        while self._added:
            time.sleep(_LIFETIME)
            self._drop_older_than(time.monotonic() - _LIFETIME)
        self._sweeping.release()
        self._start_sweeping()  # One may have been added just now.

    def _drop_older_than(self, moment: float) -> None:
        for spare, added in self._added.copy().items():
            if added < moment:
                self._added.pop(spare, None)

    def _forget(self) -> None:
        self._added, self._sweeping = {}, _thread.allocate_lock()
