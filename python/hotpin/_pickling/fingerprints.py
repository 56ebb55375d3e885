"""Digests by which a worker can tell whether a script has changed a value since the worker last received it."""

from __future__ import annotations

import sys
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from .pickler import Reducer, dump, goes_by_value
from .standard import reduce_process_local


class Fingerprint(NamedTuple):
    """A value's digest, and what was found while it was made. Only digests from one process can be compared."""

    digest: bytes
    #: The script's globals that the functions in the value use. Their values are not part of the digest.
    uses: set[str]
    #: The ids of the locks, and the like, that the value holds.
    process_locals: set[int]
    #: The ids of the objects in it that have only their identity, such as `MISSING = object()`.
    sentinels: set[int]


def fingerprint(value: object) -> Fingerprint:
    """Returns a value's fingerprint. It raises whatever pickling the value would."""
    import hashlib

    digest, outline = hashlib.blake2b(digest_size=12), _Outline()
    dump(value, SimpleNamespace(write=digest.update), outline, in_band=lambda buffer: digest.update(buffer.raw()))
    return Fingerprint(digest.digest(), outline.uses, outline.process_locals, outline.sentinels)


def is_from_script(function: FunctionType) -> bool:
    return function.__globals__ is vars(sys.modules["__main__"])


def _is_sentinel(value: object) -> bool:
    kind = type(value)
    is_bare = kind.__module__ == "__main__" and kind.__mro__[1:] == (object,) and getattr(value, "__dict__", None) == {}
    return kind is object or (is_bare and not {"__slots__", "__reduce__", "__getstate__"} & vars(kind).keys())


class _Outline:
    """A strategy whose pickle is hashed and never loaded. It stops at classes, and at the script's globals."""

    def __init__(self) -> None:
        self.uses: set[str] = set()
        self.process_locals: set[int] = set()
        self.sentinels: set[int] = set()

    def reduce(self, value: Any, default: Reducer) -> Any:
        if remade := reduce_process_local(value):
            self.process_locals.add(id(value))
            return remade
        if _is_sentinel(value):
            self.sentinels.add(id(value))
        reduced = default(value)
        if isinstance(value, type) and goes_by_value(reduced):
            return int, (id(value),)
        if type(value) is FunctionType and goes_by_value(reduced) and isinstance(reduced[2], tuple):
            attributes, parts = reduced[2]
            if is_from_script(value):
                self.uses.update(parts.pop("__globals__"))
            elif value.__module__ == "__main__":  # It is a decorator's wrapper, which goes without its globals.
                del parts["__globals__"]
            return list, (), None, iter([hash(value.__code__), attributes, parts])
        return reduced
