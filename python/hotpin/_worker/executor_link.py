"""A function's own requests, which its executor carries out, since a worker has no token."""

from __future__ import annotations

import itertools
import os
from typing import TYPE_CHECKING

from .._core import payloads
from .._core.callback_thread import CallbackThread
from .._core.request import Request
from .._errors import Invalid
from . import calls, wire

if TYPE_CHECKING:
    from .._core.payloads import Value


class ExecutorLink:
    gives_leases = True

    def __init__(self) -> None:
        self.max_payload: int = calls.settings["max_payload"]
        self._ids = itertools.count(1)
        self._open: dict[int, Request] = {}
        # Frames are written on another thread, since a cancel could interrupt the function's halfway through one.
        self._writer = CallbackThread("hotpin-requests")
        calls.on_answer = self._handle_answer
        if calls.one_at_a_time:
            calls.on_cancel.append(self._cancel_unwanted)
        calls.listen()

    def start(self, request: Request) -> None:
        if os.getpid() != calls.pid:
            raise Invalid(
                "a process that a function has forked cannot reach the cluster; make the request in the parent"
            )
        if request.callers is None:  # A backlog may start the request again, on another thread.
            request.callers = calls.served()
        fields = request.body.fields
        if request.attempt:
            fields = fields | {"attempt": request.attempt, "last_failure": request.last_failure}
        if (time_left := request.time_left()) is not None:
            fields = fields | {"timeout": f"{time_left:.9f}s"}
        request.id = next(self._ids)
        self._open[request.id] = request
        self._send(request.id, {request.body.kind: fields}, request.values, next((c.id for c in request.callers), 0))
        if request.cancelled:
            self.cancel(request)

    def cancel(self, request: Request) -> None:
        request.cancelled = True
        if request.id in self._open:
            self._send(0, {"cancel": {"call": request.id}}, [], 0)

    def more(self, request: Request) -> None:
        self._send(0, {"more": {"call": request.id}}, [], 0)

    def close(self) -> None:
        """Does nothing: the link lasts as long as the worker."""

    def detach_after_fork(self) -> None:
        """Does nothing: the worker keeps its sockets from its children."""

    def _cancel_unwanted(self) -> None:
        """The executor cannot do this in a run or a lease, whose calls all have one id."""
        for request in self._open.copy().values():
            if calls.are_cancelled(request.callers):
                self.cancel(request)

    def _send(self, id: int, body: object, values: list[Value], call: int) -> None:
        values = [(payloads.JSON, payloads.to_json(body)), *values]
        parts = wire.frame(wire.REQUEST, id, values, call, wire.TAKES_DESCRIPTORS)
        self._writer.add(lambda: wire.send(parts))

    def _handle_answer(self, id: int, values: list[Value]) -> None:
        if request := self._open.get(id):
            if response := payloads.decode(values[:1]).get("response"):
                self._open.pop(id).end(response, values[1:])
            elif request.on_chunk:
                request.on_chunk(values[1:])
