"""Runs a connection's transfers with data ports, each on a thread of its own, so that none holds up the link."""

from __future__ import annotations

import contextlib
import socket
import threading
from typing import Any, Callable

from . import data_port, gcm
from .data_port import DataConnection

_MAX_COUNT = 64  # Each has a thread and a buffer.


class Transfers:
    """Belongs to the thread of one link, but any thread may call `post`."""

    def __init__(self) -> None:
        #: This socket is readable while any callbacks have been posted.
        self.socket, self._wakeup = socket.socketpair()
        self.posted: list[Callable[[], object]] = []
        self._lock = threading.Lock()  # It is held to change `posted` and to use the sockets.
        self._running: dict[DataConnection, object] = {}  # The owner of each.

    def start(
        self, owner: object, ticket: Any, work: Callable[[DataConnection], object], done: Callable[[bool], object]
    ) -> None:
        """Connects with a hotpin.v1.Ticket on a new thread, and runs work there.

        Done is called later on the link's thread, and is told whether the connection was made.
        """
        connection = DataConnection(ticket)

        def run() -> None:
            connected = False
            try:
                if connected := connection.open():
                    work(connection)
            finally:
                connection.close()
                self.post(lambda: self._running.pop(connection))
                self.post(lambda: done(connected))

        if len(self._running) < _MAX_COUNT and gcm.is_available() and data_port.is_worth_trying(ticket):
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting, or may have no more threads.
                threading.Thread(target=run, name="hotpin-transfer", daemon=True).start()
                self._running[connection] = owner
                return
        self.post(lambda: done(False))

    def abort(self, owner: object) -> None:
        for connection, its_owner in self._running.items():
            if its_owner == owner:
                connection.abort()

    def post(self, callback: Callable[[], object]) -> None:
        """Has the link's thread call a function, unless the connection is closed first."""
        with self._lock:
            if self.socket.fileno() >= 0:
                self.posted.append(callback)
                if len(self.posted) == 1:
                    self._wakeup.send(b"!")

    def run_posted(self) -> None:
        with self._lock:
            self.socket.recv(1)
            callbacks, self.posted = self.posted, []
        for callback in callbacks:
            callback()

    def close(self) -> None:
        with self._lock:
            self.socket.close()
            self._wakeup.close()
            self.posted = []
        for connection in self._running:
            connection.abort()
