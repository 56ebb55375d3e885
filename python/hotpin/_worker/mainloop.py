"""The event loop of a replica whose function is plain, but returns coroutines or async generators.

Such a function is usually an async one behind a wrapper. The wrapper is called where any plain function is, since it
might run a loop of its own. What it returns runs as an async function would: on one loop, on the main thread, which
goes on between calls. A replica that never needs the loop never imports asyncio.
"""

from __future__ import annotations

import os
import threading

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future
    from typing import Any, Callable, Coroutine, TypeVar

    R = TypeVar("R")

_loop: AbstractEventLoop | None = None
_wanted = threading.Event()  # Wakes the main thread in run_with_reader_thread.
_opened = threading.Event()


def is_open() -> bool:
    return _loop is not None


def complete(work: Coroutine[Any, Any, R]) -> R:
    """Runs a coroutine on the loop, and waits for its result."""
    if threading.current_thread() is threading.main_thread():
        result, error = _open().run_until_complete(_outcome(work))
    else:
        result, error = start(_outcome(work)).result()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def start(work: Coroutine[Any, Any, R]) -> Future[R]:
    """Starts a coroutine on the loop. If that is not open, the main thread must be in run_with_reader_thread."""
    import asyncio

    _wanted.set()
    _opened.wait()
    assert _loop
    return asyncio.run_coroutine_threadsafe(work, _loop)


def read_packet() -> bytes:
    """Waits on the main thread for the next packet of a call, and runs the loop's tasks meanwhile."""
    if _loop is None:
        return os.read(wire.CALLS, wire.MAX_PACKET)
    from . import eventloop

    return _loop.run_until_complete(eventloop.read_packet())


def run_with_reader_thread(serve: Callable[[], None]) -> None:
    """Runs serve on a thread of its own, and keeps the main thread for the loop until serve has returned."""
    from concurrent.futures import ThreadPoolExecutor

    served = ThreadPoolExecutor(1, "hotpin-reader").submit(serve)
    served.add_done_callback(lambda _: _wanted.set())
    if _loop is None:
        _wanted.wait()
    if not served.done():
        import asyncio

        _open().run_until_complete(asyncio.wrap_future(served, loop=_open()))
    served.result()


def close() -> None:
    """Cancels the tasks that are left, as the end of asyncio.run does."""
    if _loop:
        import asyncio

        for task in (tasks := asyncio.all_tasks(_loop)):
            task.cancel()
        if tasks:
            _loop.run_until_complete(asyncio.wait(tasks))
        _loop.run_until_complete(_loop.shutdown_asyncgens())


async def _outcome(work: Coroutine[Any, Any, Any]) -> tuple[Any, BaseException | None]:
    """Returns an exception instead of raising it, since a task's SystemExit would stop the loop."""
    try:
        return await work, None
    except BaseException as error:
        return None, error


def _open() -> AbstractEventLoop:
    """Takes the main thread's current loop if it has one, since the function's objects may be bound to that."""
    global _loop
    if _loop is None:
        import asyncio
        import warnings

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                current = asyncio.get_event_loop()
        except RuntimeError:
            current = None
        _loop = current if current and not current.is_closed() else asyncio.new_event_loop()
        asyncio.set_event_loop(_loop)
        _opened.set()
    return _loop
