"""Dask distributed, with a scheduler in a process of its own and workers of one thread."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
from typing import Any, Callable, Sequence

import distributed

from ..functions import Task, increment
from ..processes import HOST, TIMEOUT, child, free_port
from . import WORKERS, System

_SETTINGS = {
    # Send tasks to workers at once, and not as threads come free, which costs a round trip for each.
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": "inf",
    # The profiler and the event loop's watchdog otherwise wake 100 and 50 times a second.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_LOGGING__DISTRIBUTED": "error",
}
_QUIET = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
_SCATTER_BYTES = 1 << 20


class Dask(System):
    """Calls are not pure, which spares hashing their arguments, and keeps a repeat from being answered from memory."""

    name = "Dask"
    version = distributed.__version__

    def __init__(self, stack: contextlib.ExitStack) -> None:
        port, folder = free_port(), stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-"))
        address = f"tcp://{HOST}:{port}"
        scheduler = (sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", str(port), *_QUIET)
        worker = (
            sys.executable, "-m", "distributed.cli.dask_worker", address, *_QUIET,
            "--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--local-directory", folder,
        )
        stack.enter_context(child(*scheduler, port=port, TMPDIR=folder, **_SETTINGS))
        for _ in range(WORKERS):
            stack.enter_context(child(*worker, port=None, **_SETTINGS))
        self._client = stack.enter_context(distributed.Client(address, timeout=TIMEOUT))
        self._client.wait_for_workers(WORKERS, timeout=TIMEOUT)

    def call(self, task: Task, argument: Any) -> Any:
        # A large value goes straight to a worker and back, and not through the scheduler.
        if large := getattr(argument, "nbytes", 0) >= _SCATTER_BYTES:
            argument = self._client.scatter(argument, direct=True, hash=False)
        return self._client.gather(self._client.submit(task, argument, pure=False), direct=large)

    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._client.gather(self._client.map(task, arguments, pure=False)))

    def store(self, values: list[Any]) -> list[Any]:
        """Gives every worker a copy of each value."""
        return list(self._client.scatter(values, broadcast=True, direct=True, hash=False))

    def call_on_stored(self, task: Callable[..., Any], stored: list[Any]) -> Any:
        return self._client.gather(self._client.submit(task, *stored, pure=False))

    def chain(self, number: int) -> Any:
        for _ in range(3):
            number = self._client.submit(increment, number, pure=False)
        return self._client.gather(number)

    def tidy(self) -> None:
        """Dask frees results in the background, which would take the cores from the next system."""
        deadline = time.monotonic() + 2
        while self._client.who_has() and time.monotonic() < deadline:
            time.sleep(0.02)
