"""Requests, and the interface of the links that carry them: a client's socket, or a worker's executor."""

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


MAY_REPEAT = "FAILOVER_MAY_REPEAT"

SUCCESS: Response = {"success": True}
TIMED_OUT = failure("TIMED_OUT", "the call's timeout passed while it waited to be sent; give it a longer one")
CANCELLED = failure("CANCELLED", "the request was cancelled")
CLOSED = failure("UNAVAILABLE", "the connection to the cluster is closed; wait for results before closing it")


class Body:
    """The body of a hotpin.v1.Message in its JSON form, which many requests may share."""

    def __init__(self, kind: str, **fields: object) -> None:
        self.kind = kind
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.encoded: Optional[bytes] = None  # A link caches the body's protobuf encoding here.


class Request:
    """One request, which ends once. Its hooks run on a link's thread, so they must not wait."""

    id = 0  # The id of the message in which it was last sent.
    sends = 1  # How many times it has been sent, counting the present time.
    idempotency_token = 0  # It is the same each time that the request is sent. A call has none.
    attempt = 0  # For a call, how many earlier attempts may have started.
    last_failure = ""  # Why the last attempt crashed, if that was in a run or on a lease.
    may_have_run: Optional[Response] = None  # The error that said that an earlier attempt may have been carried out.
    callers: Optional[list[Any]] = None  # In a worker, the calls that the request was made for.
    streamed = False  # It is true once a chunk has been received.
    cancelled = False
    deadline: Optional[float] = None  # A time of time.monotonic.
    timeout: Optional[float] = None  # The seconds that the deadline allowed.
    has_timer = False  # It is true while a backlog has a timer set for the deadline.
    response: Optional[Response] = None  # It is None until the request ends.
    result: list[Value]
    on_chunk: Optional[Callable[[list[Value]], None]] = None
    on_end: Optional[Callable[[Request], None]] = None
    #: While a call is on a lease, this cancels it there.
    withdraw: Optional[Callable[[Request], None]] = None
    #: This hook sees each response first. If it returns True, it will send the request again, which does not end.
    intercept: Optional[Callable[[Request, Response], bool]] = None

    def __init__(self, body: Body, values: list[Value], keep_alive: object = None) -> None:
        self.body, self.values = body, values
        self.keep_alive = keep_alive  # The caller's arguments, since a Ref among them frees its value when collected.
        self._running = threading.Lock()  # It is held until the request ends. An Event would cost ten times as much.
        self._running.acquire()

    def time_left(self) -> Optional[float]:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 1e-6)

    def is_expired(self) -> bool:
        return self.deadline is not None and self.deadline <= time.monotonic()

    def expect(self, size: int) -> None:
        """Is told the size of a result that has yet to be read from the cluster."""

    def end(self, response: Response, result: list[Value]) -> None:
        if self.intercept is None or not self.intercept(self, response):
            self.values, self.keep_alive, self.result, self.response = [], None, result, response
            self._running.release()
            if on_end := self.on_end:
                self.on_end = None  # The hook usually refers to the request's owner, which makes a reference cycle.
                on_end(self)

    def continues_after(self, response: Response, result: list[Value]) -> bool:
        """Reports whether a call must be sent again, given the response of the run or the lease that it was in.

        If the call may have started, this counts the attempt. The scheduler then spends a retry, or refuses the call.
        """
        if (error := response.get("error")) is None:
            return not result
        is_crash = error["code"] == "ERROR_CODE_CRASHED"
        if not is_crash and error.get("failover") != MAY_REPEAT:
            return False
        self.attempt, self.may_have_run = self.attempt + 1, response
        self.last_failure = error["message"] if is_crash else ""
        return True

    def cancel(self, link: Link) -> None:
        """Cancels the request, whether it is on a lease or with the link."""
        if self.response is None:
            self.cancelled = True  # A call that is moving from one to the other sees this.
            if withdraw := self.withdraw:
                withdraw(self)
            link.cancel(self)

    def error(self, missing: type[NotFound] = NotFound) -> Optional[Error]:
        return from_report(self.response["error"], missing) if self.response and "error" in self.response else None

    def join(self) -> None:
        """Waits until the request has ended."""
        while self.response is None:
            self._running.acquire()

    def wait(self, link: Link, missing: type[NotFound] = NotFound) -> Response:
        """Returns the response or raises its error. If the wait is interrupted, the request is cancelled."""
        try:
            self.join()
        except BaseException:
            self.cancel(link)
            raise
        assert self.response is not None
        if "error" in self.response:
            raise from_report(self.response["error"], missing)
        return self.response


class Link(Protocol):
    """Carries requests to a cluster, from any thread. Only `close` waits. Every request that is started ends."""

    max_payload: int
    #: It is false if the scheduler is of a release that would take the request for a lease as a call.
    gives_leases: bool

    def start(self, request: Request) -> None: ...

    def cancel(self, request: Request) -> None: ...

    def more(self, request: Request) -> None:
        """Tells the cluster that the reader has taken one chunk of a stream, so that another may be sent."""

    def close(self) -> None: ...

    def detach_after_fork(self) -> None:
        """Leaves the link to the parent of this process, which has just been forked."""
