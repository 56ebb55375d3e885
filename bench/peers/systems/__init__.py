"""One adapter for each system that is compared."""

from __future__ import annotations

import abc
import contextlib
from typing import Any, Sequence

from ..functions import Task, increment

WORKERS = 2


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
    def map(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        """Makes a call of its own for each argument, many at a time, and returns the results in order."""

    def chain(self, number: int) -> Any:
        """Increments three times. A system with no chaining of its own comes back to the caller for each step."""
        return self.call(increment, self.call(increment, self.call(increment, number)))

    def tidy(self) -> None:
        """Frees what past calls left, outside anybody's timing."""
