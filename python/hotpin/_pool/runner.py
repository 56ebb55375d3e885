"""Runs a pool's tasks in a replica.

The script's functions and classes come as *parts*: pickles that one pickler made in turn, and that one unpickler must
read in the same order. A later part can then refer to the very objects of an earlier one.

A task's *attachments* are values that travel beside its pickle, as arguments of the call, such as a stored value.
"""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import sys
import threading
import traceback
from contextvars import ContextVar
from typing import Any, Callable, NamedTuple, Optional

from .._pickles import dumps
from .._pickling.lookups import script_name
from .._pickling.pickler import Reducer, Strategy
from .._pickling.sending import ByValue
from .._worker.replies import MAX_PICKLE

#: A process pool uses this protocol. Under protocol 5, a read-only array would stay read-only.
PROTOCOL = pickle.DEFAULT_PROTOCOL

_attachments: ContextVar[tuple[object, ...]] = ContextVar("attachments")  # Those of the task that is being unpickled.


class PartsMissing:
    """The outcome of a task that did not run, since it came without a part that this replica lacks."""


class Raised(NamedTuple):
    """The outcome of a task whose exception a call's error cannot carry."""

    error: BaseException
    traceback: str
    #: It is true if the replica can run no task, because the initializer or a part failed.
    breaks_pool: bool = False


class Worker:
    """The class that a pool deploys. The bundle holds none of the script's data, so none of that is stored."""

    def __init__(self) -> None:
        import multiprocessing

        process: Any = multiprocessing.current_process()
        process.name, process._identity = f"HotpinProcess-{os.getpid()}", (os.getpid(),)
        self._parts = _Parts()

    def __call__(self, task: bytes, part_count: int, *more: Any) -> bytes:
        """Runs a task. more has the parts that it needs, any of which may be None, and then its attachments."""
        try:
            return dumps(self._outcome(task, more[:part_count], more[part_count:]), None, self._strategy(), PROTOCOL)
        finally:
            for stream in (sys.stdout, sys.stderr):
                if not getattr(stream, "closed", True):
                    stream.flush()

    def shutdown(self) -> None:
        """Does nothing. A replica that has this hook gets longer for its threads and exit handlers to finish."""

    def _strategy(self) -> Strategy:
        """Returns how to pickle one result."""
        return _ByName()

    def _outcome(self, task: bytes, parts: tuple[Optional[bytes], ...], attachments: tuple[object, ...]) -> object:
        if unready := self._parts.load(parts):
            return unready
        try:
            return _run_task(task, attachments)
        except Exception as error:
            with contextlib.suppress(Exception):
                if len(dumps(error)) > MAX_PICKLE:
                    return Raised(error, traceback.format_exc())
            raise


class LiveWorker(Worker):
    """Outlives the script's definitions, so a name here may not mean what it now means there."""

    def _strategy(self) -> Strategy:
        return ByValue()


class _Parts:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # It guards the fields below.
        self._count = 0
        self._failure: Optional[Raised] = None
        self._source = io.BytesIO()
        self._unpickler = pickle.Unpickler(self)

    def read(self, size: int) -> bytes:
        return self._source.read(size)

    def readline(self) -> bytes:
        return self._source.readline()

    def load(self, parts: tuple[Optional[bytes], ...]) -> object:
        """Loads the parts that are new here. Returns None, or if that fails the outcome of the task that needs them."""
        with self._lock:
            for part in parts[self._count:]:
                if part is None or self._failure:
                    return self._failure or PartsMissing()
                self._source = io.BytesIO(part)
                try:
                    self._apply(*self._unpickler.load())
                except BaseException as error:
                    self._failure = Raised(RuntimeError(repr(error)), traceback.format_exc(), breaks_pool=True)
                    return self._failure
                self._source, self._count = io.BytesIO(), self._count + 1
        return None

    @staticmethod
    def _apply(name: Optional[str], value: Any) -> None:
        """A part with no name is the initializer, with its arguments."""
        if name:
            vars(sys.modules["__main__"]).setdefault(name, value)
        else:
            value[0](*value[1])


def _run_task(task: bytes, attachments: tuple[object, ...]) -> object:
    token = _attachments.set(attachments)
    try:
        function, args, kwargs = pickle.loads(task)
    except BaseException as cause:
        from concurrent.futures.process import BrokenProcessPool

        raise BrokenProcessPool(f"a task cannot be unpickled in its worker: {cause!r}") from cause
    finally:
        _attachments.reset(token)
    return function(*args, **kwargs)


def attachment(index: int) -> object:
    """Returns one of the attachments of the task that is being unpickled."""
    return _attachments.get()[index]


def run_chunk(function: Callable[..., object], chunk: list[tuple[Any, ...]]) -> list[object]:
    return [function(*args) for args in chunk]


def definition(name: str) -> object:
    """Returns one of the script's functions or classes, by its dotted name."""
    found = sys.modules["__main__"]
    for attribute in name.split("."):
        found = getattr(found, attribute)
    return found


class _ByName:
    """The strategy for a result. The script's functions and classes go by name, since only the script reads it."""

    def __init__(self) -> None:
        self._others = ByValue()

    def reduce(self, value: Any, default: Reducer) -> Any:
        return script_name(value) or self._others.reduce(value, default)
