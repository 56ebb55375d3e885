"""The calls that are under way, and the thread that hears the executor speak of them."""

from __future__ import annotations

import io
import os
import threading
from contextvars import ContextVar
from time import perf_counter_ns

from . import wire
from .child_processes import Program, end_programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection

    from .._core.payloads import Value


class Interrupted(BaseException):
    """Ends a call that was cancelled. Like KeyboardInterrupt, it passes through `except Exception`."""


class Call:
    """Reads its header only when asked, since the usual call is served without doing so."""

    packet: bytes
    began: int  # By perf_counter_ns.
    cancelled = False
    #: Is given the call's arguments once fetched, no values for room in its stream, and None at a cancel.
    deliver: Callable[[list[Value] | None], object] | None = None
    #: Stops the function, on the control thread.
    interrupt: Callable[[], object] | None = None
    #: The programs that it has started, by pid.
    programs: dict[int, Program] | None = None

    @property
    def flags(self) -> int:
        return self.packet[1]

    @property
    def attempt(self) -> int:
        return int(wire.HEADER.unpack_from(self.packet)[2])

    @property
    def id(self) -> int:
        return int(wire.HEADER.unpack_from(self.packet)[4])

    @property
    def deadline(self) -> int | None:
        milliseconds: int = wire.HEADER.unpack_from(self.packet)[5] >> 32
        return self.began + milliseconds * 1_000_000 if milliseconds else None

    def values(self) -> list[Value]:
        return wire.read_values(io.BytesIO(self.packet[wire.HEADER.size:]), wire.HEADER.unpack_from(self.packet)[3])

    def cancel(self) -> None:
        with spawning:
            self.cancelled = True
            started = (self.programs or {}).values()
            if unwanted := [program for program in started if program.is_cancelled()]:
                end_programs(unwanted, self._interrupt)
            else:
                self._interrupt()

    def _interrupt(self) -> None:
        if deliver := self.deliver:
            deliver(None)
        if interrupt := self.interrupt:
            interrupt()


running: dict[int, Call] = {}
#: The calls that this thread or task is serving.
serving: ContextVar[Collection[Call]] = ContextVar("serving")
#: All running calls are served together, so any thread that the function starts is serving them too.
one_at_a_time = False
#: Takes the answers to the worker's own requests.
on_answer: Callable[[int, list[Value]], None] | None = None
#: Guards the programs of every call, and keeps a cancel from coming between the start of one and its noting.
spawning = threading.RLock()

early_cancels: set[int] = set()  # They travel apart from their calls, and may come first.
_listening = threading.Lock()
control: io.BufferedReader
pid = os.getpid()  # Not that of a child which the function forks.
#: What the executor sent first. It is empty in a process that is no worker.
settings: dict[str, Any] = {}


def begin(packet: bytes) -> Call:
    """Must be called for each packet in the order that they came."""
    call = Call()
    call.packet, call.began = packet, perf_counter_ns()
    running[call.id] = call
    if early_cancels:
        notice_cancel(call)
    return call


def notice_cancel(call: Call) -> bool:
    """Returns whether a call that has just begun is cancelled, and forgets the cancels of earlier ones."""
    if call.id in early_cancels:
        call.cancelled = True
    early_cancels.difference_update([id for id in early_cancels.copy() if id <= call.id])
    return call.cancelled


def served() -> list[Call]:
    return list(running.copy().values()) if one_at_a_time else list(serving.get(()))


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
        early_cancels.add(id)  # Before looking, so that a call which begins meanwhile sees one or the other.
        if call := running.get(id):
            call.cancel()
    elif kind in (wire.ARGUMENTS, wire.MORE) and (call := running.get(id)) and call.deliver:
        call.deliver(values)
