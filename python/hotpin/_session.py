"""What the objects of one connection share, and which connection is the current one."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import TYPE_CHECKING, Callable, Optional

from . import _values
from ._backlog import Backlog
from ._errands import Errands
from ._errors import Error, Lost, NotFound, TooLarge
from ._link import Body, Link, Request, failure
from ._timers import Timers
from ._worker import calls

if TYPE_CHECKING:
    from ._cluster import Cluster
    from ._future import Future
    from ._store import Ref
    from ._values import Value

CLOSED = failure("UNAVAILABLE", "the connection to the cluster is closed; wait for results before closing it")
_NEED_THREADS = ("link", "errands", "callbacks")


class Session:
    """A forked child inherits it without its threads, and gets a link of its own when it first needs one."""

    def __init__(self, connect: Callable[[], Link]) -> None:
        self._connect = connect
        self._inherited: list[object] = []  # A parent's sockets must be neither used nor closed.
        self._begin()
        self._open()
        _sessions.add(self)

    def _begin(self) -> None:
        self.timers = Timers()
        self.owned: weakref.WeakSet[Ref] = weakref.WeakSet()
        self.unread: weakref.WeakSet[Future[object]] = weakref.WeakSet()  # Their results are still on a node.
        self._backlogs: dict[str, Backlog] = {}
        self._opening = threading.Lock()

    def _open(self) -> None:
        link = self._connect()
        self.errands = Errands("hotpin-errands")
        self.callbacks = Errands("hotpin-callbacks")  # Apart, since a user's callback may wait for an errand.
        self.link = link

    def _after_fork(self) -> None:
        for ref in list(self.owned):  # They stay the parent's to free.
            ref._disown()
        if link := vars(self).get("link"):
            link.disown()
        self._inherited += [vars(self).pop(name, None) for name in _NEED_THREADS]
        self._begin()

    if not TYPE_CHECKING:
        def __getattr__(self, name):
            if name not in _NEED_THREADS:
                raise AttributeError(name)
            with self._opening:
                if "link" not in vars(self):
                    self._open()
            return vars(self)[name]

    def backlog(self, function: str) -> Backlog:
        return self._backlogs.get(function) or self._backlogs.setdefault(function, Backlog(self.link, self.timers))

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
        _sessions.discard(self)
        if "link" not in vars(self):  # A forked child never used it.
            return
        try:
            for future in list(self.unread) if fetch_unread else ():
                with contextlib.suppress(Lost, NotFound):  # The future says so when it is read.
                    future._values()
            for ref in list(self.owned):
                with contextlib.suppress(NotFound):
                    ref.drop()
        except Error:  # The cluster has gone, and what was not dropped expires.
            pass
        finally:
            self.link.close()
            for backlog in list(self._backlogs.values()):
                backlog.abandon(CLOSED)
            self.timers.clear()
            self.errands.finish()
            self.callbacks.finish()


#: The clusters that are open, the newest last.
open_clusters: list[Cluster] = []
_connecting = threading.Lock()
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    global _connecting
    _connecting = threading.Lock()
    for session in list(_sessions) if not in_worker() else ():  # A function's child has no way to the cluster.
        session._after_fork()


os.register_at_fork(after_in_child=_after_fork)


def in_worker() -> bool:
    return bool(calls.settings)


def make_current(cluster: Cluster) -> Cluster:
    open_clusters.append(cluster)
    return cluster


def current() -> Cluster:
    """Returns a function's own cluster; elsewhere the newest that is open, or else what `connect()` finds."""
    from ._cluster import Cluster, connect
    from ._worker.link import ExecutorLink

    with _connecting:
        if open_clusters:
            return open_clusters[-1]
        return make_current(Cluster(ExecutorLink, "of this function")) if in_worker() else connect()


current.__module__ = "hotpin"  # Stored pickles name it.
