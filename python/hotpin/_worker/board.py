"""Shared memory in which the worker shows its executor how far it has got with a run or a lease.

internal/code/workerproto/board.go describes the words. The executor can read them after the worker has died.
"""

from __future__ import annotations

import mmap

_OFFSET = 128 << 10
ID, PROGRESS, DEADLINE, BODY = range(4)  # Indexes of words.


class Board:
    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.words = memoryview(memory)[_OFFSET:].cast("Q")

    def begin(self, id: int, deadline: int = 0) -> None:
        """Clears the board for a run or a lease. Writes to the memory then go to the start of the body."""
        self.words[PROGRESS], self.words[DEADLINE] = 0, deadline
        self.words[ID] = id
        self.memory.seek(_OFFSET + 8 * BODY)

    def body(self, size: int) -> bytes:
        return self.words[BODY:].cast("B")[:size].tobytes()

    def close(self) -> None:
        self.words.release()
        self.memory.close()
