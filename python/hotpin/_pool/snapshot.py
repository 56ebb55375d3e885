"""Pickles a pool's tasks, and the parts of the script that they need. `runner.py` describes parts."""

from __future__ import annotations

import concurrent.futures
import io
import pickle
import sys
from types import FunctionType
from typing import Any, Callable, Mapping, Optional

from .._pickles import dumps
from .._pickling.lookups import script_name
from .._pickling.pickler import Reducer, goes_by_value, make_pickler
from .._pickling.sending import ByValue
from .._script.settings import Setting, seeded_generators
from .runner import PROTOCOL, LiveWorker, Worker, attachment, definition

Initializer = Optional[tuple[Callable[..., object], tuple[Any, ...]]]


class Outdated(Exception):
    """A task uses a function or a class that the script has defined since the snapshot."""


class Snapshot:
    """The script's globals as they were bound at a pool's first task, which is how a pool's workers see them.

    It is the strategy for tasks. Each of the script's functions and classes is pickled when a task first needs it.
    """

    #: The class that runs the tasks.
    worker = Worker

    def __init__(self, initializer: Initializer = None) -> None:
        self.parts: list[bytes] = []
        self._globals = dict(vars(sys.modules["__main__"]))
        self._definitions = {name: value for name, value in self._globals.items() if script_name(value) == name}
        self._sent: set[str] = set()
        self._file, self._strategy = io.BytesIO(), ByValue(self._globals)
        self._pickler = make_pickler(self._file, self._strategy)
        if initializer:
            self._add_part(None, initializer)

    @property
    def code(self) -> list[Any]:
        """The code of all the script's functions, whose imports say which local modules its tasks may need."""
        members = (each for value in self._definitions.values() for each in (value, *vars(value).values()))
        return [*self._strategy.code, *(each.__code__ for each in members if isinstance(each, FunctionType))]

    def settings(self) -> list[Setting]:
        """Returns what a worker inherits beyond the state that every replica of the script gets."""
        return list(seeded_generators())

    def is_outdated(self) -> bool:
        """Reports whether the script has defined a function or a class again, as when a notebook's cell is edited."""
        main = vars(sys.modules["__main__"])
        return any(main.get(name, value) is not value for name, value in self._definitions.items())

    def pickle_task(self, function: object, args: list[Any], kwargs: Mapping[str, Any]) -> bytes:
        return dumps((function, args, kwargs), None, self, PROTOCOL)

    def reduce(self, value: Any, default: Reducer) -> Any:
        if name := script_name(value):
            if (top := name.partition(".")[0]) not in self._globals:
                raise Outdated
            if top not in self._sent:
                self._add_part(top, self._globals[top])
                self._sent.add(top)
            return definition, (name,)
        if isinstance(value, concurrent.futures.Future):
            raise TypeError("a future can be an argument, but not part of one; pass *futures, or its result()")
        if type(value).__module__ == "multiprocessing.connection":  # The worker fetches a copy of the pipe's end.
            return sys.modules["multiprocessing.connection"].reduce_connection(value)
        reduced = default(value)
        if isinstance(value, (type, FunctionType)) and goes_by_value(reduced):
            return pickle.loads, (dumps(value),)  # No pool could take it, so it sees the script as it is now.
        return reduced

    def _add_part(self, name: Optional[str], value: object) -> None:
        memo = self._pickler.memo.copy()
        try:
            self._pickler.dump((name, value))
            self.parts.append(self._file.getvalue())
        except BaseException:
            self._pickler.memo = memo  # No replica will see what it had pickled so far.
            raise
        finally:
            self._file.seek(0)
            self._file.truncate()


class LiveScript(Snapshot):
    """Takes the place of a snapshot for tasks that bring the script's code and globals with them, as joblib's do."""

    worker = LiveWorker

    def __init__(self) -> None:
        super().__init__()
        self._globals.clear()  # The workers may last as long as the script, and must not keep its old data alive.

    def settings(self) -> list[Setting]:
        return []  # joblib's own workers are not forks, so each draws different random numbers.

    def is_outdated(self) -> bool:
        return False


class Attached:
    """Stands in a task's pickle for one of its attachments."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return attachment, (self._index,)


class Pickled:
    """Stands for a lambda or a closure that many tasks call, so that it is pickled once."""

    def __init__(self, function: object) -> None:
        self._pickled = dumps(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)
