"""Serves a function that is not async: on the main thread, or with concurrency on a pool."""

from __future__ import annotations

import mmap
import os
import signal
import struct
import threading
import time
from queue import SimpleQueue
from types import CoroutineType, GeneratorType

from .._values import BYTES
from . import batches, calls, replies, wire
from .calls import Call, Interrupted
from .life import HEALTH_INTERVAL, Replica, die, report_health

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator

    from .._values import Value

SINGLE = struct.Struct("<BBHIQQBI")  # A reply's header, and that of its one value.
MOST_SHELVED = wire.SLOT_SIZE - SINGLE.size
INTERRUPT = signal.SIGURG  # Which is otherwise ignored, and which nothing else is likely to want.


def serve(replica: Replica, shelf: mmap.mmap) -> None:
    """Answers calls until the executor closes the socket."""
    replica.announce()
    if replica.check_health:
        threading.Thread(target=_watch_health, args=[replica.check_health], name="hotpin-health", daemon=True).start()
    answer = _answer_batch if replica.batching else _answer_alone
    if replica.concurrency > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(replica.concurrency, "hotpin-call") as pool:
            while batch := _read_batch():
                pool.submit(answer, replica.function, batch).add_done_callback(lambda done: die(done.exception()))
    elif replica.batching:
        while batch := _read_batch():
            answer(replica.function, batch)
    else:
        _serve_serially(replica.function, shelf)
    if replica.shutdown:
        _complete(replica.shutdown())


def _serve_serially(function: Callable[..., Any], shelf: mmap.mmap) -> None:
    """Reads one packet at a time, so whatever is still in the socket has not begun and can be taken back."""
    signal.signal(INTERRUPT, _on_interrupt)
    # This loop is a third of a no-op call's cost, so it looks nothing up twice.
    read, now, pack, running = os.read, time.perf_counter_ns, SINGLE.pack, calls.running
    while packet := read(wire.CALLS, wire.MAX_PACKET):
        if packet[0] == wire.PING:
            wire.send([packet])
            continue
        call = Call(packet)
        try:
            values = _run(function, call, _interrupt_main_thread)
        except BaseException as error:  # Even sys.exit ends only the call.
            wire.send(replies.raised(call, error))
            continue
        if call.flags & wire.QUIET and len(values) == 1 and (size := len(values[0][1])) <= MOST_SHELVED:
            header = pack(wire.RESULT, 0, 0, 1, call.id, now() - call.began, values[0][0], size)
            shelf[call.slot:call.slot + SINGLE.size + size] = header + values[0][1]
            del running[call.id]
        else:
            wire.send(replies.ended(call, wire.RESULT, values))
        del values  # An idle replica should not hold its last payloads.


def _interrupt_main_thread() -> None:
    """Python can interrupt no other, so on a pool a function must look at its context."""
    signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)


def _on_interrupt(*_: object) -> None:
    for call in calls.served():
        if call.cancelled and call.interrupt:  # Which is set only while the function's own code runs.
            call.interrupt = None
            raise Interrupted


def _read_batch() -> list[Call]:
    batch: list[Call] = []
    while (not batch or batch[-1].flags & wire.BATCH_GOES_ON) and (packet := os.read(wire.CALLS, wire.MAX_PACKET)):
        batch.append(Call(packet))
    return batch


def _answer_alone(function: Callable[..., Any], batch: list[Call]) -> None:
    [call] = batch
    calls.serving.set(batch)
    try:
        reply = replies.ended(call, wire.RESULT, _run(function, call, None))
    except BaseException as error:
        reply = replies.raised(call, error)
    wire.send(reply)


def _answer_batch(function: Callable[..., Any], members: list[Call]) -> None:
    alike, reply = batches.group(members, [_fetch(call) for call in members])
    for batch in alike:
        calls.serving.set(batch.calls)
        try:
            results = function(*batch.args, **batch.kwargs)
        except BaseException as error:
            reply += batch.raised(error)
        else:
            reply += batch.returned(results)
    wire.send(reply)


def _run(function: Callable[..., Any], call: Call, interrupt: Callable[[], None] | None) -> list[Value]:
    if call.count == 1:  # The usual call.
        data = call.packet[SINGLE.size:]
        args, kwargs = [data if call.codec == BYTES else replies.argument(call.codec, data)], {}
    else:
        args, kwargs = replies.arguments(_fetch(call) or [])
    try:
        call.interrupt = interrupt
        if call.cancelled:
            raise Interrupted
        result = function(*args, **kwargs)
        if type(result) is CoroutineType:  # A decorator has hidden that the function is async.
            result = _complete(result)
        elif type(result) is GeneratorType and not call.flags & wire.STREAM:
            result = replies.gathered(call, list(_unless_cancelled(call, result)))
    finally:
        call.interrupt = None
    if type(result) is bytes:
        return [(BYTES, result)]
    if type(result) is GeneratorType:
        _stream(call, result, interrupt)
        return []
    return replies.encode(call, result)


def _unless_cancelled(call: Call, items: Generator[Any, None, None]) -> Generator[Any, None, None]:
    for item in items:
        if call.cancelled:
            raise Interrupted
        yield item


def _inbox(call: Call) -> SimpleQueue[list[Value] | None]:
    inbox: SimpleQueue[list[Value] | None] = SimpleQueue()
    call.deliver = inbox.put
    if call.cancelled:
        inbox.put(None)
    return inbox


def _fetch(call: Call) -> list[Value] | None:
    """Returns a call's arguments, or None if it was cancelled before they came."""
    if not call.flags & wire.WITHHELD:
        return call.values()
    inbox = _inbox(call)
    wire.send(wire.frame(wire.FETCH, call.id))
    return inbox.get()


def _stream(call: Call, items: Generator[Any, None, None], interrupt: Callable[[], None] | None) -> None:
    room = _inbox(call)
    for _ in range(wire.STREAM_WINDOW):
        room.put([])
    try:
        while True:
            room.get()
            try:
                call.interrupt = interrupt
                if call.cancelled:
                    raise Interrupted
                item = next(items)
            except StopIteration:
                return
            finally:
                call.interrupt = None
            wire.send(wire.frame(wire.CHUNK, call.id, replies.encode(call, item)))
    finally:
        items.close()


def _complete(outcome: object) -> Any:
    if not isinstance(outcome, CoroutineType):
        return outcome
    import asyncio

    return asyncio.run(outcome)


def _watch_health(check: Callable[[], Any]) -> None:
    try:
        while report_health(_complete(check())):
            time.sleep(HEALTH_INTERVAL)
    except BaseException as error:
        report_health(error)
