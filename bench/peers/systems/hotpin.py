"""hotpin's Python client on a default cluster. Replicas are fixed, since the peers' workers are."""

from __future__ import annotations

import contextlib
from typing import Any, Sequence

from digits import Classifier

import hotpin

from .. import functions
from ..functions import Task
from . import WORKERS, System


class Hotpin(System):
    name = "hotpin"
    version = ""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        cluster = stack.enter_context(hotpin.local())
        self._remote: dict[Task, hotpin.Function[Any]] = {}
        for task in functions.ALL:
            target: Any = Classifier if task is functions.classify else task  # The example itself, which batches.
            self._remote[task] = cluster.function(target, min_replicas=WORKERS, max_replicas=WORKERS)
        step = self._remote[functions.increment]
        self._chain = cluster.dag(lambda number: step(step(step(number))), name="chain")

    def call(self, task: Task, argument: Any) -> Any:
        return self._remote[task](argument)

    def map(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        return list(self._remote[task].map(arguments))

    def chain(self, number: int) -> Any:
        return self._chain(number)
