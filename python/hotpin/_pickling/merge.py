"""Gives an object that a worker has imported the state that it had in the script."""

from __future__ import annotations

import pickle
from typing import Any

_MISSING = object()


def merge(owner: object, name: str, value: Any) -> Any:
    """Makes an attribute of a module or a class equal to value, and returns the attribute.

    The object that is there stays where it can, because other modules may have imported it too.
    """
    own: Any = vars(owner).get(name, _MISSING)
    if type(own) is type(value):
        if own is value or _are_alike(own, value):
            return own
        if isinstance(own, list):
            own[:] = value
            return own
        if isinstance(own, (dict, set)):
            own.clear()
            own.update(value)
            return own
        if _is_plain_instance(own):
            vars(own).update(vars(value))
            return own
    setattr(owner, name, value)
    return value


def _are_alike(first: object, second: object) -> bool:
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except Exception:
        return False


def _is_plain_instance(value: object) -> bool:
    """Reports whether all of a value's state is in its `__dict__`."""
    return hasattr(value, "__dict__") and type(value).__new__ is object.__new__ and not hasattr(value, "__slots__")
