"""Pickles the batches of one call of joblib's Parallel, and stores the large arrays that they share."""

from __future__ import annotations

import os
import sys
import time
import weakref
from typing import Any, NamedTuple, Optional

from .._cluster import Cluster
from .._core.shared import MIN_SIZE
from .._pickles import dumps
from .._pickling.pickler import Reducer
from .._pickling.sending import ByValue
from .._store import Ref
from .runner import PROTOCOL, attachment

_TTL = 24 * 3600  # The seconds for which a script that is killed leaves its arrays behind.


class Batches:
    """Takes an array to be unchanged for as long as it lasts itself, so each call of Parallel needs a new one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._is_first = True  # It is true until a batch has been pickled.
        self._arrays: dict[int, _Seen] = {}  # The large arrays of earlier batches that still exist, by id.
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
            if mapped := _reduce_mapped(numpy, value, is_local=bool(self._cluster._session.default_python)):
                return mapped
            if value.nbytes >= MIN_SIZE and not value.dtype.hasobject:
                return self._attach(self._stored(value) or _contiguous(value))
        return self._by_value.reduce(value, default)

    def _attach(self, value: object) -> tuple[Any, ...]:
        self._attachments.append(value)
        return attachment, (len(self._attachments) - 1,)

    def _stored(self, array: Any) -> Optional[Ref]:
        """Returns the array's copy in the cluster, or None if it probably belongs to this batch alone.

        Arrays that all tasks share are in the first batch. Any other is stored only once a second batch has it.
        """
        key, arrays = id(array), self._arrays
        seen = arrays.get(key)
        if seen and seen.ref and time.time() < seen.stored_at + _TTL / 2:
            return seen.ref
        ref = self._cluster.put(_contiguous(array), ttl=_TTL) if seen or self._is_first else None
        arrays[key] = _Seen(weakref.ref(array, lambda _: arrays.pop(key, None)), ref, time.time())
        return ref

    def _follow_globals(self) -> None:
        """Keeps one strategy while no global is bound anew, because each strategy hashes the globals that it sends."""
        now = dict(vars(sys.modules["__main__"]))
        if any(now.get(name) is not value for name, value in self._globals.items()):
            self._by_value = ByValue()
        self._globals = now

    def close(self) -> None:
        """Lets go of the stored arrays. Each is freed when the last task that uses it has ended."""
        self._arrays.clear()


class _Seen(NamedTuple):
    #: Its callback removes this entry, before another array can get the same id.
    array: weakref.ref[Any]
    ref: Optional[Ref]
    stored_at: float


def _contiguous(array: Any) -> Any:
    """Returns the data in a form that a worker can map. It would have to unpickle a copy of any other."""
    plain = sys.modules["numpy"].asarray(array)
    return plain if plain.flags.forc else plain.copy()


def _reduce_mapped(numpy: Any, array: Any, is_local: bool) -> Optional[tuple[Any, ...]]:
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
