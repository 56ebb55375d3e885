"""Gives objects that a worker has imported the state that they had in the script."""

from __future__ import annotations

import pickle
from typing import Any

_MISSING = object()


class Merger:
    """Updates the worker's objects in place where it can, because other modules may have imported them too.

    Use one Merger for values that came in one pickle, so that those which were one object in the script stay so.
    """

    def __init__(self) -> None:
        self._merged: dict[int, tuple[object, object]] = {}  # By a value's id: the value, and its counterpart.
        self._taken: set[int] = set()  # The ids of the worker's objects that are such counterparts.

    def set(self, owner: object, name: str, value: object) -> Any:
        """Makes an attribute of a module or a class equal to value, and returns the attribute."""
        own = vars(owner).get(name, _MISSING)
        if (merged := self._merge(own, value)) is not own:
            setattr(owner, name, merged)
        return merged

    def _merge(self, own: Any, value: Any) -> Any:
        if id(value) in self._merged:
            return self._merged[id(value)][1]
        if type(own) is not type(value) or own is value or id(own) in self._taken:
            return value
        is_mutable = isinstance(own, (list, dict, set)) or _is_plain_instance(own)
        if not is_mutable and not _are_alike(own, value):
            return value
        self._merged[id(value)] = value, own
        self._taken.add(id(own))
        if isinstance(own, list):
            paired = zip([*own, *[_MISSING] * len(value)], value)
            own[:] = [self._merge(old if _are_alike(old, new) else _MISSING, new) for old, new in paired]
        elif isinstance(own, set):
            own.intersection_update(value)
            own.update(value)
        elif isinstance(own, dict):
            self._merge_items(own, value)
        elif is_mutable:
            self._merge_items(vars(own), vars(value))
        return own

    def _merge_items(self, own: dict[Any, Any], value: dict[Any, Any]) -> None:
        items = [(key, self._merge(own.get(key, _MISSING), each)) for key, each in value.items()]
        own.clear()
        for key, each in items:
            own[key] = each


def _are_alike(first: object, second: object) -> bool:
    if type(first) is not type(second) or isinstance(first, (int, float, str)):  # Those have no identity to keep.
        return False
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except Exception:
        return False


def _is_plain_instance(value: object) -> bool:
    """Reports whether all of a value's state is in its `__dict__`."""
    return hasattr(value, "__dict__") and type(value).__new__ is object.__new__ and not hasattr(value, "__slots__")
