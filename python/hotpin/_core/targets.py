"""Builds the function or the class that a user has marked, for a replica or for `Function.local`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

METHOD_MARK = "__hotpin_method__"  # The attribute in which a marked method has its options. Stored pickles name it.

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
    if not callable(target) and not methods_of(target):
        raise TypeError(
            f"{name} cannot be called; deploy a function, or a class that has a __call__ method or a @hotpin.method"
        )
    return target  # type: ignore[no-any-return]


def methods_of(target: object) -> dict[str, dict[str, Any]]:
    """Returns the options of each marked method of a class or an instance. An override keeps its base's mark."""
    methods = {}
    for base in reversed((target if isinstance(target, type) else type(target)).__mro__):
        for name, value in vars(base).items():
            if (options := _mark_of(value)) is not None:
                methods[name] = options
    return dict(sorted(methods.items()))


def _mark_of(value: Any) -> dict[str, Any] | None:
    if type(value) in (staticmethod, classmethod):
        value = value.__func__
    try:  # An attribute may be a lazy object, which getattr would load, or a mock, which claims to have anything.
        return dict(object.__getattribute__(value, "__dict__")[METHOD_MARK])
    except Exception:
        return None
