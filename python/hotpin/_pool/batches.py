"""Pickles the batches of one call of joblib's Parallel, and stores the arrays that they share."""

from __future__ import annotations

import os
import sys
import time
import weakref
from dataclasses import dataclass
from typing import Any, Optional

from .._cluster import Cluster
from .._core.payloads import LARGE
from .._core.shared import MIN_SIZE
from .._pickles import dumps
from .._pickling.pickler import Reducer
from .._pickling.sending import ByValue
from .._pickling.standard import Reduced
from .._store import Ref
from .runner import PROTOCOL, attachment

_TTL = 24 * 3600  # The seconds for which a script that is killed leaves its arrays behind.
_STORED_AT_ONCE = 512 << 10  # A shared array of this size is stored without waiting to see it again.


class Batches:
    """Takes an array to be unchanged for as long as it lasts itself, so each call of Parallel needs a new one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._is_first = True  # It is true until a batch has been pickled.
        self._arrays: dict[int, _Seen] = {}  # The arrays of earlier batches that still exist, by id.
        self._globals: dict[str, Any] = {}  # The script's globals, as they were bound when _by_value was made.
        self._by_value = ByValue()
        self._arguments: set[int] = set()  # The ids of the present batch's arguments.
        self._attachments: list[object] = []  # Those of the present batch.

    def pickle(self, batch: Any) -> tuple[bytes, list[object]]:
        """Returns a task that calls the batch, and the task's attachments."""
        self._follow_globals()
        self._arguments = {id(each) for _, args, kwargs in batch.items for each in (*args, *kwargs.values())}
        try:
            return dumps((batch, (), {}), None, self, PROTOCOL), self._attachments
        finally:
            self._is_first, self._attachments = False, []
            self._by_value.code.clear()

    def reduce(self, value: Any, default: Reducer) -> Any:
        if isinstance(value, Ref) and id(value) in self._arguments:
            return self._attach(value)
        if (numpy := sys.modules.get("numpy")) and type(value) in (numpy.ndarray, numpy.memmap):
            is_local = bool(self._cluster._session.default_python)
            if reduced := _reduce_mapped(numpy, value, is_local) or self._reduce_array(value):
                return reduced
        return self._by_value.reduce(value, default)

    def _reduce_array(self, array: Any) -> Reduced:
        if array.nbytes < LARGE or array.dtype.hasobject:
            return None
        if ref := self._stored(array):
            return self._attach(ref)
        return self._attach(_mappable(array)) if array.nbytes >= MIN_SIZE else None

    def _attach(self, value: object) -> Reduced:
        self._attachments.append(value)
        return attachment, (len(self._attachments) - 1,)

    def _stored(self, array: Any) -> Optional[Ref]:
        """Returns the array's copy in the cluster, or None if it is to travel with this batch."""
        key, arrays = id(array), self._arrays
        if key not in arrays:
            arrays[key] = _Seen(weakref.ref(array, lambda _: arrays.pop(key, None)))
        seen = arrays[key]
        needs_copy = time.time() > seen.stored_at + _TTL / 2  # A call may last longer than a stored value.
        if needs_copy and self._is_worth_storing(array.nbytes, seen.sent):
            seen.ref, seen.stored_at = self._cluster.put(_mappable(array), ttl=_TTL), time.time()
        seen.sent += array.nbytes
        return seen.ref

    def _is_worth_storing(self, size: int, sent: int) -> bool:
        """Weighs a write to disk against sending an array again, when so many bytes have been spent on it already."""
        # The first batch has the arrays that all tasks share.
        return sent >= MIN_SIZE or (self._is_first and size >= _STORED_AT_ONCE)

    def _follow_globals(self) -> None:
        """Keeps one strategy while no global is bound anew, because each strategy hashes the globals that it sends."""
        now = dict(vars(sys.modules["__main__"]))
        if any(now.get(name) is not value for name, value in self._globals.items()):
            self._by_value = ByValue()
        self._globals = now

    def close(self) -> None:
        """Lets go of the stored arrays. Each is freed when the last task that uses it has ended."""
        self._arrays.clear()


@dataclass
class _Seen:
    #: Its callback removes this entry, before another array can get the same id.
    array: weakref.ref[Any]
    #: The array's size, times the number of batches that have had it.
    sent: int = 0
    ref: Optional[Ref] = None
    stored_at: float = 0


def _mappable(array: Any) -> Any:
    """Returns the data as an array that a worker can map, and write to."""
    plain = sys.modules["numpy"].asarray(array)
    return plain if plain.flags.forc and plain.flags.writeable else plain.copy("A")


def _reduce_mapped(numpy: Any, array: Any, is_local: bool) -> Reduced:
    """Has the worker map the same file as a numpy.memmap does, since joblib's users collect their output that way.

    A read-only file is copied instead, unless the cluster is on this machine.
    """
    whole = array
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    if not getattr(whole, "filename", None) or whole.mode == "c" or not (whole.flags.writeable or is_local):
        return None
    if array is not whole:
        offset = array.ctypes.data - whole.ctypes.data
        return numpy.ndarray.__new__, (type(array), array.shape, array.dtype, whole, offset, array.strides)
    mode, order = "r+" if whole.flags.writeable else "r", "C" if whole.flags.c_contiguous else "F"
    return numpy.memmap, (os.fspath(whole.filename), whole.dtype, mode, whole.offset, whole.shape, order)
