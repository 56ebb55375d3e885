"""Serves a function that is not wholly async: on the main thread, or with concurrency on a pool."""

from __future__ import annotations

import os
import threading
import time

from .._core import shared
from .._core.payloads import BYTES
from . import batches, calls, interrupts, kinds, mainloop, methods, replies, results, wire
from .board import Board
from .calls import Call, Interrupted, exit_on_error
from .replica import HEALTH_INTERVAL, Replica, report_health
from .signatures import is_misfit
from .wire import CALL, CALLS, MAX_PACKET, METHOD_BYTE, NO_WAKEUP, RESULT, SINGLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .._core.payloads import Value

MAX_SLOT_RESULT = wire.SLOT_SIZE - SINGLE.size


def serve(target: object, settings: dict[str, Any], board: Board) -> None:
    """Answers calls until the executor closes the socket."""
    code = methods.code_of(target, settings).values()
    if isinstance(target, type) and any(kinds.wraps_async(each) or kinds.needs_loop(each) for each in code):
        from . import eventloop

        replica = mainloop.complete(eventloop.build(target, settings))
    else:
        replica = Replica(target, settings)
    # The executor does not see the results of a series, so it could not hold them to a low limit.
    replica.report_ready(takes_series=min(settings["max_payload"], settings["max_buffered"]) >= shared.MIN_SIZE)
    if replica.check_health and mainloop.is_open():
        mainloop.start(eventloop.watch_health(replica.check_health))
    elif replica.check_health:
        threading.Thread(target=_watch_health, args=[replica.check_health], name="hotpin-health", daemon=True).start()
    if len(code) > 1:  # Some of them may be async.
        replica.methods = list(map(_for_any_thread, replica.methods))
    if replica.concurrency > 1:
        mainloop.run_with_reader_thread(lambda: _serve_on_threads(replica))
    elif any(replica.batching):
        interrupts.enable()
        while batch := _read_batch(mainloop.read_packet):
            _answer(replica, batch, interrupts.interrupt_main_thread)
    else:
        _serve_serially(replica.methods, board)
    if replica.shutdown:
        _resolve(replica.shutdown())
    mainloop.close()


def _for_any_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that may be called outside the event loop, even if the given one needs that to be running."""
    if not kinds.needs_loop(function):
        return function
    from . import eventloop

    async def on_loop(*args: Any, **kwargs: Any) -> Any:
        return await eventloop.resolve(function(*args, **kwargs))

    return on_loop


def _serve_on_threads(replica: Replica) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(replica.concurrency, "hotpin-call") as pool:
        while batch := _read_batch(lambda: os.read(CALLS, MAX_PACKET)):
            answered = pool.submit(_answer, replica, batch)
            answered.add_done_callback(lambda done: exit_on_error(done.exception()))


def _serve_serially(functions: list[Callable[..., Any]], board: Board) -> None:
    """Reads one packet at a time, so whatever is still in the socket has not begun and can be taken back."""
    interrupts.enable()
    # This loop is a third of a no-op call's cost. So for the usual call, which has one small argument and result,
    # it spells out what calls.begin and _answer_one do, and looks nothing up twice.
    read, now, unpack, pack = mainloop.read_packet, time.perf_counter_ns, SINGLE.unpack_from, SINGLE.pack
    running, early_cancels, start = calls.running, calls.early_cancels, SINGLE.size
    interrupt, result_slots = interrupts.interrupt_main_thread, board.memory
    calls.serving.set(running.values())  # This view always holds the call that is running.
    while packet := read():
        kind, flags, _, count, id, extra, codec, _ = unpack(packet.ljust(start))
        if kind != CALL:
            _serve_other(functions, packet, board)
            continue
        function = functions[packet[METHOD_BYTE]]
        if count != 1:
            _answer_one(function, [calls.begin(packet)], interrupt)
            calls.serving.set(running.values())
            continue
        call = running[id] = Call()
        call.id, call.packet, call.began = id, packet, now()
        try:
            argument = packet[start:] if codec == BYTES else replies.argument(codec, packet[start:])
            try:
                call.interrupt = interrupt
                if early_cancels and calls.apply_early_cancel(call):
                    raise Interrupted
                result = function(argument)
            finally:
                call.interrupt = None
            values = results.encode(call, result, interrupt)
        except BaseException as error:  # Even sys.exit ends only the call.
            wire.send(replies.raised(call, error, is_misfit(function, error)))
            result = None  # It may be an iterator over a generator, which closes only when it is dropped.
            continue
        if flags & NO_WAKEUP and len(values) == 1 and (size := len(values[0][1])) <= MAX_SLOT_RESULT:
            (codec, data), slot = values[0], extra & 0xFFFFFF
            header = pack(RESULT, 0, 0, 1, id, now() - call.began, codec, size)
            result_slots[slot:slot + start + size] = header + bytes(data)
            del running[id]
        else:
            wire.send(replies.ended(call, RESULT, values))
            del result, values  # An idle replica should not hold its last payloads.


def _serve_other(functions: list[Callable[..., Any]], packet: bytes, board: Board) -> None:
    """Serves a packet that is not a single call. Most replicas never get a series, and so never import its module."""
    if packet[0] == wire.RUN:
        from . import runs

        runs.serve(functions[packet[METHOD_BYTE]], packet, board)
    elif packet[0] == wire.LEASE:
        from . import leases

        leases.serve(functions, packet, board)
    else:
        wire.send([packet])


def _read_batch(read: Callable[[], bytes]) -> list[Call]:
    batch: list[Call] = []
    while (not batch or batch[-1].flags & wire.BATCH_CONTINUES) and (packet := read()):
        batch.append(calls.begin(packet))
    return batch


def _answer(replica: Replica, batch: list[Call], interrupt: Callable[[], None] | None = None) -> None:
    if replica.batching[method := batch[0].method]:
        _answer_batch(replica.methods[method], batch)
    else:
        _answer_one(replica.methods[method], batch, interrupt)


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
        reply = replies.ended(call, RESULT, results.encode(call, result, interrupt))
    except BaseException as error:
        reply = replies.raised(call, error, is_misfit(function, error))
    wire.send(reply)


def _answer_batch(function: Callable[..., Any], members: list[Call]) -> None:
    alike, reply = batches.group(members, [_fetch(call) for call in members])
    for batch in alike:
        calls.serving.set(batch.calls)
        try:
            outcomes = _resolve(function(*batch.args, **batch.kwargs))
        except BaseException as error:
            reply += batch.raised(error, is_misfit(function, error))
        else:
            reply += batch.returned(outcomes)
    wire.send(reply)


def _fetch(call: Call) -> list[Value] | None:
    """Returns a call's arguments, or None if it was cancelled before they came."""
    if not call.flags & wire.WITHHELD:
        return call.values()
    inbox = results.inbox_of(call)
    wire.fetch(call.id)
    return inbox.get()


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
