"""hotpin's Python client on a default cluster. Replicas are fixed, since the peers' workers are."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Awaitable, Sequence

from digits import Classifier

import hotpin

from .. import functions
from ..functions import Task
from . import BATCH, WORKERS, System


class Hotpin(System):
    name = "hotpin"
    version = ""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        cluster = stack.enter_context(hotpin.local())
        deploy = functools.partial(cluster.function, min_replicas=WORKERS, max_replicas=WORKERS)
        self._remote: dict[Task, hotpin.Function[Any]] = {
            task: deploy(task) for task in (functions.echo, functions.increment, functions.pause)
        }
        self._classifier: hotpin.Function[Any] = deploy(Classifier, batch_size=BATCH)
        step = self._remote[functions.increment]
        self._chain = cluster.dag(lambda number: step(step(step(number))), name="chain")

    def call(self, task: Task, argument: Any) -> Any:
        return self._remote[task](argument)

    def submit(self, task: Task, argument: Any) -> Awaitable[Any]:
        return self._remote[task].submit(argument)

    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._remote[task].map(arguments))

    map = call_each  # hotpin forms runs of calls by itself.

    def classify(self, images: Sequence[list[float]]) -> list[Any]:
        return list(self._classifier.map(images))

    def chain(self, number: int) -> Any:
        return self._chain(number)
