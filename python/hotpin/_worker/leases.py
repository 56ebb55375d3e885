"""Serves a lease: the calls of one caller on this machine, which come on a socket of their own.

A result goes straight back on that socket. Any other outcome goes to the executor as the lease's reply, and ends it.
"""

from __future__ import annotations

import _socket
import os
from time import monotonic_ns, perf_counter_ns

from .._core.payloads import BYTES
from . import calls, mainloop, replies, results, wire
from .board import BODY, PROGRESS, Board
from .calls import Call, Interrupted
from .interrupts import interrupt_main_thread
from .lease_socket import TAKES_FILES, LeaseSocket, values_of
from .signatures import is_misfit
from .wire import IN_FILE, METHOD_BYTE, RESULT, SINGLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .._core.payloads import Data

    Functions = list[Callable[..., Any]]  # By method number.

_RING_SIZE = 8192  # The board has the times of so many calls.
_SOCKET_FD = wire.RESULT_SLOTS  # That file is not needed once mapped, and functions must leave its number alone.


def serve(functions: Functions, packet: bytes, board: Board) -> None:
    id = wire.HEADER.unpack_from(packet)[4]
    board.begin(id)
    last_reply = None
    if socket := _open(id):
        try:
            last_reply = _answer_calls(functions, id, socket, board.words)
        finally:
            socket.detach()
            os.dup2(wire.CALLS, _SOCKET_FD, inheritable=False)  # This closes the socket, and keeps its number taken.
    wire.send(last_reply or wire.frame(RESULT, id))


def _open(id: int) -> LeaseSocket | None:
    """Makes the lease's socket, and gives the executor the caller's end. It returns None to decline the lease."""
    if mainloop.is_open():  # The loop's tasks must go on between calls.
        return None
    try:
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    except OSError:  # The function has too many files open.
        return None
    theirs.setblocking(True)
    wire.send_socket(id, theirs.fileno())
    theirs.close()
    os.dup2(ours.fileno(), _SOCKET_FD, inheritable=False)
    ours.close()
    return LeaseSocket(_SOCKET_FD)


def _answer_calls(functions: Functions, id: int, socket: LeaseSocket, words: memoryview) -> list[Data] | None:
    """Answers calls until the lease is over. Returns the reply to the last call, if that could not go on the socket."""
    running, succeeded = calls.running, 0
    while not mainloop.is_open():
        try:
            packet, fds = socket.receive_packet()
        except ConnectionResetError:  # The caller went without reading its last result.
            break
        if not packet:
            break
        times = BODY + 2 * (succeeded % _RING_SIZE)
        words[times] = monotonic_ns()
        words[PROGRESS] = 2 * succeeded + 1
        call = running[id] = Call()
        call.id, call.packet, call.began = id, packet, perf_counter_ns()
        if reply := _answer(functions, call, fds, socket):
            return reply
        del running[id]
        succeeded += 1
        words[times + 1] = monotonic_ns()
        words[PROGRESS] = 2 * succeeded
    return None


def _answer(functions: Functions, call: Call, fds: list[int], socket: LeaseSocket) -> list[Data] | None:
    """Makes a call. Returns None if its result has gone to the caller, and otherwise its reply for the executor."""
    packet, function = call.packet, functions[0]
    try:
        function = functions[packet[METHOD_BYTE]]
        _, _, _, count, _, extra, codec, _ = SINGLE.unpack_from(packet.ljust(SINGLE.size))
        kwargs: dict[str, Any] = {}
        if count == 1 and codec < IN_FILE:
            args = [packet[SINGLE.size:] if codec == BYTES else replies.argument(codec, packet[SINGLE.size:])]
        else:
            args, kwargs = replies.arguments(values_of(packet, fds))
        try:
            call.interrupt = interrupt_main_thread
            if calls.early_cancels and calls.apply_early_cancel(call):
                raise Interrupted
            result = function(*args, **kwargs)
        finally:
            call.interrupt = None
        values = results.encode(call, result, interrupt_main_thread)
    except BaseException as error:
        return replies.raised(call, error, is_misfit(function, error))
    try:
        if not call.cancelled and socket.send_frame(RESULT, 0, 0, values, takes_files=bool(extra & TAKES_FILES)):
            return None
    except OSError:  # The caller has gone.
        pass
    return replies.ended(call, RESULT, values)
