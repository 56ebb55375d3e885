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

from .._core.request import CANCELLED, CLOSED, MAY_REPEAT, TIMED_OUT, Request, Response, failure
from .._errors import Error, Invalid, Unauthorized, Unavailable
from .address import Address
from .connection import Connection, encode_body
from .dial import dial
from .retry import Verdict, decide
from .same_host import SameHost

if TYPE_CHECKING:
    from .._core.payloads import Value

_OUTAGE_TIMEOUT = 5  # Seconds that requests wait for a scheduler once theirs has gone.
_REDIAL_INTERVAL = 50  # Milliseconds.
_LOST = {"error": {
    "code": "ERROR_CODE_UNAVAILABLE", "failover": MAY_REPEAT,
    "message": "the connection was lost before the answer came; the request may or may not have been carried out",
}}


class SocketLink:
    def __init__(self, addresses: list[Address], token: str) -> None:
        if not 0 < len(token.encode()) <= 255:
            raise Unauthorized("the token must be 1 to 255 bytes; use the one in cluster.json")
        self.max_payload, self.gives_leases = 0, False
        self._addresses, self._token = deque(addresses), token
        self._context = zmq.Context()
        self._poller = zmq.Poller()
        self._connections: list[Connection] = []  # All but the last are leaving.
        self._same_host = SameHost()
        try:
            self._dial()
        except BaseException as error:
            self._same_host.close()
            self._context.destroy(0)
            if isinstance(error, Unavailable):
                raise Unavailable(f"{error}; start the cluster with `hotpin up -d`, or check its address") from None
            raise
        self._unsent: list[Request] = []
        self._outage_began: Optional[float] = None  # It is None while some scheduler can be reached.

        # Other threads use only the fields below.
        self._commands: deque[tuple[str, Request]] = deque()
        self._wakeup_sent = False  # It is true if the thread is sure to look at the commands again.
        self._closed = False  # It is true once the thread has been told to end.
        self._ended = False  # It is true once the thread reads no more commands.
        self._wakeup_recv, self._wakeup_send = socket.socketpair()
        self._poller.register(self._wakeup_recv, zmq.POLLIN)
        if self._same_host.socket:
            self._poller.register(self._same_host.socket, zmq.POLLIN)
        self._thread = threading.Thread(target=self._run, name="hotpin-link", daemon=True)
        self._thread.start()

    def start(self, request: Request) -> None:
        try:
            encode_body(request.body)
        except (json_format.ParseError, TypeError, ValueError) as error:
            raise Invalid(f"the request cannot be sent: {error}") from None
        self._post("start", request)

    def cancel(self, request: Request) -> None:
        if request.response is None:
            request.cancelled = True
            self._post("cancel", request)

    def more(self, request: Request) -> None:
        self._post("more", request)

    def close(self) -> None:
        self._closed = True
        self._wake()
        self._thread.join()

    def detach_after_fork(self) -> None:
        self._same_host.close()
        for connection in self._connections:
            connection.detach_after_fork()

    def _post(self, kind: str, request: Request) -> None:
        """Passes a command to the link's thread. It takes no lock, since a finalizer may call it."""
        self._commands.append((kind, request))
        if self._ended:
            self._fail_commands()
        elif not self._wakeup_sent:
            self._wakeup_sent = True
            self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):  # The link has just been closed.
            self._wakeup_send.send(b"!")

    def _fail_commands(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                kind, request = self._commands.popleft()
                if kind == "start":
                    request.end(CLOSED, [])

    def _run(self) -> None:
        try:
            while not self._closed:
                self._poll_once()
        finally:
            self._ended = True
            self._fail_commands()
            for connection in self._connections:
                self._unsent += connection.open.values()
                connection.close(linger=200)
            self._fail_unsent(CLOSED)
            self._context.term()
            self._same_host.close()
            self._wakeup_recv.close()
            self._wakeup_send.close()

    def _poll_once(self) -> None:
        ready = dict(self._poller.poll(_REDIAL_INTERVAL if self._unsent else None))
        if self._wakeup_recv.fileno() in ready:
            self._wakeup_recv.recv(4096)
        if self._same_host.socket and self._same_host.socket.fileno() in ready:
            self._same_host.serve()
        for connection in self._connections.copy():
            has_ended = not ready.keys().isdisjoint(connection.monitors) and connection.disconnect_reason()
            for request, response, values in connection.receive():
                self._end_or_resend(connection, request, response, values)
            if has_ended or (connection.is_leaving and not connection.open):
                self._drop(connection)
        self._wakeup_sent = False  # This is cleared first, so that a command posted from now on wakes the thread.
        while self._commands:
            self._handle_command(*self._commands.popleft())
        if self._unsent:
            self._send_unsent()
        for connection in self._connections:
            connection.flush()

    def _handle_command(self, kind: str, request: Request) -> None:
        if kind == "start":
            self._unsent.append(request)
            return
        for connection in self._connections:  # An unsent request that is cancelled is dropped by _send_unsent.
            connection.notify(kind, request)

    def _end_or_resend(self, connection: Connection, request: Request, response: Response, values: list[Value]) -> None:
        verdict = decide(response, request.body.kind, request.sends, connection.is_leaving, request.streamed)
        if verdict is Verdict.FINAL:
            request.end(response, values)
            return
        request.sends += 1
        if verdict is Verdict.RETRY:
            request.may_have_run = response
            if request.body.kind == "call":  # The next scheduler then spends one of the call's retries.
                request.attempt = max(request.attempt, response["error"].get("attempt", 0)) + 1
        self._unsent.append(request)

    def _drop(self, connection: Connection) -> None:
        self._connections.remove(connection)
        for each in connection.sockets:
            self._poller.unregister(each)
        connection.close()
        connection.is_leaving = True
        for request in connection.open.values():
            self._end_or_resend(connection, request, _LOST, [])

    def _send_unsent(self) -> None:
        if not self._connections or self._connections[-1].is_leaving:
            self._outage_began = self._outage_began or time.monotonic()
            try:
                self._dial()
            except Error as error:
                if isinstance(error, Unauthorized):
                    self._fail_unsent(failure("UNAUTHORIZED", str(error)))
                elif time.monotonic() - self._outage_began >= _OUTAGE_TIMEOUT:
                    self._fail_unsent(failure("UNAVAILABLE", str(error)))
                else:
                    self._fail_unsent(TIMED_OUT, only=Request.is_expired)
                return
            self._outage_began = None
        unsent, self._unsent = self._unsent, []
        for request in unsent:
            if request.cancelled:
                request.end(CANCELLED, [])
            else:
                self._connections[-1].add(request)

    def _fail_unsent(self, response: Response, only: Callable[[Request], bool] = bool) -> None:
        unsent, self._unsent = self._unsent, []
        for request in unsent:
            if not only(request):
                self._unsent.append(request)
                continue
            caveat = request.may_have_run["error"]["message"] + "; " if request.may_have_run else ""
            request.end({"error": response["error"] | {"message": caveat + response["error"]["message"]}}, [])

    def _dial(self) -> None:
        connection, self.max_payload = dial(self._context, list(self._addresses), self._token, self._same_host)
        self._addresses.rotate(-self._addresses.index(connection.address) - 1)  # The next dial tries this one last.
        self.gives_leases = connection.accepts_handles
        self._connections.append(connection)
        for each in connection.sockets:
            self._poller.register(each, zmq.POLLIN)
