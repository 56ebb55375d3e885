"""Finds the script's functions, classes and other globals by their names."""

from __future__ import annotations

import dis
import re
import sys
from types import CodeType, FunctionType
from typing import Any, Iterator, Optional

# Code that has one of these names may find any of the script's functions and classes.
_FINDS_DEFINITIONS = {"globals", "modules", "__subclasses__", "get_type_hints"}
_UNPICKLERS = {"pickle", "joblib", "torch"}


def script_name(value: Any) -> Optional[str]:
    """Returns the dotted name by which the script has a function or a class, if it has one."""
    if not callable(value) or getattr(value, "__module__", None) != "__main__":
        return None
    found: object = sys.modules["__main__"]
    name = str(getattr(value, "__qualname__", ""))
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is value else None


def unnamed_globals(function: FunctionType) -> Iterator[str]:
    """Yields the globals that a function may use without naming them, as with `globals()[key]` or `eval("RATE")`."""
    codes = list(_nested(function.__code__))
    names = {name for code in codes for name in code.co_names}
    finds_any = not _FINDS_DEFINITIONS.isdisjoint(names)
    unpickles = bool(names & _UNPICKLERS and names & {"load", "loads"})
    text = " ".join(each for code in codes for each in code.co_consts if isinstance(each, str))
    # A query of pandas marks a variable with @.
    words = set(re.findall(r"\w+" if finds_any or _evaluates(codes, names) else r"(?<=@)\w+", text))
    if finds_any or unpickles or words:
        for name, value in list(function.__globals__.items()):
            is_findable = finds_any or (unpickles and isinstance(value, type))
            is_hint = "get_type_hints" in names and type(value).__module__ == "typing"
            if not name.startswith("__") and (name in words or is_hint or (is_findable and script_name(value) == name)):
                yield name


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _evaluates(codes: list[CodeType], names: set[str]) -> bool:
    """Tells the built-in `eval` from a method of that name, such as a model's."""
    wanted = names & {"eval", "exec"}
    instructions = (each for code in codes for each in dis.get_instructions(code))
    return bool(wanted) and any(each.opname == "LOAD_GLOBAL" and each.argval in wanted for each in instructions)
