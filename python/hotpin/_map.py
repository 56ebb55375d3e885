"""The reading side of `Function.map`, which holds a bounded number of bytes however slowly its results are read."""

from __future__ import annotations

import functools
import heapq
import itertools
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Optional, Sequence, Union

from ._core import payloads, room, runs
from ._errors import FunctionNotFound
from ._future import decode_result
from ._map_sender import MAX_REQUESTS, Call, Origin, Part, Sender

if TYPE_CHECKING:
    from ._core.payloads import Value

    #: Given a call's arguments and its deadline, returns its values and what must live as long as the call.
    Encoder = Callable[[Sequence[Any], Mapping[str, Any], Optional[float]], tuple[list[Value], object]]

_MIN_ARGUMENT_LIMIT = 256 << 20
_MAX_ITEM = runs.MAX_ARGUMENT_BYTES // 4  # A call whose arguments are larger is sent by itself.
_MAX_RUNS, _MAX_WINDOW = 32, 16384  # The default window grows to so many runs, and at most so many calls.
_MIN_RUNS = 4  # A window has at least so many runs, so that the replicas need not wait for the reader.


class _NextRun:
    """The calls that have been read and not yet sent.

    The reader adds them with no lock, and sends them when the run is full. If the reader blocks before then, as on a
    slow generator, another thread gets the interpreter and sends what there is.
    """

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self.items: list[Any] = []
        self.keep_alive: list[object] = []
        self.is_watched = False  # It is true if the other thread is going to look at the items.
        self._lock = threading.Lock()  # It is held to send, and guards the index.
        self._index = 0  # That of the first item's input.

    def watch(self) -> None:
        self.is_watched = True
        self._sender.session.background.add(self._send_late)

    def _send_late(self) -> None:
        self.is_watched = False
        self.send()

    def send(self, then_skip: int = 0) -> None:
        """Sends the items. then_skip is the number of inputs that follow them, and that are sent in another way."""
        with self._lock:
            # The reader adds to keep_alive first, so the last object there may be for an item that is yet to come.
            items, kept = self.items[:], self.keep_alive[:]
            del self.items[:len(items)], self.keep_alive[:max(0, len(kept) - 1)]
            index, self._index = self._index, self._index + len(items) + then_skip
            if items:
                self._sender.send_items(index, items, len(items), Origin(self._sender.deadline(), kept))


