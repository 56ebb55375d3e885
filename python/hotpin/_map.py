"""The calls of one `Function.map`, which hold a bounded number of bytes however slowly their results are read."""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Optional, Sequence

from ._core import payloads, room
from ._core.request import Body, Request, Response
from ._session.session import Session

if TYPE_CHECKING:
    from ._core.payloads import Value

    #: Given a call's arguments and its deadline, returns its values and what must live as long as the call.
    Encoder = Callable[[Sequence[Any], Mapping[str, Any], Optional[float]], tuple[list[Value], object]]

_MAX_UNREAD = 128 << 20  # While the results that wait for the reader come to more bytes, no call is sent.
_MIN_ARGUMENT_LIMIT = 256 << 20


def call_fields() -> dict[str, int]:
    """Returns the fields of a hotpin.v1.Call that make it one of a new map's.

    The calls are sent before the size of any result is known. If the results prove large, the cluster
    refuses those that have not started, and the map sends them again as its reader catches up.
    """
    return {"map_id": int.from_bytes(os.urandom(8), "big"), "map_bytes": _MAX_UNREAD}


class _Arrivals:
    """Totals to which only the link's thread adds."""

    result_bytes = 0
    paused_calls = 0


class _Call(Request):
    result_size = 0
    #: If the cluster paused this call, the call to send in its place.
    successor: Optional[_Call] = None

    def __init__(self, body: Body, values: list[Value], keep_alive: object, arrivals: _Arrivals) -> None:
        super().__init__(body, values, keep_alive)
        self.argument_size, self._arrivals = payloads.size(values), arrivals

    def expect(self, size: int) -> None:
        if size != self.result_size:
            self._arrivals.result_bytes += size - self.result_size
            self.result_size = size

    def end(self, response: Response, result: list[Value]) -> None:
        self.expect(payloads.size(result))
        if "error" in response and response["error"].get("map_paused"):
            self.successor, self.intercept = _Call(self.body, self.values, self.keep_alive, self._arrivals), None
            self._arrivals.paused_calls += 1
        super().end(response, result)


class Map:
    """Belongs to the thread that reads the results."""

    def __init__(self, session: Session, body: Body, deadline: Callable[[], Optional[float]], window: int) -> None:
        """deadline returns that of a call that is made now."""
        self._link, self._start = session.link, session.backlog(str(body.fields["function"])).start
        self._body, self._deadline, self._window = body, deadline, window
        self._calls: deque[_Call] = deque()  # Those whose results have not been taken, in order.
        self._arrivals = _Arrivals()
        self._argument_bytes = self._taken_bytes = self._resumed_calls = 0

    def run(self, inputs: Iterable[Sequence[Any]], encode: Encoder, outcome: Callable[[Request], Any]) -> Iterator[Any]:
        """Yields the outcome of a call for each input."""
        calls = self._calls
        try:
            for args in inputs:
                deadline = self._deadline()
                calls.append(call := _Call(self._body, *encode(args, {}, deadline), self._arrivals))
                call.deadline = deadline
                self._argument_bytes += call.argument_size
                self._start(call)
                while calls and (calls[0].response is not None or self._is_full()):
                    yield outcome(self._take())
            while calls:
                yield outcome(self._take())
        finally:
            for call in reversed(calls):  # Cancelling an older call first would let a newer one start.
                self._link.cancel(call)

    def _is_full(self) -> bool:
        return (
            len(self._calls) >= self._window
            or self._arrivals.paused_calls > self._resumed_calls
            or self._arrivals.result_bytes - self._taken_bytes > _MAX_UNREAD
            or (self._argument_bytes > _MIN_ARGUMENT_LIMIT and self._argument_bytes > self._argument_limit)
        )

    @functools.cached_property
    def _argument_limit(self) -> int:
        """Large arguments wait in this process and not in the cluster, so their limit follows this machine."""
        free = room.measure()
        return 0 if free == room.UNLIMITED else free // 4

    def _take(self) -> _Call:
        """Waits for the oldest call to end, and removes it."""
        while True:
            if self._arrivals.paused_calls > self._resumed_calls:
                self._resume()
            (call := self._calls[0]).join()
            if not call.successor:
                break
        self._calls.popleft()
        self._argument_bytes -= call.argument_size
        self._taken_bytes += call.result_size
        return call

    def _resume(self) -> None:
        """Sends two paused calls for each result that is taken, so that the pace rises until the reader is behind."""
        is_behind = self._arrivals.result_bytes - self._taken_bytes > _MAX_UNREAD
        candidates = itertools.islice(self._calls, 1 if is_behind else None)  # The reader needs the oldest anyway.
        paused = ((index, call.successor) for index, call in enumerate(candidates) if call.successor)
        for index, successor in list(itertools.islice(paused, 2)):
            self._calls[index] = successor
            self._resumed_calls += 1
            successor.deadline = self._deadline()  # The time that a slow reader took is not the call's.
            self._start(successor)
