from __future__ import annotations

import time
from collections import deque

_LOOKAHEAD = 0.005  # Seconds of work that may be sent ahead.
_MAX_AHEAD = 256


class Window:
    """Decides how many of a pool's tasks are with the cluster. Those count as running, and cannot be cancelled.

    As in a process pool, that is one more than there are workers. While one function's tasks prove quick, a few
    milliseconds' worth more are sent, so that the workers do not wait for a round trip after each.
    """

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self._function: object = None
        self._ends: deque[float] = deque(maxlen=_MAX_AHEAD)  # When the latest tasks of that function ended.

    def record_end(self, function: object) -> None:
        if function is not self._function:
            self._function = function
            self._ends.clear()
        self._ends.append(time.monotonic())

    def reset(self) -> None:
        """Forgets how quick the tasks were. It is called when all have ended, since the next may be of any length."""
        self._function = None

    def size(self, function: object) -> int:
        """Returns how many tasks may be under way if the next is of this function."""
        if function is not self._function:
            return self.workers + 1
        while self._ends and self._ends[0] < time.monotonic() - _LOOKAHEAD:
            self._ends.popleft()
        return self.workers + max(1, len(self._ends))
