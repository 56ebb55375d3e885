"""A pool's tasks and results as they travel, and the code that runs a task in a replica."""

from __future__ import annotations

import concurrent.futures
import contextlib
import pickle
import sys
import traceback
from types import FunctionType
from typing import Any, Callable, ClassVar, Iterable, Mapping, NamedTuple, Optional, Union

from .._pickles import dumps
from .._pickling.pickler import Reducer, goes_by_value
from .._pickling.sending import ByValue, script_name
from .._worker.replies import MAX_PICKLE

# It is the protocol of a process pool. Under the next one, a read-only array would stay read-only.
_PROTOCOL = pickle.DEFAULT_PROTOCOL

_loaded: set[str] = set()  # In a replica, the script's definitions that tasks have brought.


class Worker:
    """Is the base of the class that a pool deploys, whose attributes bring the script's code with the bundle."""

    initializer: ClassVar[Optional[tuple[Callable[..., object], tuple[Any, ...]]]] = None
    first_function: ClassVar[tuple[object, ...]] = ()

    def __init__(self) -> None:
        if self.initializer:
            function, args = self.initializer
            function(*args)

    def __call__(self, task: bytes, *stored: object) -> bytes:
        return run(task, *stored)


class LargeError(NamedTuple):
    """Is a task's result in place of an exception that is too large for a call's error to carry."""

    error: Exception
    traceback: str


def run(task: bytes, /, *stored: object) -> bytes:
    """The stored values are those of the task's arguments that were a `Ref`."""
    try:
        function, args, kwargs, places = pickle.loads(task)
    except BaseException as cause:
        from concurrent.futures.process import BrokenProcessPool

        raise BrokenProcessPool(f"a task cannot be unpickled in its worker: {cause!r}") from cause
    for place, value in zip(places, stored):
        (args if isinstance(place, int) else kwargs)[place] = value
    try:
        return dumps(function(*args, **kwargs), strategy=_ByName(), protocol=_PROTOCOL)
    except Exception as error:
        with contextlib.suppress(Exception):
            if len(dumps(error)) > MAX_PICKLE:
                return dumps(LargeError(error, traceback.format_exc()), strategy=_ByName(), protocol=_PROTOCOL)
        raise
    finally:
        for stream in (sys.stdout, sys.stderr):
            if not getattr(stream, "closed", True):
                stream.flush()


def run_chunk(function: Callable[..., object], chunk: list[tuple[Any, ...]]) -> list[object]:
    return [function(*args) for args in chunk]


def definition(name: str, pickled: Optional[bytes]) -> object:
    """Returns one of the script's functions or classes, which is unpickled only the first time."""
    top, *path = name.split(".")
    main = vars(sys.modules["__main__"])
    if pickled and top not in _loaded:
        main.setdefault(top, pickle.loads(pickled))
        _loaded.add(top)
    found = main[top]
    for attribute in path:
        found = getattr(found, attribute)
    return found


class _ByName:
    """Is the strategy for a result. Only the script reads it, and that has its own functions and classes."""

    def __init__(self) -> None:
        self._others = ByValue()

    def reduce(self, value: Any, default: Reducer) -> Any:
        return script_name(value) or self._others.reduce(value, default)


class Snapshot:
    """The script's globals as they were at a pool's first task, which is how a pool's workers see them.

    It is the strategy for tasks. Each of the script's functions and classes is pickled once, with these globals.
    """

    def __init__(self) -> None:
        self._globals = dict(vars(sys.modules["__main__"]))
        self._definitions = {name: value for name, value in self._globals.items() if script_name(value) == name}
        self._deployed: set[str] = set()
        self._pickles: dict[str, Optional[bytes]] = {}

    def note_deployed(self, names: Iterable[str]) -> None:
        """Notes the globals that every replica has from its bundle."""
        self._deployed = set(names)
        self._pickles = dict.fromkeys(self._deployed)

    def is_outdated(self) -> bool:
        """Reports whether the script has defined a function or a class again, as when a notebook's cell is edited."""
        main = vars(sys.modules["__main__"])
        return any(main.get(name, value) is not value for name, value in self._definitions.items())

    def pickle_task(
        self, function: object, args: list[Any], kwargs: Mapping[str, Any], places: list[Union[int, str]]
    ) -> bytes:
        return dumps((function, args, kwargs, places), strategy=self, protocol=_PROTOCOL)

    def reduce(self, value: Any, default: Reducer) -> Any:
        if name := script_name(value):
            return definition, (name, self._pickle_definition(name.partition(".")[0]))
        if isinstance(value, concurrent.futures.Future):
            raise TypeError("a future can be an argument, but not part of one; pass *futures, or its result()")
        if type(value).__module__ == "multiprocessing.connection":  # The worker fetches a copy of the pipe's end.
            return sys.modules["multiprocessing.connection"].reduce_connection(value)
        reduced = default(value)
        if isinstance(value, (type, FunctionType)) and goes_by_value(reduced):
            return pickle.loads, (dumps(value),)  # No pool could take it, so it sees the script as it is now.
        return reduced

    def _pickle_definition(self, name: str) -> Optional[bytes]:
        if name not in self._pickles:
            value = self._definitions.setdefault(name, vars(sys.modules["__main__"])[name])
            self._globals[name] = value
            self._pickles[name] = dumps(value, strategy=ByValue(self._globals, omitted=self._deployed))
        return self._pickles[name]


class Pickled:
    """Stands for a lambda or a closure that many tasks call, so that it is pickled once."""

    def __init__(self, function: object) -> None:
        self._pickled = dumps(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)
