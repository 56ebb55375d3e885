"""Reads what a file's decorators declare, on the machine that deploys it.

That machine may lack the file's packages, its GPU and its data. So the file, and the local modules that it imports, are
run a statement at a time, and one that fails is skipped unless it marks a function. Each replica then checks the
options that were read against its own.
"""

from __future__ import annotations

import __future__
import ast
import importlib.machinery
import os
import sys
import types

from .._core import shadowing, targets
from .._worker import load, option_checks, project
from .survey import Search

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from .._function import Function

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class MarkFailed(BaseException):
    """A statement that marks a function failed. No `except Exception` around an import hides this."""


def describe(file: str, symbol: str, path: list[str], fallback: list[str]) -> dict[str, Any]:
    """Returns a hotpin.v1.Deploy, with what a replica needs in order to check it, or else an error."""
    reader = Reader(needed=os.path.abspath(file) if symbol else None)
    try:
        if not _may_be_marked(file, symbol, Search(path, fallback)):
            return {}
        from .._method import encode_methods

        project.add_to_path(path, file)
        sys.path += fallback
        marked = _marked_in(module := reader.read(file))
        specs, read = _specs(file, marked, symbol)
        unmarked = {} if symbol in marked else encode_methods(vars(module).get(symbol))
    except (Exception, SystemExit, MarkFailed) as error:
        cause = error.__cause__ if isinstance(error, MarkFailed) and error.__cause__ else error
        causes = reader.skipped_errors[:1] if isinstance(cause, (NameError, ImportError, AttributeError)) else []
        return {"error": "\nperhaps because of ".join(reader.explain(each, file) for each in (cause, *causes))}
    skipped = reader.explain(reader.skipped_errors[0], file) if reader.skipped_errors else ""
    return {"deploy": {"functions": specs}, "unmarked": unmarked, "read": read, "passed_over": skipped}


def _may_be_marked(file: str, symbol: str, search: Search) -> bool:
    """Returns False for most files that use no decorator of hotpin's, so that those are not run here."""
    with open(file, "rb") as source:
        code = source.read()
    try:
        tree = ast.parse(code, file)
    except SyntaxError:
        if b"hotpin" in code:
            raise
        return False  # The file may be written for a later Python than this one.
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    if any(symbol == (alias.asname or alias.name) for node in imports for alias in node.names):
        return True
    search.follow([file])
    for text in search.sources.values():
        try:
            if "hotpin" in text and _uses_any(other := ast.parse(text), _decorator_names(other)):
                return True
        except (SyntaxError, ValueError):  # The file may never import this module, so it is no error yet.
            continue
    return False


def _decorator_names(tree: ast.Module) -> set[str]:
    """Returns how a file would write hotpin's decorators."""
    found = set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            for mark in ("function", "dag", "method"):
                if isinstance(node, ast.Import) and alias.name == "hotpin":
                    found.add(f"{alias.asname or alias.name}.{mark}")
                elif getattr(node, "module", None) == "hotpin" and alias.name in (mark, "*"):
                    found.add(alias.asname or mark)
    return found


def _uses_any(node: ast.AST, decorators: set[str]) -> bool:
    names = (part for part in ast.walk(node) if isinstance(part, (ast.Name, ast.Attribute)))
    return bool(decorators) and any(ast.unparse(name) in decorators for name in names)


class Reader:
    """An import hook that runs local modules a statement at a time."""

    def __init__(self, needed: str | None) -> None:
        self.needed = needed  # The only file whose marks must all be read, or None if every file's must.
        self.skipped_errors: list[BaseException] = []
        self.files: set[str] = set()

    def read(self, file: str) -> types.ModuleType:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        return load.import_file(load.module_name_for(file), file, self.loader)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.origin.endswith(".py") and not shadowing.is_installed(spec.origin):
            spec.loader = self.loader(name, spec.origin)
        return spec

    def loader(self, name: str, file: str) -> importlib.machinery.SourceFileLoader:
        self.files.add(file)
        return _StatementLoader(name, file, self.skipped_errors, strict=self.needed in (None, file))

    def explain(self, error: BaseException, file: str) -> str:
        import traceback

        from .._errors import Invalid

        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in self.files]
        what = str(error) if isinstance(error, Invalid) else f"{type(error).__name__}: {error}"
        where = f"{os.path.relpath(frames[-1].filename, project.ROOT)}:{frames[-1].lineno}" if frames else file
        return f"{where}: {what}"


