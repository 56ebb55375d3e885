"""Captures what a script may have changed in its own modules, as with `config.DEBUG = True`."""

from __future__ import annotations

import contextlib
import enum
import pickle
import re
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Iterator, Mapping

from .._pickles import dumps
from .._pickling.pickler import Reducer
from .._pickling.sending import ByValue

# Instances of these modules' classes are small, and are the same after a copy.
_VALUE_MODULES = {"argparse", "builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "types"}
_SET_TO_NONE = re.compile(rb"^\s*(\w+)\s*(?::[^=\n]+)?=\s*None\b", re.MULTILINE)


def module_states(modules: Mapping[str, ModuleType]) -> dict[str, list[bytes]]:
    """Returns, for each module, a pickle of each attribute's path and value.

    Nothing records which attributes the script has changed, so all plain data is taken. Anything else, such as a model,
    may be large and is left for the worker's own import to make, unless the module's source sets it to None.
    """
    return {name: list(_state(module, set(modules))) for name, module in modules.items()}


def _state(module: ModuleType, own_modules: set[str]) -> Iterator[bytes]:
    try:
        placeholders = {name.decode() for name in _SET_TO_NONE.findall(Path(module.__file__ or "").read_bytes())}
    except OSError:
        return
    for path, value in _attributes(module):
        with contextlib.suppress(Exception):
            yield dumps((path, value), strategy=ByValue() if path[-1] in placeholders else _PlainData(own_modules))


def _attributes(module: ModuleType) -> Iterator[tuple[tuple[str, ...], object]]:
    for name, value in _data(module):
        yield (name,), value
    for name, cls in list(vars(module).items()):
        if isinstance(cls, type) and cls.__module__ == module.__name__ and not issubclass(cls, enum.Enum):
            yield from (((name, attribute), value) for attribute, value in _data(cls))


def _data(owner: object) -> Iterator[tuple[str, object]]:
    """Leaves out definitions, but not a function of the script that has been put in the place of one."""
    for name, value in list(vars(owner).items()):
        is_definition = isinstance(value, (type, ModuleType)) or hasattr(type(value), "__get__")
        if not name.startswith("__") and (not is_definition or getattr(value, "__module__", None) == "__main__"):
            yield name, value


class _PlainData(ByValue):
    """Refuses to pickle an instance of a library's class."""

    def __init__(self, own_modules: set[str]) -> None:
        super().__init__()
        self._allowed = own_modules | _VALUE_MODULES | {"__main__"}

    def reduce(self, value: Any, default: Reducer) -> Any:
        module = type(value).__module__
        if getattr(value, "__module__", None) == "__main__" and isinstance(value, (type, FunctionType)):
            return pickle.loads, (dumps(value),)  # The script's code may use anything.
        if not isinstance(value, type) and module not in self._allowed and module.partition(".")[0] != "pathlib":
            raise TypeError(f"a {type(value).__name__} is not plain data")
        if isinstance(value, FunctionType) and default(value) is not NotImplemented:
            raise TypeError(f"the worker's own import makes {value.__qualname__}, with the module's real globals")
        return super().reduce(value, default)
