"""Prints what a file's decorators declare, as a hotpin.v1.Deploy in JSON: hotpin_describe.py FILE [NAME].

The deploying machine may lack the file's packages, its GPU and its data. So the file is run a statement at a time,
and one that fails is passed over unless it marks a function.
"""

from __future__ import annotations

import __future__
import ast
import json
import os
import sys
import traceback
import types
from typing import Any, Optional

from hotpin._dag import Dag, with_steps
from hotpin._errors import Invalid
from hotpin._function import Function
from hotpin._options import encode_options


def spellings(tree: ast.Module) -> set[str]:
    """Returns how the file would write hotpin's two decorators."""
    found = set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            for mark in ("function", "dag"):
                if isinstance(node, ast.Import) and alias.name == "hotpin":
                    found.add(f"{alias.asname or alias.name}.{mark}")
                elif getattr(node, "module", None) == "hotpin" and alias.name in (mark, "*"):
                    found.add(alias.asname or mark)
    return found


class Reader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.passed_over: list[BaseException] = []
        self.module = types.ModuleType(os.path.splitext(file)[0])
        self.module.__file__ = os.path.abspath(file)
        self.spellings: set[str] = set()

    def read(self) -> dict[str, Function[Any]]:
        with open(self.file, "rb") as source:
            tree = ast.parse(source.read(), self.file)
        self.spellings = spellings(tree)
        sys.modules.setdefault(self.module.__name__, self.module)
        for statement in tree.body if self.marks(tree) else ():
            if not isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                self.run(statement, needed=self.marks(statement))
            elif not self.run(statement, needed=False):
                self.run_without_body(statement.name, statement.decorator_list)
        for symbol, value in vars(self.module).items():
            if isinstance(value, types.FunctionType) and isinstance(getattr(value, "__wrapped__", None), Function):
                raise Invalid(f"{symbol} has a decorator above hotpin's, which must be the top one; swap them")
        return {symbol: value for symbol, value in vars(self.module).items() if isinstance(value, Function)}

    def marks(self, node: ast.AST) -> bool:
        names = (part for part in ast.walk(node) if isinstance(part, (ast.Name, ast.Attribute)))
        return any(ast.unparse(name) in self.spellings for name in names)

    def run(self, statement: ast.stmt, needed: bool) -> bool:
        try:
            code = compile(ast.Module([statement], []), self.file, "exec", __future__.annotations.compiler_flag)
            exec(code, vars(self.module))
        except (Exception, SystemExit) as error:
            if needed or isinstance(error, Invalid):
                raise
            self.passed_over.append(error)
            return False
        return True

    def run_without_body(self, name: str, decorators: list[ast.expr]) -> None:
        """Is for a definition that needs something missing, such as a base class."""
        stub: Any = ast.parse(f"def {name}(): pass").body[0]
        stub.decorator_list = [decorator for decorator in decorators if self.marks(decorator)] or decorators
        if decorators:
            self.run(stub, needed=self.marks(stub))

    def explain(self, error: BaseException) -> str:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.file]
        what = str(error) if isinstance(error, Invalid) else f"{type(error).__name__}: {error}"
        return f"{self.file}:{lines[-1]}: {what}" if lines else f"{self.file}: {what}"


def describe(file: str, functions: dict[str, Function[Any]], only: Optional[str]) -> list[dict[str, Any]]:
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
    reader = Reader(file)
    with os.fdopen(os.dup(1), "w") as answer, os.fdopen(os.dup(2), "w") as complaint, open(os.devnull, "w") as nowhere:
        for stream in (1, 2):  # What the file prints is shown when a replica loads it.
            os.dup2(nowhere.fileno(), stream)
        try:
            json.dump({"functions": describe(file, reader.read(), only)}, answer)
            status = 0
        except (Exception, SystemExit) as error:
            causes = reader.passed_over[:1] if isinstance(error, NameError) else []
            print(*map(reader.explain, [error, *causes]), sep="\nperhaps because of ", file=complaint)
            status = 1
    os._exit(status)  # The file may have started threads.


if __name__ == "__main__":
    main()
