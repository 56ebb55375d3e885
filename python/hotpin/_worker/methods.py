"""What a replica's calls may call: the function itself, which has the number 0, and its marked methods, from 1."""

from __future__ import annotations

from .._core.targets import methods_of
from . import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def batch_sizes(settings: dict[str, Any]) -> dict[str, int]:
    """Returns the batch size of each method, in the order of their numbers. The function itself has an empty name."""
    return {"": settings["batch_size"], **{each["name"]: each["batch_size"] for each in settings.get("methods", ())}}


def code_of(target: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns what a call of each name would run, for a target that may be a class or may have been built."""
    code = {name: getattr(target, name) if name else target for name in batch_sizes(settings)}
    return code if len(code) == 1 or _is_callable(target) else {name: code[name] for name in code if name}


def _is_callable(target: object) -> bool:
    return any("__call__" in vars(each) for each in target.__mro__) if isinstance(target, type) else callable(target)


def check(target: object, settings: dict[str, Any]) -> None:
    """Refuses a target whose methods are not those that its deploy read, or that cannot take its batches."""
    sizes = batch_sizes(settings)
    here = {name: options.get("batch_size", 0) for name, options in methods_of(target).items()}
    if _describe(here) != _describe(sizes):
        raise TypeError(
            f"its methods are {_describe(here)} here, but were {_describe(sizes)} where it was deployed; "
            "mark the class with hotpin.function, and deploy it from where its file runs"
        )
    code = code_of(target, settings)
    if sizes[""] and "" not in code:
        raise TypeError("its batch_size is for __call__, which it lacks; use @hotpin.method(batch_size=...) instead")
    for name in code:
        if sizes[name] and kinds.is_generator(code[name]):
            generator = f"the generator {name}" if name else "a generator"
            raise TypeError(f"{generator} cannot have a batch_size; return a list, with one result for each call")


def _describe(sizes: dict[str, int]) -> str:
    return ", ".join(name + " (batched)" * bool(size) for name, size in sorted(sizes.items()) if name) or "none"
