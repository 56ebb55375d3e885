"""The function that runs a pool's tasks."""

from __future__ import annotations

import contextlib
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Mapping, Optional

from .._cluster import Cluster
from .._core.payloads import LARGE
from .._core.request import Body, Request
from .._deploy.bundle import Bundle
from .._errors import Error, LoadFailed
from .._function import function
from .snapshot import Snapshot


class LoadFailedPool(LoadFailed, BrokenProcessPool):
    """A pool's initializer raised an exception, or its code did not load."""


class Deployment:
    """A function with the script's code and state as of one moment. It is deleted when closed, or if the script dies.

    The cluster keeps a temporary function only while some connection has a Hold request open for it.
    """

    def __init__(self, cluster: Cluster, options: Mapping[str, Any], snapshot: Snapshot, first_task: bytes) -> None:
        self.snapshot, self.session = snapshot, cluster._session
        self.function = function(snapshot.worker, **options)
        #: How many of its tasks have not ended.
        self.open_tasks = 0
        #: How many of the snapshot's parts some replica is known to have.
        self.parts_delivered = 0
        #: This is set if the deployment can run no task, and says why.
        self.failure: Optional[BaseException] = None
        self.is_closed = False
        self._cluster, self._settings = cluster, snapshot.settings()
        self._bundle = Bundle([(self.function, None)], snapshot.code, [*snapshot.parts, first_task])
        self._hold: Optional[Request] = None
        self._hold_was_lost = False  # It is true once a Hold request has ended and been replaced.

    def deploy(self) -> None:
        self.hold()
        try:
            self._cluster._deployer.deploy_pool(self.function, self._bundle, self._settings)
        except LoadFailed as error:
            self.fail(error)
        except BaseException:
            self.close()
            raise

    def fail(self, cause: BaseException) -> BaseException:
        self.failure = LoadFailedPool(f"the pool's workers did not start: {cause}")
        self.failure.__cause__ = cause.__cause__
        return self.failure

    def parts(self, count: int, all_of_them: bool) -> list[Optional[bytes]]:
        """Returns the parts to send with a task. A large one that was delivered before is None, to save sending it."""
        if all_of_them or self.function._options.get("max_calls"):  # Asking would use up one of a replica's calls.
            return list(self.snapshot.parts[:count])
        numbered = enumerate(self.snapshot.parts[:count])
        return [None if i < self.parts_delivered and len(part) >= LARGE else part for i, part in numbered]

    def is_outdated(self) -> bool:
        return self.snapshot.is_outdated() or bool(self._bundle.sources and self._bundle.sources.are_outdated())

    def hold(self) -> None:
        """Opens a Hold request, unless one is open."""
        if not self._hold or self._hold.response is not None:
            self._hold_was_lost = self._hold_was_lost or bool(self._hold)
            self._hold = Request(Body("hold", function=self.function.name), [])
            self.session.link.start(self._hold)

    def may_have_been_deleted(self) -> bool:
        """Reports whether the cluster may have taken this script for dead, as it would if the script was cut off."""
        return self._hold_was_lost or bool(self._hold and (self._hold.sends > 1 or self._hold.response is not None))

    def restore(self) -> None:
        """Deploys it again if the cluster has deleted it."""
        if self.function.name not in (each["name"] for each in self._cluster.status()["functions"]):
            self.deploy()

    def close(self, wait: bool = False) -> None:
        """Deletes the function. With wait, it returns once the replicas on this machine have exited."""
        self.is_closed = True
        with contextlib.suppress(Error):  # The cluster may have gone first.
            self._cluster.delete(self.function.name)
            if wait:
                self._cluster._deployer.await_exit(self.function.name)
        if self._hold:
            self.session.link.cancel(self._hold)
