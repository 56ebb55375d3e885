"""The standard library's pool. Its map keeps the default chunk of one, since elsewhere too each item is a call."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import signal
from typing import Any, Sequence

from ..functions import Task, echo
from . import WORKERS, System


class Pool(System):
    """Forks, so it must start before any system that has threads."""

    name = "ProcessPoolExecutor"
    version = ""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._pool = concurrent.futures.ProcessPoolExecutor(
            WORKERS, multiprocessing.get_context("fork"),
            initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN),
        )
        stack.callback(self._pool.shutdown, cancel_futures=True)
        self.call(echo, None)  # The first call is what forks.

    def call(self, task: Task, argument: Any) -> Any:
        return self._pool.submit(task, argument).result()

    def map(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._pool.map(task, arguments))
