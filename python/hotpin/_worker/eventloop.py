"""Serves an async function: each call is a task on one event loop."""

from __future__ import annotations

import asyncio
import functools
import socket
from types import CoroutineType
from typing import TYPE_CHECKING, Any, AsyncIterator, Awaitable, Callable, Iterator, Optional

from . import batches, calls, generators, kinds, replies, wire
from .calls import Call, Interrupted, exit_on_error
from .replica import HEALTH_INTERVAL, Replica, report_health
from .signatures import is_misfit

if TYPE_CHECKING:
    from .._core.payloads import Value


async def serve(target: object, settings: dict[str, Any]) -> None:
    """Answers calls until the executor closes the socket."""
    replica = await build(target, settings)
    replica.report_ready()
    health = replica.check_health and asyncio.create_task(watch_health(replica.check_health))
    tasks: set[asyncio.Task[None]] = set()
    batch: list[Call] = []
    while packet := await read_packet():
        if packet[0] == wire.PING:
            wire.send([packet])
            continue
        batch.append(calls.begin(packet))
        if not batch[-1].flags & wire.BATCH_CONTINUES:
            answer = _answer_batch if replica.batching[method := batch[0].method] else _answer_one
            task, batch = asyncio.create_task(answer(replica.methods[method], batch)), []
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(lambda done: exit_on_error(done.exception()))
            if replica.concurrency == 1:  # What is left in the socket has not begun, and can be taken back.
                await task
    await asyncio.gather(*tasks)
    if health:
        health.cancel()
    if replica.shutdown:
        await resolve(replica.shutdown())


async def build(target: object, settings: dict[str, Any]) -> Replica:
    """Builds the replica in a coroutine, so that the constructor of a class finds a running loop."""
    return Replica(target, settings)


async def read_packet() -> bytes:
    return await asyncio.get_running_loop().sock_recv(_calls_socket(), wire.MAX_PACKET)


async def continue_call(call: Call, result: object) -> list[Value]:
    """Continues a call whose plain function has returned something async, and returns its last reply's values."""
    calls.serving.set([call])
    return await _interruptibly(call, _encode(call, result))


async def resolve(outcome: Any) -> Any:
    """Returns a function's result. An async wrapper may return the coroutine that it wraps without awaiting it."""
    if kinds.of_result(type(outcome)) == kinds.AWAITABLE:
        outcome = await outcome
    while type(outcome) is CoroutineType:
        outcome = await outcome
    return outcome


async def watch_health(check: Callable[[], Any]) -> None:
    try:
        while report_health(await resolve(check())):
            await asyncio.sleep(HEALTH_INTERVAL)
    except Exception as error:
        report_health(error)


@functools.cache
def _calls_socket() -> socket.socket:
    source = socket.socket(fileno=wire.CALLS)
    source.setblocking(False)
    return source


async def _answer_one(function: Callable[..., Any], batch: list[Call]) -> None:
    [call] = batch
    calls.serving.set(batch)
    try:
        reply = replies.ended(call, wire.RESULT, await _interruptibly(call, _run(function, call)))
    except BaseException as error:  # Even sys.exit ends only the call.
        reply = replies.raised(call, error, is_misfit(function, error))
    wire.send(reply)


async def _answer_batch(function: Callable[..., Any], members: list[Call]) -> None:
    alike, reply = batches.group(members, [await _fetch(call) for call in members])
    for batch in alike:
        calls.serving.set(batch.calls)
        try:
            results = await resolve(function(*batch.args, **batch.kwargs))
        except BaseException as error:
            reply += batch.raised(error, is_misfit(function, error))
        else:
            reply += batch.returned(results)
    wire.send(reply)


async def _interruptibly(call: Call, work: Awaitable[list[Value]]) -> list[Value]:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    call.interrupt = functools.partial(loop.call_soon_threadsafe, task.cancel)
    if call.cancelled:
        call.interrupt()
    try:
        return await work
    finally:
        call.interrupt = None


async def _run(function: Callable[..., Any], call: Call) -> list[Value]:
    args, kwargs = replies.arguments(await _fetch(call) or [])
    if call.cancelled:
        raise Interrupted
    return await _encode(call, function(*args, **kwargs))


async def _encode(call: Call, outcome: object) -> list[Value]:
    """Returns the values of a call's last reply, once it has sent any others."""
    result = await resolve(outcome)
    if (kind := kinds.of_result(type(result))) == kinds.ITERATOR:
        if whole := kinds.encode_whole(call, result):
            return whole
        result = _asynchronously(result)
    elif kind != kinds.ASYNC_ITERATOR:
        return replies.encode(call, result)
    try:
        if call.flags & wire.STREAM:
            await _stream(call, result)
            return []
        gatherer = generators.Gatherer(call)
        async for item in result:
            gatherer.add(item)
        return gatherer.encode()
    finally:
        if close := getattr(result, "aclose", None):
            await close()


async def _asynchronously(items: Iterator[Any]) -> AsyncIterator[Any]:
    try:
        for item in items:
            yield item
            await asyncio.sleep(0)  # Lets a cancel and the other calls through.
    finally:
        if close := getattr(items, "close", None):
            close()


def _inbox(call: Call) -> asyncio.Queue[Optional[list[Value]]]:
    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[Optional[list[Value]]] = asyncio.Queue()
    call.deliver = lambda values: loop.call_soon_threadsafe(inbox.put_nowait, values)
    if call.cancelled:
        inbox.put_nowait(None)
    return inbox


async def _fetch(call: Call) -> Optional[list[Value]]:
    """Returns a call's arguments, or None if it was cancelled before they came."""
    if not call.flags & wire.WITHHELD:
        return call.values()
    inbox = _inbox(call)
    wire.fetch(call.id)
    return await inbox.get()


async def _stream(call: Call, items: AsyncIterator[Any]) -> None:
    credits, window = _inbox(call), generators.Window(call)
    async for item in items:
        window.send(item)
        while window.is_full():
            window.record_credit(await credits.get())
