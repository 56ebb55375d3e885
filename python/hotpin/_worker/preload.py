"""Finds the libraries that a function's file begins by importing, without running any of it."""

from __future__ import annotations

import _ast
import os
import sys
from importlib.machinery import PathFinder

from .._core import shadowing
from . import project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Generator, Iterator

    Import = tuple[str, list[str]]  # A module, and the names that are taken from it.

_INERT = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Pass)
SENT_LIBRARY = "cloudpickle"  # It travels in the bundle of each pickled function.


def libraries(file: str) -> Iterator[Import]:
    """Yields the imports up to the first statement that does anything, which may be meant to precede the next."""
    seen: set[str] = set()
    if file.endswith(".pickle"):
        file += ".imports"
    if project.is_in_package(file):
        yield from _walk_module(project.module_name(file), [], seen)
    elif os.path.exists(file):
        yield from _walk(os.path.abspath(file), "", seen)


def _walk(path: str, package: str, seen: set[str]) -> Generator[Import, None, bool]:
    """Yields a file's imports, and those of the bundle's modules that it imports. Returns whether it read them all."""
    seen.add(path)
    with open(path, "rb") as file:
        source = file.read()
    for statement in compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True).body:
        wanted: list[Import] = []
        if isinstance(statement, _ast.Import):
            wanted = [(alias.name, []) for alias in statement.names]
        elif isinstance(statement, _ast.ImportFrom):
            base = package.rsplit(".", statement.level - 1)[0] if statement.level else None
            wanted = [(".".join(filter(None, (base, statement.module))), [alias.name for alias in statement.names])]
        elif not _is_inert(statement):
            return False
        for module, names in wanted:
            top = module.partition(".")[0]
            if shadowing.is_shadowed(top):  # Which of the two has the name depends on the order of imports.
                return False
            if top in sys.modules or top == SENT_LIBRARY or not _find([top]):
                yield module, names
            elif not (yield from _walk_module(module, names, seen)):
                return False
            if module == "hotpin":  # Its decorator would otherwise load in each replica.
                yield "hotpin._function", []
    if b"async def" in source:
        yield "hotpin._worker.eventloop", []
    return True


def _walk_module(module: str, names: list[str], seen: set[str]) -> Generator[Import, None, bool]:
    """Walks the files that importing names from one of the bundle's modules would run, in their order."""
    parts = module.split(".")
    for dotted in [*(parts[:depth + 1] for depth in range(len(parts))), *([*parts, name] for name in names)]:
        if not (place := _find(dotted)):
            if len(dotted) <= len(parts):  # It is compiled, or missing. A name that is taken need not be a module.
                return False
        elif place.endswith(".py") and place not in seen:
            package = dotted if place.endswith("__init__.py") else dotted[:-1]
            if not (yield from _walk(place, ".".join(package), seen)):
                return False
    return True


def _find(dotted: list[str]) -> str | None:
    """Returns the source file of one of the bundle's modules, or the folder of a namespace package."""
    folders = project.import_path
    if project.sibling_path and not PathFinder.find_spec(dotted[0], sys.path[:sys.path.index(project.sibling_path[0])]):
        folders = folders + project.sibling_path
    stems = [os.path.join(folder, *dotted) for folder in folders]
    files = (stem + ending for stem in stems for ending in ("/__init__.py", ".py") if os.path.isfile(stem + ending))
    return next(files, None) or next((stem for stem in stems if os.path.isdir(stem)), None)


def _is_inert(statement: _ast.stmt) -> bool:
    if isinstance(statement, _ast.ClassDef):
        return all(map(_is_inert, statement.body))
    if isinstance(statement, _ast.Assign) and not all(isinstance(target, _ast.Name) for target in statement.targets):
        return False
    is_constant = isinstance(statement, (_ast.Expr, _ast.Assign)) and isinstance(statement.value, _ast.Constant)
    return is_constant or isinstance(statement, _INERT)
