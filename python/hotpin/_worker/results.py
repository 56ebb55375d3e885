"""Turns what a plain function has returned into values. It first runs an iterator or an awaitable to its end."""

from __future__ import annotations

from queue import SimpleQueue

from .._core.payloads import BYTES, LARGE
from . import generators, kinds, mainloop, replies, wire
from .calls import Call, Interrupted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from .._core.payloads import Value


def encode(call: Call, result: Any, interrupt: Callable[[], None] | None) -> list[Value]:
    """Returns the values of a call's last reply, once it has sent any others."""
    if type(result) is bytes and len(result) < LARGE:
        return [(BYTES, result)]
    if (kind := kinds.of_result(type(result))) == kinds.VALUE:
        # Only a call that runs alone can be interrupted, and then no other can change its result before it is sent.
        return replies.encode(call, result, borrow=interrupt is not None)
    if kind in (kinds.AWAITABLE, kinds.ASYNC_ITERATOR):
        from . import eventloop

        return mainloop.complete(eventloop.continue_call(call, result))
    if whole := kinds.encode_whole(call, result):
        return whole
    try:
        if call.flags & wire.STREAM:
            _stream(call, result, interrupt)
            return []
        gatherer = generators.Gatherer(call)
        for item in _items(call, result, interrupt):
            gatherer.add(item)
        return gatherer.encode()
    finally:
        if close := getattr(result, "close", None):
            close()


def _items(call: Call, generator: Iterator[Any], interrupt: Callable[[], None] | None) -> Iterator[Any]:
    while True:
        try:
            call.interrupt = interrupt
            if call.cancelled:
                raise Interrupted
            item = next(generator)
        except StopIteration:
            return
        finally:
            call.interrupt = None
        yield item


def inbox_of(call: Call) -> SimpleQueue[list[Value] | None]:
    inbox: SimpleQueue[list[Value] | None] = SimpleQueue()
    call.deliver = inbox.put
    if call.cancelled:
        inbox.put(None)
    return inbox


def _stream(call: Call, generator: Iterator[Any], interrupt: Callable[[], None] | None) -> None:
    credits, window = inbox_of(call), generators.Window(call)
    for item in _items(call, generator, interrupt):
        window.send(item)
        while window.is_full():
            window.record_credit(credits.get())
