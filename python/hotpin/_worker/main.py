"""The start of a worker: it reads its settings, loads the function and serves it."""

from __future__ import annotations

import _socket
import faulthandler
import mmap
import os
import threading

from .._core import payloads, room, shared
from . import blocking, calls, child_tracking, kinds, methods, wire
from .board import Board
from .load import load
from .replica import report_load_failure


def main() -> None:
    child_tracking.watch()
    if os.environ.pop("HOTPIN_TEMPLATE", None):
        from . import template

        template.serve()
        calls.pid = os.getpid()
    board = _take_descriptors()
    faulthandler.enable(all_threads=False)  # Idle threads' stacks would crowd out the function's last output.
    calls.control = open(wire.CONTROL, "rb", closefd=False)
    if not (frame := wire.read_frame(calls.control)):
        return
    settings = calls.settings = payloads.decode(frame[2])
    shared.enabled &= not settings["memory"]
    room.memory_limit = settings["memory"]
    room.keep_freed_memory()
    calls.one_at_a_time = settings["concurrency"] == 1
    if not calls.one_at_a_time:
        child_tracking.watch_thread_pools()
    try:
        target = load(settings["file"], settings["symbol"])
        methods.check(target, settings)
    except BaseException as error:
        report_load_failure(error)
    try:
        if all(map(kinds.needs_loop, methods.code_of(target, settings).values())):
            import asyncio

            from . import eventloop

            asyncio.run(eventloop.serve(target, settings))
        else:
            blocking.serve(target, settings, board)
    except BaseException as error:  # A signal handler may raise one between calls.
        calls.exit_on_error(error)


def _take_descriptors() -> Board:
    """Maps the shared memory, and hides our descriptors from the function's children, so that none answers calls."""
    sockets = [wire.CALLS, wire.REPLIES, wire.CONTROL, wire.RESULT_SLOTS, wire.DESCRIPTORS]
    for socket in sockets:
        os.set_inheritable(socket, False)
    wire.descriptor_socket = _socket.socket(fileno=wire.DESCRIPTORS)
    wire.descriptor_socket.setblocking(True)  # A library that a template imported may have set a default time-out.
    board = Board(mmap.mmap(wire.RESULT_SLOTS, 0))

    def close_in_child() -> None:
        if sockets:
            board.close()
            wire.sending = threading.Lock()  # Another thread may have held it.
            nothing = os.open(os.devnull, os.O_RDWR)
            while sockets:
                os.dup2(nothing, sockets.pop(), inheritable=False)
            os.close(nothing)

    os.register_at_fork(after_in_child=close_in_child)
    return board
