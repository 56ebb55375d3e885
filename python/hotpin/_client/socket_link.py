"""A client's link: one thread that owns the sockets, and turns to another scheduler when one goes."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Callable, Optional

import zmq
from google.protobuf import json_format

from .._core.request import CLOSED, TIMED_OUT, Request, Response, failure
from .._errors import Error, Invalid, Unauthorized, Unavailable
from .address import Address
from .connection import Connection, encode_body
from .dial import dial
from .retry import MAY_REPEAT, Verdict, decide

if TYPE_CHECKING:
    from .._core.payloads import Value

_OUTAGE_TIMEOUT = 5  # Seconds that requests wait for a scheduler once theirs has gone.
_REDIAL = 50  # Milliseconds.
_LOST = {"error": {
    "code": "ERROR_CODE_UNAVAILABLE", "failover": MAY_REPEAT,
    "message": "the connection was lost before the answer came; the request may or may not have been carried out",
}}
_CANCELLED = failure("CANCELLED", "the request was cancelled")


class SocketLink:
    def __init__(self, addresses: list[Address], token: str) -> None:
        if not 0 < len(token.encode()) <= 255:
            raise Unauthorized("the token must be 1 to 255 bytes; use the one in cluster.json")
        self.max_payload = 0
        self._addresses, self._token = deque(addresses), token
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._connections: list[Connection] = []  # All but the last are leaving.
        try:
            self._dial()
        except BaseException as error:
            self._context.destroy(0)
            if isinstance(error, Unavailable):
                raise Unavailable(f"{error}; start the cluster with `hotpin up -d`, or check its address") from None
            raise
        self._unsent: list[Request] = []
        self._outage: Optional[float] = None  # When it began.

        # Other threads touch only these.
        self._orders: deque[tuple[str, Request]] = deque()
        self._awake = self._closed = self._ended = False
        self._bell, self._ringer = socket.socketpair()
        self._poller.register(self._bell, zmq.POLLIN)
        self._thread = threading.Thread(target=self._run, name="hotpin-link", daemon=True)
        self._thread.start()

    def start(self, request: Request) -> None:
        try:
            encode_body(request.body)
        except (json_format.ParseError, TypeError, ValueError) as error:
            raise Invalid(f"the request cannot be sent: {error}") from None
        self._order("start", request)

    def cancel(self, request: Request) -> None:
        if request.response is None:
            request.cancelled = True
            self._order("cancel", request)

    def more(self, request: Request) -> None:
        self._order("more", request)

    def close(self) -> None:
        self._closed = True
        self._ring()
        self._thread.join()

    def detach_after_fork(self) -> None:
        for connection in self._connections:
            connection.detach_after_fork()

    def _order(self, kind: str, request: Request) -> None:
        """Takes no lock, since a finalizer may call it."""
        self._orders.append((kind, request))
        if self._ended:
            self._refuse_orders()
        elif not self._awake:
            self._awake = True
            self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):  # It has just been closed.
            self._ringer.send(b"!")

    def _refuse_orders(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                kind, request = self._orders.popleft()
                if kind == "start":
                    request.end(CLOSED, [])

    def _run(self) -> None:
        try:
            while not self._closed:
                self._turn()
        finally:
            self._ended = True
            self._refuse_orders()
            for connection in self._connections:
                self._unsent += connection.open.values()
                connection.close(linger=200)
            self._fail_unsent(CLOSED)
            self._context.term()
            self._bell.close()
            self._ringer.close()

    def _turn(self) -> None:
        ready = dict(self._poller.poll(_REDIAL if self._unsent else None))
        if self._bell.fileno() in ready:
            self._bell.recv(4096)
        for connection in self._connections.copy():
            ending = not ready.keys().isdisjoint(connection.monitors) and connection.ending()
            for request, response, values in connection.receive():
                self._take(connection, request, response, values)
            if ending or (connection.leaving and not connection.open):
                self._drop(connection)
        self._awake = False  # Before the orders are read, so that none is left without a ring.
        while self._orders:
            self._obey(*self._orders.popleft())
        if self._unsent:
            self._send_unsent()
        for connection in self._connections:
            connection.flush()

    def _obey(self, kind: str, request: Request) -> None:
        if kind == "start":
            self._unsent.append(request)
            return
        for connection in self._connections:  # One that is cancelled and yet to be sent never will be.
            connection.notify(kind, request)

    def _take(self, connection: Connection, request: Request, response: Response, values: list[Value]) -> None:
        verdict = decide(response, request.body.kind, request.sends, connection.leaving, request.streamed)
        if verdict is Verdict.FINAL:
            request.end(response, values)
            return
        request.sends += 1
        if verdict is Verdict.RETRY:
            request.doubt = response
            request.attempt += request.body.kind == "call"  # So that the next scheduler spends one of its retries.
        self._unsent.append(request)

    def _drop(self, connection: Connection) -> None:
        self._connections.remove(connection)
        for each in connection.sockets:
            self._poller.unregister(each)
        connection.close()
        connection.leaving = True
        for request in connection.open.values():
            self._take(connection, request, _LOST, [])

    def _send_unsent(self) -> None:
        if not self._connections or self._connections[-1].leaving:
            self._outage = self._outage or time.monotonic()
            try:
                self._dial()
            except Error as error:
                if isinstance(error, Unauthorized):
                    self._fail_unsent(failure("UNAUTHORIZED", str(error)))
                elif time.monotonic() - self._outage >= _OUTAGE_TIMEOUT:
                    self._fail_unsent(failure("UNAVAILABLE", str(error)))
                else:
                    self._fail_unsent(TIMED_OUT, only=Request.is_late)
                return
            self._outage = None
        unsent, self._unsent = self._unsent, []
        for request in unsent:
            if request.cancelled:
                request.end(_CANCELLED, [])
            else:
                self._connections[-1].add(request)

    def _fail_unsent(self, response: Response, only: Callable[[Request], bool] = bool) -> None:
        unsent, self._unsent = self._unsent, []
        for request in unsent:
            if not only(request):
                self._unsent.append(request)
                continue
            doubt = request.doubt["error"]["message"] + "; " if request.doubt else ""
            request.end({"error": response["error"] | {"message": doubt + response["error"]["message"]}}, [])

    def _dial(self) -> None:
        connection, self.max_payload = dial(self._context, list(self._addresses), self._token)
        self._addresses.rotate(-self._addresses.index(connection.address) - 1)  # If it goes, its turn comes last.
        self._connections.append(connection)
        for each in connection.sockets:
            self._poller.register(each, zmq.POLLIN)
