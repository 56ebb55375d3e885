"""Prints what a file's decorators declare, as a hotpin.v1.Deploy in JSON: hotpin_describe.py FILE [NAME].

The deploying machine may lack the file's packages, its GPU and its data, so the file is not imported. Only the
statements that its decorators and DAGs depend on are run.
"""

from __future__ import annotations

import ast
import json
import os
import sys
import traceback
import types
from typing import Any, Iterator, Optional

from hotpin._dag import Dag, with_steps
from hotpin._errors import Error, Invalid
from hotpin._function import Function
from hotpin._options import encode_options

Definition = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def evaluated(node: ast.AST) -> Iterator[ast.AST]:
    """Walks a statement, less the bodies of what it defines."""
    yield node
    for child in node.decorator_list if isinstance(node, Definition) else ast.iter_child_nodes(node):
        yield from evaluated(child)


def root(node: ast.AST) -> str:
    """Returns the name that an expression such as a.b[0].c() begins with."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def changes(statement: ast.stmt) -> set[str]:
    """Returns the names that a statement binds, or whose objects it appears to alter."""
    names = set()
    for node in evaluated(statement):
        if isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(root(node))
        elif isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute):
            names.add(root(node.value))
    return names


def marks(tree: ast.Module) -> dict[str, str]:
    """Returns how the file spells hotpin's two decorators, and which each is."""
    spellings = {}
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            for mark in ("function", "dag"):
                if isinstance(node, ast.Import) and alias.name == "hotpin":
                    spellings[f"{alias.asname or alias.name}.{mark}"] = mark
                elif getattr(node, "module", None) == "hotpin" and alias.name in (mark, "*"):
                    spellings[alias.asname or mark] = mark
    return spellings


def is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def declarations(tree: ast.Module) -> ast.Module:
    """Returns the statements that use a decorator, with what they depend on. A marked function loses its body."""
    spellings = marks(tree)

    def used(node: ast.AST) -> set[str]:
        words = (ast.unparse(part) for part in evaluated(node) if isinstance(part, (ast.Name, ast.Attribute)))
        return {spellings[word] for word in words if word in spellings}

    statements = [statement for statement in tree.body if not is_main_guard(statement)]
    for i, statement in enumerate(statements):
        if isinstance(statement, Definition) and used(statement) == {"function"}:
            stub: Any = ast.parse(f"def {statement.name}(): pass").body[0]
            stub.decorator_list = [decorator for decorator in statement.decorator_list if used(decorator)]
            statements[i] = ast.copy_location(stub, statement)
        elif isinstance(statement, ast.FunctionDef):  # Its annotations may name what is not installed here.
            statement.returns = None
            for parameter in ast.walk(statement.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
    chosen = {s for s in statements if used(s) or getattr(s, "module", None) == "__future__"}
    while True:
        needed = {node.id for statement in chosen for node in ast.walk(statement) if isinstance(node, ast.Name)}
        more = {s for s in statements if changes(s) & needed or getattr(s, "module", None) == "hotpin"} - chosen
        if not more:
            return ast.Module([s for s in statements if s in chosen], [])
        chosen |= more


def declared(file: str) -> dict[str, Function[Any]]:
    module = types.ModuleType(os.path.splitext(file)[0])
    module.__file__ = os.path.abspath(file)
    sys.modules.setdefault(module.__name__, module)
    with open(file, "rb") as source:
        exec(compile(declarations(ast.parse(source.read(), file)), file, "exec", dont_inherit=True), vars(module))
    return {symbol: value for symbol, value in vars(module).items() if isinstance(value, Function)}


def describe(file: str, only: Optional[str]) -> list[dict[str, Any]]:
    functions = declared(file)
    chosen = [function for symbol, function in functions.items() if only in (None, symbol)]
    specs: list[dict[str, Any]] = []
    for function, dag in with_steps(chosen, lambda _: True):
        if isinstance(function, Dag):
            specs.append({"name": function.name, "dag": dag})
            continue
        # One that a DAG reaches through an imported module is loaded by that module.
        symbols = [(file, symbol) for symbol, other in functions.items() if other is function]
        home = getattr(sys.modules.get(function.__module__), "__file__", file)
        path, symbol = symbols[0] if symbols else (os.path.relpath(home), getattr(function, "__name__"))
        if os.path.dirname(path):
            raise Invalid(
                f"{function.name} is in another folder; "
                f"import it by name, with `from {function.__module__} import {symbol}`"
            )
        options = encode_options(function._options)
        specs.append({"name": function.name, "file": path, "symbol": symbol, "options": options})
    return specs


def main() -> None:
    file, only = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.getcwd())
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # What the file prints is not part of it.
        try:
            json.dump({"functions": describe(file, only)}, answer)
        except Exception as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            what = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            sys.exit(f"{file}{f':{lines[-1]}' if lines else ''}: {what.strip()}")


if __name__ == "__main__":
    main()
