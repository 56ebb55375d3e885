"""The function that runs a pool's tasks."""

from __future__ import annotations

import contextlib
import functools
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Callable, Mapping, Optional

from .._client.bundle import Bundle
from .._cluster import Cluster
from .._errors import Error, LoadFailed
from .._function import function
from .._link import Body, Request
from .._script.settings import seeded_generators
from .tasks import Snapshot, Worker

Initializer = Optional[tuple[Callable[..., object], tuple[Any, ...]]]


class LoadFailedPool(LoadFailed, BrokenProcessPool):
    """A pool's initializer raised an exception, or its code did not load."""


class Deployment:
    """Is the script's code and context as they were at one moment. It is deleted when it is closed, or its script dies.

    The cluster keeps a temporary function only while some connection has a Hold request open for it.
    """

    def __init__(self, cluster: Cluster, options: Mapping[str, Any], initializer: Initializer, first: object) -> None:
        self.snapshot = Snapshot()
        #: How many of its tasks have not ended.
        self.open_tasks = 0
        #: Why it could not be deployed.
        self.failure: Optional[BaseException] = None
        self._cluster, self._settings = cluster, list(seeded_generators())
        attributes = {"initializer": initializer, "first_function": (_function_of(first),)}
        self.function = function(type("PoolWorker", (Worker,), attributes | {"__module__": "__main__"}), **options)
        self._bundle = Bundle([(self.function, None)])
        self.snapshot.note_deployed(self._bundle.names)
        self._hold: Optional[Request] = None
        self._lapsed = False

    def deploy(self) -> None:
        self.hold()
        try:
            self._cluster._deployer.deploy_pool(self.function, self._bundle, self._settings)
        except LoadFailed as error:
            self.failure = LoadFailedPool(f"the pool's workers did not start: {error}")
            self.failure.__cause__ = error.__cause__
        except BaseException:
            self.close()
            raise

    def is_outdated(self) -> bool:
        return self.snapshot.is_outdated() or bool(self._bundle.sources and self._bundle.sources.are_outdated())

    def hold(self) -> None:
        """Opens a Hold request, unless one is open."""
        if not self._hold or self._hold.response is not None:
            self._lapsed = self._lapsed or bool(self._hold)
            self._hold = Request(Body("hold", function=self.function.name), [])
            self._cluster._session.link.start(self._hold)

    def may_have_lapsed(self) -> bool:
        """Reports whether the cluster may have taken this script for dead, as it would if the script was suspended."""
        return self._lapsed or bool(self._hold and (self._hold.sends > 1 or self._hold.response is not None))

    def restore(self) -> None:
        """Deploys it again if the cluster has deleted it."""
        if self.function.name not in (each["name"] for each in self._cluster.status()["functions"]):
            self.deploy()

    def close(self) -> None:
        with contextlib.suppress(Error):  # The cluster may have gone first.
            self._cluster.delete(self.function.name)
        if self._hold:
            self._cluster._session.link.cancel(self._hold)


def _function_of(task: Any) -> object:
    """Returns the code of a task without its data. The bundle takes it, so its globals are sent only once."""
    while isinstance(task, functools.partial):
        task = task.func
    task = getattr(task, "__self__", task) if hasattr(task, "__func__") else task
    return task if hasattr(task, "__qualname__") else type(task)
