"""Finds the libraries that a function's file begins by importing, without running any of it."""

from __future__ import annotations

import _ast
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generator, Iterator

    Import = tuple[str, list[str]]  # A module, and the names that are taken from it.

_INERT = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Pass)
SENT_LIBRARY = "cloudpickle"  # It travels in the bundle of each pickled function.


def libraries(file: str) -> Iterator[Import]:
    """Stops at the first statement that does anything, since that may be meant to come before the next import."""
    if file.endswith(".pickle"):
        file += ".imports"
    if os.path.exists(file):
        yield from _walk(os.path.abspath(file), set())


def _walk(path: str, seen: set[str]) -> Generator[Import, None, bool]:
    """Follows the file's siblings too, and returns whether it came to the end."""
    seen.add(path)
    with open(path, "rb") as file:
        source = file.read()
    for statement in compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True).body:
        wanted: list[Import] = []
        if isinstance(statement, _ast.Import):
            wanted = [(alias.name, []) for alias in statement.names]
        elif isinstance(statement, _ast.ImportFrom) and statement.module and not statement.level:
            wanted = [(statement.module, [alias.name for alias in statement.names])]
        elif not _is_inert(statement):
            return False
        for module, names in wanted:
            top = module.partition(".")[0]
            sibling = os.path.join(os.path.dirname(path), top)
            if top in sys.modules or top == SENT_LIBRARY or not any(map(os.path.exists, (sibling, sibling + ".py"))):
                yield module, names
            elif os.path.isdir(sibling):
                return False
            elif sibling + ".py" not in seen and not (yield from _walk(sibling + ".py", seen)):
                return False
            if module == "hotpin":  # Its decorator would otherwise load in each replica.
                yield "hotpin._function", []
    if b"async def" in source and len(seen) == 1:
        yield "hotpin._worker.eventloop", []
    return True


def _is_inert(statement: _ast.stmt) -> bool:
    if isinstance(statement, _ast.ClassDef):
        return all(map(_is_inert, statement.body))
    if isinstance(statement, _ast.Assign) and not all(isinstance(target, _ast.Name) for target in statement.targets):
        return False
    is_constant = isinstance(statement, (_ast.Expr, _ast.Assign)) and isinstance(statement.value, _ast.Constant)
    return is_constant or isinstance(statement, _INERT)
