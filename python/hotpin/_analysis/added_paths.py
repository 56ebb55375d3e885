"""Works out which folders a file adds to sys.path, without running the file."""

from __future__ import annotations

import ast
import contextlib
import os
import pathlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

# An expression is evaluated only if it uses no other attributes than these, none of which changes anything.
_ATTRIBUTES = {
    "path", "join", "dirname", "abspath", "realpath", "normpath", "pardir", "getcwd", "fspath",
    "Path", "parent", "parents", "resolve", "absolute", "joinpath", "as_posix", "cwd",
}


def added_paths(file: str, source: str) -> Iterator[tuple[str, bool, bool]]:
    """Yields each folder, whether it goes at the end of sys.path, and whether the file spells out an absolute path."""
    try:
        nodes = list(ast.walk(ast.parse(source))) if "sys.path" in source else []
    except (SyntaxError, ValueError):
        return
    names: dict[str, Any] = {
        "__builtins__": {}, "__file__": file, "str": str, "os": os, "pathlib": pathlib, "Path": pathlib.Path,
        "path": os.path, **{name: getattr(os.path, name) for name in _ATTRIBUTES if hasattr(os.path, name)},
    }
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    absolute = tuple(text for text in texts if text.startswith(os.sep) and text != os.sep)
    for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
        with contextlib.suppress(Exception):  # The value may be known only when the file runs.
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                names[node.targets[0].id] = _evaluate(node.value, names)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("sys.path.insert", "sys.path.append"):
                folder = os.fspath(_evaluate(node.args[-1], names))
                yield os.path.abspath(folder), len(node.args) == 1, folder.startswith(absolute)


def _evaluate(expression: ast.expr, names: dict[str, Any]) -> Any:
    if any(isinstance(node, ast.Attribute) and node.attr not in _ATTRIBUTES for node in ast.walk(expression)):
        raise ValueError("the expression may do more than make a path")
    return eval(ast.unparse(expression), names)
