"""Sends the calls of one map, singly or in runs, and sends again those that a run did not get to."""

from __future__ import annotations

import heapq
import math
import os
import queue
import threading
from typing import TYPE_CHECKING, Any, Callable, Optional, Union

from ._core import payloads, runs
from ._core.request import CLOSED, SUCCESS, Body, Request, Response, failure
from ._errors import Invalid
from ._session.session import Session
from ._worker import calls

if TYPE_CHECKING:
    from ._core.payloads import Value

_MAX_UNREAD = 128 << 20  # While the results that wait for the reader come to more bytes, no call is sent.
MAX_REQUESTS = 512  # It is under a function's usual max_queue, so a map leaves room for other callers.
_FEW_CALLS, _PIECES = 8, 4  # They decide how the rest of a run that was cut short is split.


def call_fields() -> dict[str, int]:
    """Returns the fields of a hotpin.v1.Call that make it one of a new map's.

    The calls are sent before the size of any result is known. If the results prove large, the cluster
    refuses those that have not started, and the map sends them again as its reader catches up.
    """
    return {"map_id": int.from_bytes(os.urandom(8), "big"), "map_bytes": _MAX_UNREAD}


class Sender:
    """Any thread may send. Whatever ends is put in `events`, with the index of its first input."""

    def __init__(self, session: Session, body: Body, deadline: Callable[[], Optional[float]]) -> None:
        """deadline returns that of a call that is made now."""
        self.session, self.body, self.deadline = session, body, deadline
        self.function = str(body.fields["function"])
        #: It has a call that has ended, a part that the cluster has paused, or the encoded results of a run.
        #: None says that calls have been returned.
        self.events: queue.SimpleQueue[tuple[int, Union[Part, bytes, None]]] = queue.SimpleQueue()
        self.result_bytes = 0  # The total of the results that have come. Only the link's thread adds to it.
        self.taken_bytes = 0  # The total of those that have been read. Only the reader adds to it.
        self._backlog = session.backlog(self.function)
        self._callers = calls.served()
        self._open: set[Part] = set()
        self._is_cancelled = False
        self._lock = threading.Lock()  # It guards returned.
        #: A heap of the calls that runs did not get to: the first's index, their items, the runs' length, their origin.
        self.returned: list[tuple[int, list[Any], int, Origin]] = []

    @property
    def run_length(self) -> int:
        return self.session.run_lengths.get(self.function, 0)

    def is_reader_behind(self) -> bool:
        return self.result_bytes - self.taken_bytes > _MAX_UNREAD

    def start(self, part: Part) -> None:
        self._open.add(part)
        part.cancelled, part.callers = self._is_cancelled, self._callers
        try:
            self._backlog.start(part)
        except Invalid as error:  # This may not be the reader's thread.
            part.end(failure("INVALID", str(error)), [])

    def send_items(self, index: int, items: list[Any], length: int, origin: Origin) -> None:
        """Sends consecutive calls, in runs of at most some length."""
        for start in range(0, len(items), length):
            if len(some := items[start:start + length]) == 1:
                self.start(Call(self, index + start, runs.values_of(some[0]), origin))
            elif len(data := runs.encode(some)) <= runs.MAX_ARGUMENT_BYTES:
                self.start(_Run(self, index + start, some, data, origin))
            else:
                pieces = len(data) // runs.MAX_ARGUMENT_BYTES + 1
                self.send_items(index + start, some, math.ceil(len(some) / pieces), origin)

    def take_back(self, index: int, items: list[Any], length: int, origin: Origin) -> None:
        """Keeps consecutive calls that did not start, to be sent again in runs of some length."""
        if items:
            with self._lock:
                heapq.heappush(self.returned, (index, items, length, origin))

    def send_returned(self, awaited: int = -1) -> None:
        """Sends such calls again, the oldest first, while there is room. The one that the reader awaits always goes."""
        while self.returned and not self._is_cancelled:
            with self._lock:
                has_room = len(self._open) < MAX_REQUESTS and not self.is_reader_behind()
                if not self.returned or not (has_room or self.returned[0][0] == awaited):
                    return
                index, items, length, origin = heapq.heappop(self.returned)
                if len(items) > length:
                    heapq.heappush(self.returned, (index + length, items[length:], length, origin))
            self.send_items(index, items[:length], length, origin)

    def note_end(self, part: Part, response: Response) -> None:
        self._open.discard(part)
        if "error" not in response or "run_length" in response:
            self.session.run_lengths[self.function] = response.get("run_length", 0)
        if response is not CLOSED:  # A closed link would end each call at once, and so on.
            self.send_returned()

    def cancel(self) -> None:
        self._is_cancelled = True
        # Cancelling an older call first would let a newer one start.
        for part in sorted(self._open.copy(), key=lambda part: -part.index):
            self.session.link.cancel(part)
        self._open.clear()


