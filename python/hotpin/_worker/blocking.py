"""Serves a function that is not async: on the main thread, or with concurrency on a pool."""

from __future__ import annotations

import mmap
import os
import signal
import struct
import threading
import time
from queue import SimpleQueue

from .._core.payloads import BYTES, LARGE
from . import batches, calls, generators, kinds, mainloop, replies, wire
from .calls import Call, Interrupted, exit_on_error
from .replica import HEALTH_INTERVAL, Replica, report_health
from .wire import CALLS, MAX_PACKET, PING, NO_WAKEUP, RESULT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from .._core.payloads import Value

SINGLE = struct.Struct("<BBHIQQBI")  # A frame's header, and that of its first value.
MAX_SLOT_RESULT = wire.SLOT_SIZE - SINGLE.size
INTERRUPT = signal.SIGURG  # It is ignored by default, and the function is unlikely to use it.


def serve(target: object, settings: dict[str, Any], result_slots: mmap.mmap) -> None:
    """Answers calls until the executor closes the socket."""
    if isinstance(target, type) and kinds.wraps_async(target):
        from . import eventloop

        replica = mainloop.complete(eventloop.build(target, settings))
    else:
        replica = Replica(target, settings)
    replica.report_ready()
    if replica.check_health and mainloop.is_open():
        mainloop.start(eventloop.watch_health(replica.check_health))
    elif replica.check_health:
        threading.Thread(target=_watch_health, args=[replica.check_health], name="hotpin-health", daemon=True).start()
    answer: Callable[..., None] = _answer_one
    if replica.batching:
        answer = _answer_batch
    if replica.concurrency > 1:
        mainloop.run_with_reader_thread(lambda: _serve_on_threads(replica, answer))
    elif replica.batching:
        while batch := _read_batch(mainloop.read_packet):
            answer(replica.function, batch)
    else:
        _serve_serially(replica.function, result_slots)
    if replica.shutdown:
        _resolve(replica.shutdown())
    mainloop.close()


def _serve_on_threads(replica: Replica, answer: Callable[..., None]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(replica.concurrency, "hotpin-call") as pool:
        while batch := _read_batch(lambda: os.read(CALLS, MAX_PACKET)):
            answered = pool.submit(answer, replica.function, batch)
            answered.add_done_callback(lambda done: exit_on_error(done.exception()))


def _serve_serially(function: Callable[..., Any], result_slots: mmap.mmap) -> None:
    """Reads one packet at a time, so whatever is still in the socket has not begun and can be taken back."""
    signal.signal(INTERRUPT, _on_interrupt)
    # This loop is a third of a no-op call's cost. So for the usual call, which has one small argument and result,
    # it spells out what calls.begin and _answer_one do, and looks nothing up twice.
    read, now, unpack, pack = mainloop.read_packet, time.perf_counter_ns, SINGLE.unpack_from, SINGLE.pack
    running, early_cancels, interrupt, start = calls.running, calls.early_cancels, _interrupt_main_thread, SINGLE.size
    calls.serving.set(running.values())  # This view always holds the call that is running.
    while packet := read():
        kind, flags, _, count, id, extra, codec, _ = unpack(packet.ljust(start))
        if kind == PING:
            wire.send([packet])
            continue
        if count != 1:
            _answer_one(function, [calls.begin(packet)], interrupt)
            calls.serving.set(running.values())
            continue
        call = running[id] = Call()
        call.packet, call.began = packet, now()
        try:
            argument = packet[start:] if codec == BYTES else replies.argument(codec, packet[start:])
            try:
                call.interrupt = interrupt
                if early_cancels and calls.apply_early_cancel(call):
                    raise Interrupted
                result = function(argument)
            finally:
                call.interrupt = None
            is_small = type(result) is bytes and len(result) < LARGE
            values = [(BYTES, result)] if is_small else _encode(call, result, interrupt)
        except BaseException as error:  # Even sys.exit ends only the call.
            wire.send(replies.raised(call, error))
            result = None  # It may be an iterator over a generator, which closes only when it is dropped.
            continue
        if flags & NO_WAKEUP and len(values) == 1 and (size := len(values[0][1])) <= MAX_SLOT_RESULT:
            (codec, data), slot = values[0], extra & 0xFFFFFFFF
            result_slots[slot:slot + start + size] = pack(RESULT, 0, 0, 1, id, now() - call.began, codec, size) + data
            del running[id]
        else:
            wire.send(replies.ended(call, RESULT, values))
            del result, values  # An idle replica should not hold its last payloads.


def _interrupt_main_thread() -> None:
    """Python can interrupt only the main thread, so a function that runs on a pool must poll `context().cancelled`."""
    signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)


def _on_interrupt(*_: object) -> None:
    for call in calls.served():
        if call.cancelled and call.interrupt is _interrupt_main_thread:  # It is set only in the function's code.
            call.interrupt = None
            raise Interrupted


def _read_batch(read: Callable[[], bytes]) -> list[Call]:
    batch: list[Call] = []
    while (not batch or batch[-1].flags & wire.BATCH_CONTINUES) and (packet := read()):
        batch.append(calls.begin(packet))
    return batch


def _answer_one(function: Callable[..., Any], batch: list[Call], interrupt: Callable[[], None] | None = None) -> None:
    [call] = batch
    calls.serving.set(batch)
    try:
        args, kwargs = replies.arguments(_fetch(call) or [])
        try:
            call.interrupt = interrupt
            if call.cancelled:
                raise Interrupted
            result = function(*args, **kwargs)
        finally:
            call.interrupt = None
        reply = replies.ended(call, RESULT, _encode(call, result, interrupt))
    except BaseException as error:
        reply = replies.raised(call, error)
    wire.send(reply)


def _answer_batch(function: Callable[..., Any], members: list[Call]) -> None:
    alike, reply = batches.group(members, [_fetch(call) for call in members])
    for batch in alike:
        calls.serving.set(batch.calls)
        try:
            results = _resolve(function(*batch.args, **batch.kwargs))
        except BaseException as error:
            reply += batch.raised(error)
        else:
            reply += batch.returned(results)
    wire.send(reply)


def _encode(call: Call, result: Any, interrupt: Callable[[], None] | None) -> list[Value]:
    """Returns the values of a call's last reply, once it has sent any others."""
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
    wire.fetch(call.id)
    return inbox.get()


def _stream(call: Call, generator: Iterator[Any], interrupt: Callable[[], None] | None) -> None:
    credits, window = _inbox(call), generators.Window(call)
    for item in _items(call, generator, interrupt):
        window.send(item)
        while window.is_full():
            window.record_credit(credits.get())


def _resolve(outcome: object) -> Any:
    """Returns a function's result, and first awaits it on the main loop if it is awaitable."""
    if kinds.of_result(type(outcome)) != kinds.AWAITABLE:
        return outcome
    from . import eventloop

    return mainloop.complete(eventloop.resolve(outcome))


def _check_health(check: Callable[[], Any]) -> object:
    outcome = check()
    if mainloop.is_open() or kinds.of_result(type(outcome)) != kinds.AWAITABLE:
        return _resolve(outcome)
    import asyncio

    from . import eventloop

    return asyncio.run(eventloop.resolve(outcome))  # On the main thread, a long call would hold the check up.


def _watch_health(check: Callable[[], Any]) -> None:
    try:
        while report_health(_check_health(check)):
            time.sleep(HEALTH_INTERVAL)
    except BaseException as error:
        report_health(error)
