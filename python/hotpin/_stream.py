from __future__ import annotations

import queue
import weakref
from typing import TYPE_CHECKING, Any, Optional

from ._errors import FunctionNotFound
from ._future import decode_result
from ._link import Link, Request

if TYPE_CHECKING:
    from ._values import Value

_END = object()


class Stream:
    """The items of a generator as they come, for `for` or `async for`.

    The generator runs at most 16 items ahead of its reader, and is cancelled when this is closed or dropped.
    """

    def __init__(self, link: Link, function: str, request: Request) -> None:
        chunks: queue.SimpleQueue[Optional[list[Value]]] = queue.SimpleQueue()
        request.on_chunk, request.on_end = chunks.put, lambda _: chunks.put(None)
        self._link, self._function, self._request, self._chunks = link, function, request, chunks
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
            chunk = self._chunks.get()
        except BaseException:
            self.close()
            raise
        if chunk is not None:
            self._link.more(self._request)
        else:
            self._cancel.detach()
            self._request.wait(self._link, FunctionNotFound)
            if not (chunk := self._request.result):  # Unless the function is no generator, and its result the one item.
                raise StopIteration
        return decode_result(self._function, chunk)

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Any:
        import asyncio

        try:
            item = await asyncio.to_thread(lambda: next(self, _END))
        except asyncio.CancelledError:
            self.close()
            raise
        if item is _END:
            raise StopAsyncIteration
        return item
