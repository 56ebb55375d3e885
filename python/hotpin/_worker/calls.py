"""The calls that are under way, and the thread that hears the executor speak of them."""

from __future__ import annotations

import io
import os
import struct
import threading
from contextvars import ContextVar
from time import perf_counter_ns

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .._values import Value

#: The header of a call, with its extra in two halves, and that of its first value.
CALL_HEADER = struct.Struct("<BBHIQIIBI")


class Interrupted(BaseException):
    """Ends a call that was cancelled. Like KeyboardInterrupt, it passes through `except Exception`."""


class Call:
    cancelled = False
    #: Is given the call's arguments once fetched, no values for room in its stream, and None at a cancel.
    deliver: Callable[[list[Value] | None], object] | None = None
    #: Stops the function, on the control thread.
    interrupt: Callable[[], object] | None = None

    def __init__(self, packet: bytes) -> None:
        """Must be called for each packet in the order that they came."""
        self.packet, self.began = packet, perf_counter_ns()
        _, self.flags, self.attempt, self.count, id, self.slot, self.milliseconds, self.codec, self.size = (
            CALL_HEADER.unpack_from(packet.ljust(CALL_HEADER.size))
        )
        self.id: int = id
        running[id] = self
        if _early_cancels:
            self.cancelled = id in _early_cancels
            _early_cancels.difference_update([earlier for earlier in _early_cancels.copy() if earlier <= id])

    def values(self) -> list[Value]:
        return wire.read_values(io.BytesIO(self.packet[wire.HEADER.size:]), self.count)

    def cancel(self) -> None:
        self.cancelled = True
        if deliver := self.deliver:
            deliver(None)
        if interrupt := self.interrupt:
            interrupt()


running: dict[int, Call] = {}
#: The calls that this thread or task is serving.
serving: ContextVar[list[Call]] = ContextVar("serving")
#: All running calls are served together, so any thread that the function starts is serving them too.
one_at_a_time = False
#: Takes the answers to the worker's own requests.
on_answer: Callable[[int, list[Value]], None] | None = None

_early_cancels: set[int] = set()  # They travel apart from their calls, and may come first.
_listening = threading.Lock()
control: io.BufferedReader
pid = os.getpid()  # Not that of a child which the function forks.
#: What the executor sent first. It is empty in a process that is no worker.
settings: dict[str, Any] = {}


def served() -> list[Call]:
    return list(running.copy().values()) if one_at_a_time else serving.get([])


def listen() -> None:
    """Starts the control thread, unless it has been."""
    if _listening.acquire(blocking=False):
        threading.Thread(target=_listen, name="hotpin-control", daemon=True).start()


def _listen() -> None:
    while frame := wire.read_frame(control):
        _handle(*frame)
        del frame  # An idle replica should not hold its last payloads.


def _handle(kind: int, id: int, values: list[Value]) -> None:
    if kind == wire.ANSWER and on_answer:
        on_answer(id, values)
    elif kind == wire.CANCEL:
        _early_cancels.add(id)  # Before looking, so that a call which begins meanwhile sees one or the other.
        if call := running.get(id):
            call.cancel()
    elif kind in (wire.ARGUMENTS, wire.MORE) and (call := running.get(id)) and call.deliver:
        call.deliver(values)