class Origin:
    """What a call keeps when it is sent again, in another run or by itself. A request has the same attributes."""

    def __init__(self, deadline: Optional[float], keep_alive: object, attempt: int = 0) -> None:
        self.deadline, self.keep_alive, self.attempt = deadline, keep_alive, attempt


class Part(Request):
    """A request of a map. If the cluster pauses it, it goes to the reader without ending, to be started again."""

    def __init__(self, sender: Sender, index: int, body: Body, values: list[Value], origin: Origin) -> None:
        super().__init__(body, values, origin.keep_alive)
        self.index, self.deadline, self.attempt, self._sender = index, origin.deadline, origin.attempt, sender

    def end(self, response: Response, result: list[Value]) -> None:
        if "error" in response and response["error"].get("map_paused"):
            self._sender.events.put((self.index, self))
        else:
            super().end(response, result)


class Call(Part):
    argument_size = result_size = 0

    def __init__(self, sender: Sender, index: int, values: list[Value], origin: Origin) -> None:
        super().__init__(sender, index, sender.body, values, origin)
        self.on_end = Call._on_end  # type: ignore[assignment]

    def expect(self, size: int) -> None:
        self._sender.result_bytes += size - self.result_size
        self.result_size = size

    def _on_end(self) -> None:
        self.expect(payloads.size(self.result))
        self._sender.note_end(self, self.response or {})
        self._sender.events.put((self.index, self))


class _Run(Part):
    """Its first chunk has the results of its first calls. The calls after the next one did not start, and never will.

    That next call is settled by a second chunk or else by the response. With no chunk, the response is about all.
    """

    def __init__(self, sender: Sender, index: int, items: list[Any], data: bytes, origin: Origin) -> None:
        body = Body("call", **sender.body.fields, run=len(items))
        super().__init__(sender, index, body, [(payloads.BYTES, data)], origin)
        self._unsettled, self._kept_alive = items, origin.keep_alive
        self.on_chunk, self.on_end = self._on_chunk, _Run._on_end  # type: ignore[assignment]

    def _origin(self) -> Origin:
        return Origin(self.deadline, self._kept_alive, self.attempt)

    def _on_chunk(self, values: list[Value]) -> None:
        sender, results = self._sender, bytes(values[0][1])
        if count := runs.count(results):
            sender.result_bytes += len(results)
            sender.events.put((self.index, results))
        self.index += count
        self._unsettled, not_started = self._unsettled[count:count + 1], self._unsettled[count + 1:]
        # If few calls finished, all may be slow and need a replica each. Otherwise one was, or the worker was held up.
        length = max(count, 1) if count < _FEW_CALLS else max(count, math.ceil(len(not_started) / _PIECES))
        sender.take_back(self.index + 1, not_started, length, self._origin())
        sender.send_returned()
        if sender.returned:
            sender.events.put((self.index, None))

    def _on_end(self) -> None:
        sender, response, self.on_chunk = self._sender, self.response or SUCCESS, None
        if "error" not in response and not self.result:
            sender.take_back(self.index, self._unsettled, 1, self._origin())
            sender.events.put((self.index, None))
            self._unsettled = []
        sender.note_end(self, response)
        for index, item in enumerate(self._unsettled, self.index):
            call = Call(sender, index, runs.values_of(item), self._origin())
            if call.continues_after(response, self.result):
                sender.start(call)
            else:
                call.end(response, self.result)