class Map:
    """Belongs to the thread that reads the results."""

    def __init__(
        self, sender: Sender, encode: Encoder, accept: int, window: Optional[int], return_exceptions: bool
    ) -> None:
        """accept is the encodings in which the function can read its arguments."""
        self._sender, self._encode, self._accept = sender, encode, accept
        self._window, self._return_exceptions = window, return_exceptions
        self._next_run = _NextRun(sender)
        self._ended: dict[int, Union[Call, bytes]] = {}  # By the index of the first input.
        self._paused: list[tuple[int, Part]] = []  # A heap.
        self._taken = self._argument_bytes = 0

    def run(self, iterables: Sequence[Iterable[Any]]) -> Iterator[Any]:
        """Returns an iterator of the outcome of a call for each input."""
        if len(iterables) > 1:
            return self._run(zip(*iterables), is_zipped=True, never_blocks=False)
        return self._run(iter(iterables[0]), is_zipped=False, never_blocks=type(iterables[0]) in (list, tuple, range))

    def _run(self, inputs: Iterator[Any], is_zipped: bool, never_blocks: bool) -> Iterator[Any]:
        next_run, add, has_no_event = self._next_run, self._next_run.items.append, self._sender.events.empty
        numbers = runs.NUMBERS if self._accept == payloads.AS_PICKLE else frozenset()
        read = run_end = 0  # Counts of inputs.
        try:
            while read == run_end:
                length = self._run_length()
                while self._must_take(read, length):
                    yield from self._take()
                run_end += length
                some: Iterable[Any] = itertools.islice(inputs, length)
                if never_blocks and length > 1:
                    some = listed = list(some)
                    if numbers.issuperset(map(type, listed)):
                        next_run.items += listed
                        read, some = read + len(listed), ()
                for read, item in enumerate(some, read + 1):
                    if length > 1 and (type(item) in numbers or runs.is_bare(item, self._accept, _MAX_ITEM)):
                        add(item)
                    else:
                        self._capture(read - 1, item if is_zipped else (item,), may_join_run=length > 1)
                    if not next_run.is_watched and read < run_end:
                        next_run.watch()
                    if self._argument_bytes or not has_no_event():
                        while self._must_take(read, 0):
                            yield from self._take()
                next_run.send()
            while self._taken < read:
                yield from self._take()
        finally:
            self._sender.cancel()

    def _current_window(self) -> int:
        """By default it grows as this map's calls prove quick, unless each has a timeout that runs while it waits."""
        if self._window or self._sender.deadline():
            return self._window or MAX_REQUESTS
        return max(MAX_REQUESTS, min(_MAX_RUNS * self._sender.run_length, 2 * self._taken, _MAX_WINDOW))

    def _run_length(self) -> int:
        return max(1, min(self._sender.run_length, self._current_window() // _MIN_RUNS))

    def _capture(self, index: int, args: Sequence[Any], may_join_run: bool) -> None:
        """Encodes a call's arguments as they are now. It adds the call to the next run, or else sends it."""
        deadline = self._sender.deadline()
        values, keep_alive = self._encode(args, {}, deadline)
        size = payloads.size(values)
        if may_join_run and size <= _MAX_ITEM and all(codec != payloads.REFERENCE for codec, _ in values):
            self._next_run.keep_alive.append(keep_alive)
            self._next_run.items.append(runs.item_of(values))
            return
        self._next_run.send(then_skip=1)
        call = Call(self._sender, index, values, Origin(deadline, keep_alive))
        call.argument_size = size
        self._argument_bytes += size
        self._sender.start(call)

    def _must_take(self, read: int, wanted: int) -> bool:
        """Reports whether an outcome is to be yielded before the map, which has read some inputs, reads more."""
        while not self._sender.events.empty():
            self._await_event()
        return self._taken < read and (
            self._taken in self._ended or read + wanted - self._taken > self._current_window()
            or bool(self._paused or self._sender.returned) or self._sender.is_reader_behind()
            or (self._argument_bytes > _MIN_ARGUMENT_LIMIT and self._argument_bytes > self._argument_limit)
        )

    @functools.cached_property
    def _argument_limit(self) -> int:
        """Large arguments wait in this process and not in the cluster, so their limit follows this machine."""
        free = room.measure()
        return 0 if free == room.UNLIMITED else free // 4

    def _await_event(self) -> None:
        index, event = self._sender.events.get()
        if isinstance(event, Part) and event.response is None:
            heapq.heappush(self._paused, (index, event))
        elif event is not None:
            self._ended[index] = event  # type: ignore[assignment]

    def _take(self) -> Iterable[Any]:
        """Waits for the oldest call or run to end, and returns its outcomes."""
        # Two paused calls are sent for each result that is taken, so that the pace rises until the reader is behind.
        for _ in range(0 if self._sender.is_reader_behind() else min(2, len(self._paused))):
            self._resume()
        self._sender.send_returned()
        while self._taken not in self._ended:
            self._sender.send_returned(self._taken)
            if self._paused and self._paused[0][0] == self._taken:
                self._resume()
            self._await_event()
        ended = self._ended.pop(self._taken)
        if isinstance(ended, Call):
            self._taken += 1
            self._argument_bytes -= ended.argument_size
            self._sender.taken_bytes += ended.result_size
            return [self._outcome(ended.result, ended.error(FunctionNotFound))]
        items = runs.decode(ended)
        self._taken += len(items)
        self._sender.taken_bytes += len(ended)
        if tuple not in set(map(type, items)):
            return items
        return (self._outcome(runs.values_of(item)) if type(item) is tuple else item for item in items)

    def _resume(self) -> None:
        _, part = heapq.heappop(self._paused)
        part.deadline = self._sender.deadline()  # The time that a slow reader took is not the call's.
        self._sender.start(part)

    def _outcome(self, result: list[Value], error: Optional[Exception] = None) -> Any:
        try:
            if error:
                raise error
            return decode_result(self._sender.function, result)
        except Exception as raised:
            if self._return_exceptions:
                return raised
            raise
        finally:
            del error  # The error's traceback holds this frame, which must not hold the error.
