"""Celery's prefork pool, with a Redis of its own as the broker and for results. The worker loads this module too."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from typing import Any, Sequence
from unittest import mock

import celery

from .. import functions
from ..functions import Task
from ..processes import HOST, TIMEOUT, child, free_port
from . import WORKERS, System

app = celery.Celery("peers")
# JSON, the default, cannot carry an array.
app.conf.update(task_serializer="pickle", result_serializer="pickle", accept_content=["pickle"])
_TASKS = {task: app.task(task) for task in functions.ALL}


class Celery(System):
    name = "Celery"
    version = celery.__version__

    def __init__(self, stack: contextlib.ExitStack) -> None:
        port, folder = free_port(), stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-"))
        url = f"redis://{HOST}:{port}"
        stack.enter_context(child(
            "redis-server", "--bind", HOST, "--port", str(port), "--dir", folder, "--save", "",
            # Results are published, and by default Redis drops a subscriber that is 32 MiB behind.
            "--client-output-buffer-limit", "pubsub 0 0 0", port=port,
        ))
        # These variables outrank every setting, so a user's own must not send the calls elsewhere.
        stack.enter_context(mock.patch.dict(
            os.environ, CELERY_BROKER_URL=url, CELERY_BROKER_READ_URL=url, CELERY_BROKER_WRITE_URL=url,
            CELERY_RESULT_BACKEND=url,
        ))
        stack.enter_context(child(
            sys.executable, "-m", "celery", "--app", __name__, "--quiet", "worker", "--loglevel", "error",
            "--pool", "prefork", "--concurrency", str(WORKERS),
            # With any limit, a worker that reaches it waits about a second before it reads from Redis again.
            "--prefetch-multiplier", "0",
            "--without-gossip", "--without-mingle", "--without-heartbeat",  # They serve only several nodes.
            TMPDIR=folder,
            C_FORCE_ROOT="1", PYTHONWARNINGS="ignore",  # As root, as in a container, it would refuse pickle.
        ))
        self._results: list[Any] = []
        stack.callback(self.tidy)
        self.call(functions.echo, None)

    def call(self, task: Task, argument: Any) -> Any:
        return self._start(_TASKS[task], argument).get(TIMEOUT)

    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        # A group does the same more slowly, and Celery's own `chunks` makes a group.
        started = [self._start(_TASKS[task], argument) for argument in arguments]
        return [result.get(TIMEOUT) for result in started]

    def chain(self, number: int) -> Any:
        step = _TASKS[functions.increment]
        # Following the parents would ask Redis about each earlier step.
        return self._start(step.s() | step.s() | step.s(), number).get(TIMEOUT, follow_parents=False)

    def tidy(self) -> None:
        while self._results:
            result = self._results.pop()
            result.forget()
            while result is not None:  # Its finalizer would otherwise call Redis, perhaps after that has stopped.
                result.backend, result = None, result.parent

    def _start(self, task: Any, argument: Any) -> Any:
        result = task.delay(argument)
        self._results.append(result)
        return result
