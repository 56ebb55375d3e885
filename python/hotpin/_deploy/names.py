"""Keeps a function whose name was only inferred from replacing a different one."""

from __future__ import annotations

import inspect
import itertools
import logging
from types import FunctionType
from typing import Any

from .._core.request import Body
from .._errors import Conflict, FunctionNotFound
from .._function import Function
from .._session.session import Session

_log = logging.getLogger("hotpin")


class Names:
    """Remembers the code that one connection has deployed under each name."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._targets: dict[str, object] = {}

    def choose(self, function: Function[Any]) -> None:
        """Renames a function that nobody has a handle to yet, if a different one has its inferred name."""
        numbered = (f"{function.name}-{number}" for number in itertools.count(2))
        name = next(name for name in itertools.chain([function.name], numbered) if self._may_take(name, function))
        if name != function.name and name not in self._targets:
            _log.warning("another function is named %s, so this one is %s; name= chooses", function.name, name)
        function.name = name

    def check(self, function: Function[Any]) -> None:
        if not self._may_take(function.name, function):
            raise Conflict(
                f"a different function is already deployed as {function.name}; give this one another name=, "
                f"or name={function.name!r} to replace it"
            )
        if function._name_is_inferred and self._came_from_a_file(function.name):
            raise Conflict(
                f"{function.name} was deployed from a file, and its callers may rely on it; use "
                f"cluster.lookup({function.name!r}) to call it, another name= for this one, or name={function.name!r} "
                "to replace it"
            )

    def record(self, function: Function[Any]) -> None:
        self._targets[function.name] = function._target

    def forget(self, name: str) -> None:
        self._targets.pop(name, None)

    def _may_take(self, name: str, function: Function[Any]) -> bool:
        if not function._name_is_inferred or name not in self._targets:
            return True
        return _is_new_version(self._targets[name], function._target)

    def _came_from_a_file(self, name: str) -> bool:
        try:
            spec = self._session.ask_for("function", Body("lookup", name=name), missing=FunctionNotFound)
        except FunctionNotFound:
            return False
        return bool(spec.get("from_file")) or not spec.get("file", ".pickle").endswith(".pickle")


def _is_new_version(old: Any, new: Any) -> bool:
    """Reports whether new is old itself, or its definition run again, as when a notebook's cell is edited.

    Two closures that one factory made, or the methods of two objects, are different functions.
    """
    if old is new or (inspect.isroutine(new) and old == new):
        return True
    old, new = (inspect.unwrap(each) if type(each) is not type else each for each in (old, new))
    place = [(getattr(each, "__module__", None), getattr(each, "__qualname__", "<locals>")) for each in (old, new)]
    if place[0] != place[1] or "<locals>" in place[0][1]:
        return False
    if isinstance(old, FunctionType) and isinstance(new, FunctionType):
        return old.__code__ is not new.__code__
    return isinstance(old, type) and isinstance(new, type)
