"""The mark that lets a class's method be called in a cluster."""

from __future__ import annotations

import difflib
import functools
from typing import Any, Callable, Optional, TypeVar, overload

from ._core import targets
from ._core.options import Duration, encode_options
from ._errors import FunctionNotFound, Invalid

F = TypeVar("F")

#: The names that a method cannot have, each with what has it already.
TAKEN_NAMES = {
    **dict.fromkeys(("local", "map", "name", "options", "stream", "submit"), "an attribute of every hotpin.Function"),
    **dict.fromkeys(("check_health", "shutdown"), "a hook that the replica calls itself"),
}


@overload
def method(target: F, /) -> F: ...
@overload
def method(*, batch_size: Optional[int] = None, batch_wait: Optional[Duration] = None) -> Callable[[F], F]: ...


def method(target: Any = None, /, **options: Any) -> Any:
    """Marks a method of a class, so that callers of the deployed class can call it, as in `model.explain(x)`.

    Within the class it is still a plain method. Its only options are `batch_size` and `batch_wait`.
    """
    if others := sorted(options.keys() - {"batch_size", "batch_wait"}):
        raise Invalid(
            f"a method has no option {others[0]!r}, but only batch_size and batch_wait; "
            "the other options belong to the class, in hotpin.function"
        )
    if target is None:
        return functools.partial(method, **options)
    function = getattr(target, "__func__", target)  # A staticmethod or a classmethod is pickled as its function.
    if not callable(function) or not hasattr(function, "__dict__"):
        raise Invalid(f"{target!r} is not a method; options are keywords, as in method(batch_size=32)")
    setattr(function, targets.METHOD_MARK, encode_options(options))
    return target


def encode_methods(target: object) -> dict[str, Any]:
    """Returns the part of a hotpin.v1.Options, in its JSON form, that lists a class's marked methods."""
    methods = targets.methods_of(target)
    for name in methods:
        if name == "__call__":
            raise Invalid("__call__ needs no @hotpin.method; remove that, and give its batch_size to hotpin.function")
        if name.startswith("_"):
            raise Invalid(f"the method {name} cannot be marked, since its name is private; remove its first '_'")
        if name in TAKEN_NAMES:
            raise Invalid(f"the method {name} cannot be marked, since {name} is {TAKEN_NAMES[name]}; rename it")
    return {"methods": [{"name": name, **options} for name, options in methods.items()]} if methods else {}


class MethodNotFound(FunctionNotFound, AttributeError):
    """A function has no method of that name. It is an AttributeError too, so that `hasattr` works."""


def no_method(function: str, name: str, methods: list[str]) -> MethodNotFound:
    close = difflib.get_close_matches(name, methods, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"its methods are {', '.join(methods) or 'none'}"
    return MethodNotFound(f"{function} has no method {name!r}; {hint}")
