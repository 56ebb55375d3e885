"""One adapter for each system that is compared."""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
from functools import partial
from typing import Any, Sequence

from ..functions import Task, classify, each, increment, run

WORKERS = 2
#: The most calls of a map that a peer gets in one chunk.
CHUNK = 256
#: The images that are scored together, as in hotpin's example.
BATCH = 64


def chunk_size(calls: int) -> int:
    return min(CHUNK, math.ceil(calls / WORKERS))


class System(abc.ABC):
    """Runs the functions of `peers.functions` on WORKERS processes."""

    name: str
    version: str

    @abc.abstractmethod
    def __init__(self, stack: contextlib.ExitStack) -> None:
        """Starts the system, and puts on the stack whatever stops it."""

    @abc.abstractmethod
    def call(self, task: Task, argument: Any) -> Any:
        """Waits for one call. Several threads may do so at once."""

    @abc.abstractmethod
    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        """Makes a call of its own for each argument, many at a time, and returns the results in order."""

    def map(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        """Returns what `call_each` does, in the quickest way that the system's users commonly take."""
        return self._in_chunks(partial(each, task), arguments, chunk_size(len(arguments)))

    def classify(self, images: Sequence[list[float]]) -> list[Any]:
        """Returns the label of each image, and scores them in batches."""
        return self._in_chunks(classify, images, BATCH)

    def increment_thrice(self, number: int) -> Any:
        """Makes three calls, each with the result of the one before."""
        return self.call(increment, self.call(increment, self.call(increment, number)))

    def chain(self, number: int) -> Any:
        """Increments three times. A system with no chaining of its own comes back to the caller for each step."""
        return self.increment_thrice(number)

    def tidy(self) -> None:
        """Frees what past calls left, outside anybody's timing."""

    def _in_chunks(self, task: Task, items: Sequence[Any], size: int) -> list[Any]:
        """Makes a call for each chunk. A partial hides the items, which Dask would otherwise search for futures."""
        chunks = [partial(task, items[start:start + size]) for start in range(0, len(items), size)]
        return list(itertools.chain.from_iterable(self.call_each(run, chunks)))
