"""The items of a generator that runs in a cluster."""

from __future__ import annotations

import contextlib
import queue
import weakref
from typing import TYPE_CHECKING, Any, Callable, Optional

from ._core.request import Link, Request
from ._errors import FunctionNotFound
from ._future import decode_result

if TYPE_CHECKING:
    from ._core.payloads import Value

_END = object()


class _Inbox:
    """The chunks that a link's thread has received and no reader has taken. None follows the last chunk."""

    def __init__(self) -> None:
        self._chunks: queue.SimpleQueue[Optional[list[Value]]] = queue.SimpleQueue()
        self._wakers: set[Callable[[], object]] = set()  # One for each task that waits for a chunk.

    def put(self, chunk: Optional[list[Value]]) -> None:
        self._chunks.put(chunk)
        for wake in self._wakers.copy():
            with contextlib.suppress(RuntimeError):  # The task's loop has closed.
                wake()

    def get(self) -> Optional[list[Value]]:
        return self._chunks.get()

    async def get_async(self) -> Optional[list[Value]]:
        """Waits without a thread, so any number of streams can wait at once."""
        import asyncio

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(arrived.set)

        self._wakers.add(wake)
        try:
            await asyncio.sleep(0)  # A stream that always has an item ready must not starve the loop's other tasks.
            while True:
                arrived.clear()
                with contextlib.suppress(queue.Empty):
                    return self._chunks.get_nowait()
                await arrived.wait()
        finally:
            self._wakers.discard(wake)


class Stream:
    """The items of a generator as they come, for `for` or `async for`.

    The generator runs at most 16 items or 64 MiB ahead of its reader. It is cancelled when this is closed or dropped.
    """

    def __init__(self, link: Link, function: str, request: Request) -> None:
        inbox = _Inbox()
        request.on_chunk, request.on_end = inbox.put, lambda _: inbox.put(None)
        self._link, self._function, self._request, self._inbox = link, function, request, inbox
        self._cancel = weakref.finalize(self, link.cancel, request)
        link.start(request)

    def close(self) -> None:
        self._cancel()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        if not self._cancel.alive:
            raise StopIteration
        try:
            chunk = self._inbox.get()
        except BaseException:
            self.close()
            raise
        if (item := self._item(chunk)) is _END:
            raise StopIteration
        return item

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Any:
        if not self._cancel.alive:
            raise StopAsyncIteration
        try:
            chunk = await self._inbox.get_async()
        except BaseException:
            self.close()
            raise
        if (item := self._item(chunk)) is _END:
            raise StopAsyncIteration
        return item

    def _item(self, chunk: Optional[list[Value]]) -> object:
        """Returns the item in a chunk. After the last chunk, it returns _END or raises the call's error."""
        if chunk is not None:
            self._link.more(self._request)
            return decode_result(self._function, chunk)
        self._inbox.put(None)  # Other readers may be waiting too.
        was_open = self._cancel.detach() is not None
        self._request.wait(self._link, FunctionNotFound)
        # A function that is not a generator has a result, which is the stream's one item.
        return decode_result(self._function, self._request.result) if was_open and self._request.result else _END
