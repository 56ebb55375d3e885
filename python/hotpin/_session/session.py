"""One connection to a cluster, with the threads and the backlogs that its users share."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import weakref
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Callable, Iterator, Optional, Protocol

from .._core import payloads, room
from .._core.callback_thread import CallbackThread
from .._core.request import CLOSED, Body, Link, Request
from .._errors import Error, Invalid, NotFound
from .._worker import calls
from .backlog import Backlog
from .leases import Leases
from .timers import Timers

if TYPE_CHECKING:
    from .._core.payloads import Value

_THREADED_FIELDS = ("link", "background", "callbacks")


class Dependent(Protocol):
    """An object that may need to make a last request before its session closes."""

    def _on_session_close(self, results_wanted: bool) -> None: ...


class Session:
    """A connection that any thread may use.

    A forked child inherits a session without its threads, and opens a link of its own when it first needs one.
    """

    def __init__(self, connect: Callable[[], Link], description: str, default_python: Optional[str] = None) -> None:
        self.description = description
        #: The interpreter of the functions that are deployed through this session and name none.
        self.default_python = default_python
        #: These run first when the session closes, while it can still make requests.
        self.before_close: set[Callable[[], None]] = set()
        #: This unwinds last when the session closes.
        self.after_close = contextlib.ExitStack()
        self._connect = connect
        self._closing = threading.Lock()  # The first thread to take it closes the session. It is never released.
        self._inherited: list[object] = []  # A parent process's sockets, which must be neither used nor closed.
        self._reset()
        self._open()
        _all_sessions.add(self)
        if not in_worker():
            atexit.register(self.close, results_wanted=False)
            self.after_close.callback(atexit.unregister, self.close)

    def _reset(self) -> None:
        """Sets the fields that a forked child must not share with its parent."""
        self.timers = Timers()
        self.dependents: weakref.WeakSet[Dependent] = weakref.WeakSet()
        self._backlogs: dict[str, Backlog] = {}
        self._leases: dict[str, Leases] = {}
        #: How many calls a run of each function should have, as its replicas last said.
        self.run_lengths: dict[str, int] = {}
        self._opening = threading.Lock()  # It keeps two threads of a forked child from each opening a link.

    def _open(self) -> None:
        link = self._connect()
        self.background = CallbackThread("hotpin-background")
        # Users' callbacks have a thread of their own, because one of them may wait for our background work.
        self.callbacks = CallbackThread("hotpin-callbacks")
        self.link = link

    def _after_fork(self) -> None:
        if link := vars(self).get("link"):
            link.detach_after_fork()
        self._inherited += [vars(self).pop(name, None) for name in _THREADED_FIELDS]
        self._reset()

    if not TYPE_CHECKING:
        def __getattr__(self, name):
            """Opens the link of a forked child."""
            if name not in _THREADED_FIELDS:
                raise AttributeError(name)
            with self._opening:
                if "link" not in vars(self):
                    self._open()
            return vars(self)[name]

    def backlog(self, target: str) -> Backlog:
        function = target.partition("/")[0]  # Its methods share its queue.
        return self._backlogs.get(function) or self._backlogs.setdefault(function, Backlog(self.link, self.timers))

    def leases(self, target: str) -> Leases:
        function = target.partition("/")[0]  # Its methods share its leases.
        return self._leases.get(function) or self._leases.setdefault(
            function, Leases(self.link, self.backlog(function), function)
        )

    def check_size(self, what: str, values: list[Value]) -> list[Value]:
        room.require_within(self.link.max_payload, what, payloads.size(values))
        return values

    def ask(self, body: Body, values: Optional[list[Value]] = None, missing: type[NotFound] = NotFound) -> Request:
        """Makes a request and returns it once it has succeeded. If nothing is found, it raises the class missing."""
        request = Request(body, values or [])
        self.link.start(request)
        request.wait(self.link, missing)
        return request

    def ask_for(
        self, field: str, body: Body, values: Optional[list[Value]] = None, missing: type[NotFound] = NotFound
    ) -> dict[str, Any]:
        """Makes a request as `ask` does, and returns one field of the response."""
        return dict((self.ask(body, values, missing).response or {}).get(field, ()))

    def pages(
        self, field: str, kind: str, query: dict[str, Any], missing: type[NotFound] = NotFound
    ) -> Iterator[dict[str, Any]]:
        """Yields what `ask_for` returns, and asks again for as long as the answer has a cursor."""
        cursor: Optional[str] = ""
        while cursor is not None:
            yield (page := self.ask_for(field, Body(kind, cursor=cursor, **query), missing=missing))
            cursor = page.get("cursor")

    def delete_when_collected(self, owner: object, key: str) -> weakref.finalize:
        """Arranges to tell the scheduler, once owner is garbage collected, that this process has dropped a value.

        A forked child lacks the thread that would send the request, so the value stays its parent's.
        """
        request = Request(Body("delete", key=key), [])
        return weakref.finalize(owner, self.background.add, lambda: self.link.start(request))

    def close(self, results_wanted: bool) -> None:
        """Ends every request. results_wanted is false if the program is exiting, and will read no more results."""
        if in_worker() or not self._closing.acquire(blocking=False):  # A worker's session lasts until it exits.
            return
        if self in open_sessions:
            open_sessions.remove(self)
        with self.after_close:
            for action in list(self.before_close):
                action()
            _all_sessions.discard(self)
            if "link" in vars(self):  # A forked child may never have opened one.
                self._close_link(results_wanted)

    def _close_link(self, results_wanted: bool) -> None:
        try:
            with contextlib.suppress(Error):  # The cluster has gone, and what it stored for us will expire.
                # Results are fetched first, so that a failure to free a stored value cannot lose one.
                for dependent in sorted(self.dependents, key=lambda each: not isinstance(each, Future)):
                    dependent._on_session_close(results_wanted)
        finally:
            self.link.close()
            for backlog in list(self._backlogs.values()):
                backlog.fail_all(CLOSED)
            self.timers.clear()
            self.background.finish()
            self.callbacks.finish()


#: The sessions that may be the current one, the newest last. The private cluster of a pool is not among them.
open_sessions: list[Session] = []
_all_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in list(_all_sessions) if not in_worker() else ():  # A worker's child cannot reach the cluster.
        session._after_fork()


os.register_at_fork(after_in_child=_after_fork)


def in_worker() -> bool:
    return bool(calls.settings)


def require_client(action: str) -> None:
    """Raises an error if this process is a worker, which cannot do the action."""
    if in_worker():
        raise Invalid(
            f"a function cannot {action}; use hotpin.current() inside it, and keep a script's own steps under "
            "`if __name__ == '__main__':`"
        )