class _StatementLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, file: str, skipped_errors: list[BaseException], strict: bool) -> None:
        super().__init__(name, file)
        self._skipped_errors, self._strict = skipped_errors, strict

    def exec_module(self, module: types.ModuleType) -> None:
        tree = ast.parse(self.get_data(self.path), self.path)
        decorators = _decorator_names(tree)
        for statement in tree.body:
            if not isinstance(statement, _DEFINITIONS):
                self._run(statement, module, needed=_uses_any(statement, decorators))
            elif not self._run(statement, module, needed=False):
                # The definition needs something missing, such as a base class, so its decorators get an empty one.
                stub = _stub_of(statement, decorators, module)
                if stub.decorator_list or isinstance(stub, ast.ClassDef):
                    self._run(stub, module, needed=_uses_any(stub, decorators))

    def _run(self, statement: ast.stmt, module: types.ModuleType, needed: bool) -> bool:
        from .._errors import Invalid

        try:
            code = compile(ast.Module([statement], []), self.path, "exec", __future__.annotations.compiler_flag)
            exec(code, vars(module))
        except (Exception, SystemExit) as error:
            if (needed and self._strict) or isinstance(error, Invalid):
                raise MarkFailed from error
            self._skipped_errors.append(error)
            return False
        return True


def _stub_of(definition: Any, decorators: set[str], module: types.ModuleType) -> Any:
    """Returns a definition with no code. It is a function, unless it stands for a class that has marked methods."""
    stub: Any = ast.parse(f"def {definition.name}(): pass").body[0]
    if isinstance(definition, ast.ClassDef):
        bases = [base for base in definition.bases if _has_methods(base, module)]
        members = [_stub_of(each, decorators, module) for each in definition.body if isinstance(each, _DEFINITIONS)]
        if (methods := [member for member in members if _uses_any(member, decorators)]) or bases:
            stub = ast.parse(f"class {definition.name}: pass").body[0]
            stub.bases, stub.body = bases, methods or stub.body
    ours = [decorator for decorator in definition.decorator_list if _uses_any(decorator, decorators)]
    stub.decorator_list = ours or definition.decorator_list
    return stub


def _has_methods(base: ast.expr, module: types.ModuleType) -> bool:
    try:
        found = eval(ast.unparse(base), vars(module))
    except Exception:
        return False
    return any(map(targets.methods_of, types.resolve_bases((found,))))


def _marked_in(module: types.ModuleType) -> dict[str, Function[Any]]:
    import inspect

    from .._errors import Invalid
    from .._function import Function

    marked = {symbol: value for symbol, value in vars(module).items() if issubclass(type(value), Function)}
    for symbol, value in vars(module).items():
        if symbol not in marked and issubclass(type(inspect.getattr_static(value, "__wrapped__", None)), Function):
            raise Invalid(f"{symbol} has a decorator above hotpin's, which must be the top one; swap them")
    return marked


def _specs(
    file: str, marked: dict[str, Function[Any]], only: str
) -> tuple[list[dict[str, Any]], dict[str, dict[str, str]]]:
    """Returns the JSON form of each hotpin.v1.Function, and by their names the fingerprints of their options."""
    from .._core.options import encode_options
    from .._dag import Dag, with_steps
    from .._method import encode_methods

    specs: list[dict[str, Any]] = []
    read = {}
    for function, dag in with_steps([each for symbol, each in marked.items() if only in ("", symbol)], lambda _: True):
        if isinstance(function, Dag):
            specs.append({"name": function.name, "dag": dag})
            continue
        symbols = [(file, symbol) for symbol, other in marked.items() if other is function]
        path, symbol = symbols[0] if symbols else _defining_file(function)
        encoded = encode_options(function._options) | encode_methods(function._target)
        specs.append({"name": function.name, "file": path, "symbol": symbol, "options": encoded})
        read[function.name] = option_checks.fingerprints(function._options)
    return specs, read


def _defining_file(function: Function[Any]) -> tuple[str, str]:
    """Returns the file and symbol of a function that a DAG reaches only through an imported module."""
    from .._errors import Invalid

    symbol = getattr(function, "__name__")
    file = os.path.abspath(getattr(sys.modules.get(function.__module__), "__file__", os.sep))
    if shadowing.is_installed(file) or not file.startswith(tuple(folder + os.sep for folder in project.import_path)):
        raise Invalid(
            f"{function.name} is outside the project; "
            f"import it by name, with `from {function.__module__} import {symbol}`"
        )
    return os.path.relpath(file, project.ROOT), symbol
