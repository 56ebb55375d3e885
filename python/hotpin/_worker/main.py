from __future__ import annotations

import faulthandler
import mmap
import os
import threading

from .._core import payloads
from . import blocking, calls, child_tracking, kinds, wire
from .load import load
from .replica import die, refuse_to_load


def main() -> None:
    child_tracking.watch()
    if os.environ.pop("HOTPIN_TEMPLATE", None):
        from . import template

        template.serve()
        calls.pid = os.getpid()
    shelf = _take_descriptors()
    faulthandler.enable(all_threads=False)  # Idle threads' stacks would crowd out the function's last output.
    calls.control = open(wire.CONTROL, "rb", closefd=False)
    if not (frame := wire.read_frame(calls.control)):
        return
    settings = calls.settings = payloads.decode(frame[2])
    calls.one_at_a_time = settings["concurrency"] == 1
    if not calls.one_at_a_time:
        child_tracking.watch_thread_pools()
    try:
        target = load(settings["file"], settings["symbol"])
        if settings["batch_size"] and kinds.is_generator(target):
            raise TypeError("a generator cannot have a batch_size; return a list, with one result for each call")
    except BaseException as error:
        refuse_to_load(error)
    try:
        if kinds.needs_loop(target):
            import asyncio

            from . import eventloop

            asyncio.run(eventloop.serve(target, settings))
        else:
            blocking.serve(target, settings, shelf)
    except BaseException as error:  # Such as one that a signal handler raised between calls.
        die(error)


def _take_descriptors() -> mmap.mmap:
    """Keeps them from the function's children, so that not even a fork that returns can answer calls."""
    sockets = [wire.CALLS, wire.REPLIES, wire.CONTROL]
    for socket in sockets:
        os.set_inheritable(socket, False)
    shelf = mmap.mmap(wire.SHELF, 0)
    os.close(wire.SHELF)

    def disown() -> None:
        if sockets:
            shelf.close()
            wire.sending = threading.Lock()  # Another thread may have held it.
            nothing = os.open(os.devnull, os.O_RDWR)
            while sockets:
                os.dup2(nothing, sockets.pop(), inheritable=False)
            os.close(nothing)

    os.register_at_fork(after_in_child=disown)
    return shelf
