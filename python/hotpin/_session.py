"""What the objects of one connection share, and which connection is the current one."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import TYPE_CHECKING, Optional

from . import _values
from ._backlog import Backlog
from ._errands import Errands
from ._errors import Error, NotFound, TooLarge
from ._link import Body, Link, Request, failure
from ._worker import calls

if TYPE_CHECKING:
    from ._cluster import Cluster
    from ._future import Future
    from ._store import Ref
    from ._values import Value

CLOSED = failure("UNAVAILABLE", "the connection to the cluster is closed; wait for results before closing it")


class Session:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.errands = Errands("hotpin-errands")
        self.callbacks = Errands("hotpin-callbacks")  # Apart, since a user's callback may wait for an errand.
        self.owned: weakref.WeakSet[Ref] = weakref.WeakSet()
        self.unread: weakref.WeakSet[Future[object]] = weakref.WeakSet()  # Their results are still on a node.
        self._backlogs: dict[str, Backlog] = {}

    def backlog(self, function: str) -> Backlog:
        return self._backlogs.get(function) or self._backlogs.setdefault(function, Backlog(self.link))

    def check_size(self, what: str, values: list[Value]) -> list[Value]:
        if (size := _values.size(values)) > self.link.max_payload:
            raise TooLarge(
                f"{what} is {size:,} bytes, over the limit of {self.link.max_payload:,}; "
                "send less, or raise --max-payload"
            )
        return values

    def ask(self, body: Body, values: Optional[list[Value]] = None, missing: type[NotFound] = NotFound) -> Request:
        """Returns a request that has succeeded."""
        request = Request(body, values or [])
        self.link.start(request)
        request.wait(self.link, missing)
        return request

    def close(self, fetch_unread: bool) -> None:
        try:
            with contextlib.suppress(Error):  # What is not fetched says so when read, and what is not dropped expires.
                for future in list(self.unread) if fetch_unread else ():
                    future._values()
            with contextlib.suppress(Error):
                for ref in list(self.owned):
                    ref.drop()
        finally:
            self.link.close()
            for backlog in list(self._backlogs.values()):
                backlog.abandon(CLOSED)
            self.errands.finish()
            self.callbacks.finish()


#: The clusters that are open, the newest last.
open_clusters: list[Cluster] = []
_connecting = threading.Lock()

os.register_at_fork(after_in_child=open_clusters.clear)  # Their threads do not survive it.


def in_worker() -> bool:
    return bool(calls.settings)


def current() -> Cluster:
    """Returns a function's own cluster; elsewhere the newest that is open, or else what `connect()` finds."""
    from ._cluster import Cluster, connect
    from ._worker.link import ExecutorLink

    with _connecting:
        if open_clusters:
            return open_clusters[-1]
        return Cluster(ExecutorLink(), "of this function") if in_worker() else connect()


current.__module__ = "hotpin"  # Stored pickles name it.
