"""The calls that are under way, and the control thread, which reads the executor's cancels and answers."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from contextvars import ContextVar
from time import perf_counter_ns

from . import wire
from .child_processes import Program, end_programs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Iterable

    from .._core.payloads import Value


class Interrupted(BaseException):
    """Ends a call that was cancelled. Like KeyboardInterrupt, it passes through `except Exception`."""


class Call:
    """A call that has begun. Most of its header is parsed only on demand, since the usual call does not need it."""

    id: int
    packet: bytes
    began: int  # A time of perf_counter_ns.
    cancelled = False
    #: It is true once anything may refer to the call, such as a request or a thread that it has started.
    is_noticed = False
    #: This receives the fetched arguments, an empty list for each credit of a stream, and None at a cancel.
    deliver: Callable[[list[Value] | None], object] | None = None
    #: The control thread calls this to stop the function.
    interrupt: Callable[[], object] | None = None
    #: The programs that it has started, by pid.
    programs: dict[int, Program] | None = None

    @property
    def flags(self) -> int:
        return self.packet[1]

    @property
    def method(self) -> int:
        return self.packet[wire.METHOD_BYTE]

    @property
    def attempt(self) -> int:
        return int(wire.HEADER.unpack_from(self.packet)[2])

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
#: It is true if concurrency is 1. Any thread that the function starts is then serving the running calls too.
one_at_a_time = False
#: This receives the answers to the worker's own requests.
on_answer: Callable[[int, list[Value]], None] | None = None
#: These are called after a running call has been cancelled.
on_cancel: list[Callable[[], None]] = []
#: It guards the programs of every call, so that no cancel comes between starting a program and recording it.
spawning = threading.RLock()

early_cancels: set[int] = set()  # Cancels use another socket than calls, and so may arrive first.
_listening = threading.Lock()  # The first thread to take it starts the control thread.
control: io.BufferedReader
pid = os.getpid()  # In a child that the function forks, this is still the worker's.
#: What the executor sent first. It is empty in a process that is no worker.
settings: dict[str, Any] = {}


def begin(packet: bytes) -> Call:
    """Registers a packet's call as running. Packets must be passed in the order that they came."""
    call = Call()
    call.id, call.packet, call.began = wire.HEADER.unpack_from(packet)[4], packet, perf_counter_ns()
    running[call.id] = call
    if early_cancels:
        apply_early_cancel(call)
    return call


def apply_early_cancel(call: Call) -> bool:
    """Returns whether a call that has just begun is cancelled, and forgets the cancels of earlier ones."""
    if call.id in early_cancels:
        call.cancelled = True
    early_cancels.difference_update([id for id in early_cancels.copy() if id <= call.id])
    return call.cancelled


def served() -> list[Call]:
    return noticed(running.copy().values() if one_at_a_time else serving.get(()))


def noticed(calls: Iterable[Call]) -> list[Call]:
    """Returns the calls as a list that may be kept."""
    for call in (kept := list(calls)):
        call.is_noticed = True
    return kept


def are_cancelled(calls: Collection[Call] | None) -> bool:
    return bool(calls) and all(call.cancelled for call in calls or ())


def begin_next(finished: Call) -> Call:
    """Returns the next call of a run, so that its cancel cannot reach what the finished one has started."""
    call = Call()
    call.id, call.packet, call.began, call.interrupt = finished.id, finished.packet, finished.began, finished.interrupt
    running[call.id], finished.interrupt = call, None
    if call.id in early_cancels:
        raise Interrupted
    return call


def listen() -> None:
    """Starts the control thread, unless it is running."""
    if _listening.acquire(blocking=False):
        threading.Thread(target=_listen, name="hotpin-control", daemon=True).start()


def _listen() -> None:
    try:
        while frame := wire.read_frame(control):
            _handle(*frame)
            del frame  # An idle replica should not hold its last payloads.
    except BaseException as error:  # Without this thread, a call would wait for its arguments for ever.
        exit_on_error(error)


def _handle(kind: int, id: int, values: list[Value]) -> None:
    if kind == wire.ANSWER and on_answer:
        on_answer(id, values)
    elif kind == wire.CANCEL:
        early_cancels.add(id)  # This comes first, so that a call which begins before the next line sees it.
        if call := running.get(id):
            call.cancel()
            for hook in on_cancel:
                hook()
    elif kind in (wire.ARGUMENTS, wire.MORE) and (call := running.get(id)) and call.deliver:
        call.deliver(values)


def exit_on_error(error: BaseException | None) -> None:
    """Ends the process at once if the worker's own code has failed. A plain exit would wait for threads."""
    if error is not None:
        if os.getpid() == pid:  # A forked child that has returned into the worker's code stays silent.
            sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, KeyboardInterrupt):  # As Python does, so that the executor can tell Ctrl-C from a crash.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        os._exit(1)
