"""Pickles small lists, tuples and dicts of built-in values, several times sooner than a pickler for anything can."""

from __future__ import annotations

import pickle

_CONTAINERS = frozenset({list, tuple, dict})
_MAX_SIZE = 32 << 10


class _NotPlain(Exception):
    pass


class _Pickler(pickle.Pickler):
    def reducer_override(self, _: object) -> object:
        """Is asked about every object that is not of a built-in type."""
        raise _NotPlain


class _File:
    """Takes one small write. The pickler makes a single one unless the pickle is large."""

    data = b""

    def write(self, data: bytes) -> None:
        if self.data or len(data) > _MAX_SIZE:
            raise _NotPlain
        self.data = bytes(data)


def dumps(value: object) -> bytes | None:
    """Returns None for any other value, having run none of its code."""
    if type(value) not in _CONTAINERS:
        return None
    try:
        _Pickler(file := _File(), 5).dump(value)
    except Exception:  # If the value cannot be pickled at all, the other pickler says why.
        return None
    return file.data
