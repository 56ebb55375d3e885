"""Builds the function or the class that a user has marked, for a replica or for `Function.local`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

loading: str | None = None  # While a replica imports its function's file, this is that function's name.


def build(name: str, target: Any, init: object) -> Callable[..., Any]:
    """Returns what to call: a function as it is, or an instance of a class."""
    if isinstance(target, type):
        if isinstance(init, dict):
            target = target(**init)
        else:
            target = target(*(init if isinstance(init, (list, tuple)) else [] if init is None else [init]))
    elif init is not None:
        raise TypeError(f"init is for a class's constructor, and {name} is not a class; leave init out")
    if not callable(target):
        raise TypeError(f"{name} cannot be called; deploy a function, or a class that has a __call__ method")
    return target  # type: ignore[no-any-return]
