"""Serves a run: some calls of a map that came in one packet.

Each result is left on the board, where it outlives the worker. The run stops at the first call that raises or has a
large result, which gets a reply of its own, or once its time is up. The map sends the remaining calls again.
"""

from __future__ import annotations

import marshal
from time import monotonic_ns, perf_counter_ns

from .._core import payloads, runs
from .._core.payloads import BYTES, LARGE
from . import calls, replies, results, wire
from .board import PROGRESS, Board
from .calls import Call, Interrupted
from .interrupts import interrupt_main_thread
from .signatures import is_misfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .._core.payloads import Value

_BUDGET = 5_000_000  # Nanoseconds after the start of a run in which its calls may begin.
_ONE_RESULT = 1 << 32  # The progress has the count of results in its high half, and their size in the low.


def serve(function: Callable[..., Any], packet: bytes, board: Board) -> None:
    first = calls.begin(packet)
    id, began = first.id, first.began
    board.begin(id, deadline := monotonic_ns() + _BUDGET)
    try:
        values = _run(function, first, board, deadline)
        last_reply = replies.ended(last := calls.running[id], wire.RESULT, values)
    except BaseException as error:
        last_reply = replies.raised(last := calls.running[id], error, is_misfit(function, error))
    count, size = divmod(board.words[PROGRESS], _ONE_RESULT)
    results_took = max(last.began - began, 1)
    wire.send(wire.frame(wire.CHUNK, id, [(BYTES, runs.join(count, board.body(size)))], results_took) + last_reply)


def _run(function: Callable[..., Any], call: Call, board: Board, deadline: int) -> list[Value]:
    """Makes the calls. Returns the values of a last result that is not on the board, if there is one."""
    items = replies.items_of_run(call.values()[0][1])
    accept = call.flags & wire.ACCEPT
    # This loop is most of the cost of a quick call, so it looks nothing up twice.
    numbers = runs.NUMBERS if accept == payloads.AS_PICKLE else frozenset()
    dumps, version, write, words, now = marshal.dumps, runs.VERSION, board.memory.write, board.words, monotonic_ns
    progress, began = 0, now()
    try:
        call.interrupt = interrupt_main_thread
        if call.cancelled:
            raise Interrupted
        for item in items:
            result = _apply(function, item) if type(item) is tuple else function(item)
            if type(result) not in numbers and not runs.is_bare(result, accept, LARGE):
                call.interrupt = None
                values = results.encode(call, result, interrupt_main_thread)
                if payloads.size(values) >= LARGE or call.cancelled:
                    return values
                result, call.interrupt = runs.item_of(values), interrupt_main_thread
            try:
                progress += write(dumps(result, version)) + _ONE_RESULT
            except ValueError:  # The board is full.
                return runs.values_of(result)
            # The clock is read after the progress is shown, so an executor that reads them in
            # the other order knows which calls will never begin here.
            words[PROGRESS] = progress
            if (began := now()) > deadline:
                break
            if call.is_noticed:  # Otherwise the same object can stand for the next call, which is cheaper.
                call = calls.begin_next(call)
        return []
    finally:
        last = calls.running[call.id]
        last.interrupt, last.began = None, perf_counter_ns() - (now() - began)  # A call has its start by another clock.


def _apply(function: Callable[..., Any], item: tuple[Any, ...]) -> Any:
    if len(item) == 2 and item[0] != BYTES:
        return function(replies.argument(*item))
    args, kwargs = replies.arguments(runs.values_of(item))
    return function(*args, **kwargs)
