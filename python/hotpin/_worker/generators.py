"""Bounds the memory that a generator's items take, whether they are streamed or gathered into one result."""

from __future__ import annotations

import pickle
import sys
from collections import deque
from types import FunctionType

from .._core import payloads, room
from . import calls, replies, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._core.payloads import Value
    from .calls import Call

_WINDOW_ITEMS, _WINDOW_BYTES = 16, 64 << 20
# A lower limit on payloads does not lower this one, since small items take far more memory than their encoding.
_MIN_GATHER_LIMIT = 256 << 20
_POINTER_SIZE, _OBJECT_SIZE = 8, 32


class Window:
    """Sends a stream's items, and follows those that the caller has yet to take."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._sizes: deque[int] = deque()

    def send(self, item: object) -> None:
        values = replies.encode(self._call, item)
        self._sizes.append(payloads.size(values))
        wire.send(wire.frame(wire.CHUNK, self._call.id, values))

    def is_full(self) -> bool:
        return len(self._sizes) >= _WINDOW_ITEMS or sum(self._sizes) >= _WINDOW_BYTES

    def record_credit(self, credit: list[Value] | None) -> None:
        """Takes what the call was delivered, which is None if it was cancelled."""
        if credit is None:
            raise calls.Interrupted
        self._sizes.popleft()


class Gatherer:
    """Collects the items for a caller that does not stream."""

    def __init__(self, call: Call) -> None:
        self._call, self._limit = call, max(calls.settings["max_buffered"], _MIN_GATHER_LIMIT)
        self._items: list[Any] = []
        self._size, self._next_check = 0, room.MIN_SIZE
        self._scale: _Scale | None = None

    def add(self, item: object) -> None:
        self._items.append(item)
        self._size += _POINTER_SIZE + self._weigh(item)
        if self._size > self._next_check:
            self._check()

    def encode(self) -> list[Value]:
        items, self._scale = self._items, None
        if replies.prefers_json(self._call) and items and all(isinstance(item, bytes) for item in items):
            if not room.fits(self._size):
                raise self._no_room()
            return replies.encode(self._call, b"".join(items))
        return replies.encode(self._call, items)

    def _weigh(self, item: object) -> int:
        if type(item) is bytes or type(item) in payloads.SCALARS:
            return sys.getsizeof(item)
        self._scale = self._scale or _Scale()
        return self._scale.weigh(item)

    def _check(self) -> None:
        if self._size > self._limit:
            raise replies.Oversize(
                f"the generator's items take over {self._limit >> 20:,} MiB, which is the most that is gathered into "
                "one result; stream the call, or raise --max-payload"
            )
        if not room.fits(2 * room.MIN_SIZE):
            raise self._no_room()
        self._next_check = min(self._size + room.MIN_SIZE, self._limit)

    def _no_room(self) -> Exception:
        return replies.Oversize(
            f"the generator's items take {self._size >> 20:,} MiB, and there is no memory for more; stream the call"
        )


class _Scale:
    """Estimates the memory of items by pickling them to nowhere, which finds even the data that an extension holds.

    Data that several items share is counted once.
    """

    def __init__(self) -> None:
        self._written = _Counter()
        self._visited: list[object] = []
        self._pickler = _CodelessPickler(self._written, 5)
        self._pickler.persistent_id = self._visited.append  # type: ignore[assignment]

    def weigh(self, item: object) -> int:
        self._written.size = 0
        try:
            self._pickler.dump(item)
        except Exception:  # The item may still be JSON. If not, encoding the result reports that.
            self._written.size += sys.getsizeof(item)
        size = self._written.size + _OBJECT_SIZE * len(self._visited)
        self._visited.clear()
        return size


class _Counter:
    size = 0

    def write(self, data: Any) -> None:
        self.size += memoryview(data).nbytes


class _CodelessPickler(pickle.Pickler):
    """Leaves out functions and classes, since pickle refuses those that it cannot import."""

    def reducer_override(self, value: object) -> Any:
        return (tuple, ()) if isinstance(value, (type, FunctionType)) and value is not tuple else NotImplemented
