"""Requests, and the two ways by which they reach a cluster: a client's socket, or a worker's executor."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Optional, Protocol

from .._errors import Error, NotFound, from_report

if TYPE_CHECKING:
    from .payloads import Value

#: A hotpin.v1.GenericResponse in its JSON form.
Response = dict[str, Any]


def failure(code: str, message: str) -> Response:
    return {"error": {"code": "ERROR_CODE_" + code, "message": message}}


TIMED_OUT = failure("TIMED_OUT", "the call's timeout passed while it waited to be sent; give it a longer one")
CLOSED = failure("UNAVAILABLE", "the connection to the cluster is closed; wait for results before closing it")


class Body:
    """The body of a hotpin.v1.Message in its JSON form, which many requests may share."""

    def __init__(self, kind: str, **fields: object) -> None:
        self.kind = kind
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.encoded: Optional[bytes] = None  # For a link to fill.


class Request:
    """One request, which ends once. Its hooks run on a link's thread, so they must not wait."""

    id = 0  # Of its latest sending.
    sends = 1
    identity = 0  # Is the same in each sending, of a request that is not a call.
    attempt = 0  # How many earlier sendings of a call may have started.
    doubt: Optional[Response] = None  # Says that one of them may have been carried out.
    origin: Optional[int] = None  # In a worker, the call that it is made for.
    streamed = False
    cancelled = False
    deadline: Optional[float] = None  # By time.monotonic.
    has_timer = False  # A backlog will look at it when its deadline comes.
    response: Optional[Response] = None
    result: list[Value]
    on_chunk: Optional[Callable[[list[Value]], None]] = None
    on_end: Optional[Callable[[Request], None]] = None
    #: Sees a response first, and returns whether it will send the request again.
    intercept: Optional[Callable[[Request, Response], bool]] = None

    def __init__(self, body: Body, values: list[Value], holding: object = None) -> None:
        self.body, self.values = body, values
        self.holding = holding  # Arguments whose stored values must outlive the call.
        self._running = threading.Lock()  # A tenth of the cost of an Event.
        self._running.acquire()

    def time_left(self) -> Optional[float]:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 1e-6)

    def is_late(self) -> bool:
        return self.deadline is not None and self.deadline <= time.monotonic()

    def end(self, response: Response, result: list[Value]) -> None:
        if self.intercept is None or not self.intercept(self, response):
            self.values, self.holding, self.result, self.response = [], None, result, response
            self._running.release()
            if on_end := self.on_end:
                self.on_end = None  # It usually refers to the request's owner, which would then wait for the collector.
                on_end(self)

    def error(self, missing: type[NotFound] = NotFound) -> Optional[Error]:
        return from_report(self.response["error"], missing) if self.response and "error" in self.response else None

    def wait(self, link: Link, missing: type[NotFound] = NotFound) -> Response:
        """Returns the response or raises its error. If the wait is interrupted, the request is cancelled."""
        try:
            while self.response is None:
                self._running.acquire()
        except BaseException:
            link.cancel(self)
            raise
        if "error" in self.response:
            raise from_report(self.response["error"], missing)
        return self.response


class Link(Protocol):
    """Is safe from any thread. Only close waits, and every request that is started ends."""

    max_payload: int

    def start(self, request: Request) -> None: ...

    def cancel(self, request: Request) -> None: ...

    def more(self, request: Request) -> None:
        """Says that one chunk of a stream has been taken."""

    def close(self) -> None: ...

    def detach_after_fork(self) -> None:
        """Leaves the link to the parent of this process, which has just been forked."""
