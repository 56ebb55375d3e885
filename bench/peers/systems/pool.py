"""The standard library's pool."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import multiprocessing
import signal
from typing import Any, Awaitable, Sequence

from ..functions import Task, echo
from . import WORKERS, System, chunk_size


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

    def submit(self, task: Task, argument: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._pool, task, argument)

    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._pool.map(task, arguments))

    def map(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._pool.map(task, arguments, chunksize=chunk_size(len(arguments))))
