"""Captures what a script may have changed in its own modules, as with `config.DEBUG = True`."""

from __future__ import annotations

import ast
import enum
import functools
import pickle
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Iterator, Mapping, Optional

from .._core.payloads import SCALARS
from .._pickles import dumps
from .._pickling.pickler import Reducer, Strategy, dump
from .._pickling.sending import ByValue

# Instances of these modules' classes are small, and are the same after a copy.
_VALUE_MODULES = {"argparse", "builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "re", "types"}
_CONTAINERS = {"dict", "list", "set", "defaultdict", "deque", "OrderedDict"}

AttributePath = tuple[str, ...]


def module_states(modules: Mapping[str, ModuleType]) -> dict[str, bytes]:
    """Returns, for each module, a pickle of its attributes by their paths.

    Nothing records which attributes have changed since the import, so all plain data is taken. Anything else, such as a
    model, may be large. It is left for the worker's own import to make, unless the source shows that it is set later.
    """
    states = {name: _state(module, set(modules)) for name, module in modules.items()}
    return {name: state for name, state in states.items() if state}


def _state(module: ModuleType, own_modules: set[str]) -> Optional[bytes]:
    try:
        rebound, set_later, wanted = _analyze(Path(module.__file__ or "").read_bytes())
    except (OSError, SyntaxError, ValueError):  # It is not Python source, or is being edited.
        return None
    state, is_whole = {}, True
    for path, value in _attributes(module):
        if _can_pickle(value, ByValue()) if path[-1] in wanted else _can_pickle(value, _PlainData(own_modules)):
            state[path] = value
        elif path[-1] in set_later:
            is_whole = False
    if not is_whole:  # The module's flags would claim that it has what is missing, such as a connection.
        state = {path: value for path, value in state.items() if type(value) in SCALARS and path[-1] not in rebound}
    return dumps(state) if state else None


@functools.lru_cache(maxsize=1024)  # A script may deploy many times, and parsing is most of the cost.
def _analyze(source: bytes) -> tuple[set[str], set[str], set[str]]:
    """Returns three sets of a module's names, each of which includes the one before.

    The first are rebound with `global`. The second may be set after the import. The third may be changed after it.
    """
    tree = ast.parse(source)
    nodes = list(ast.walk(tree)) if b"global" in source else []
    rebound = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    set_later = rebound | _empty_bindings(tree)
    return rebound, set_later, set_later | _changed_with_globals(nodes)


def _empty_bindings(tree: ast.Module) -> set[str]:
    """Returns the names that the module, or a class in it, binds to a constant or an empty container."""
    owners: list[Any] = [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]
    assignments = (each for owner in owners for each in owner.body if isinstance(each, (ast.Assign, ast.AnnAssign)))
    names = set()
    for assignment in assignments:
        for target in assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]:
            pairs = [(target, assignment.value)]
            if isinstance(target, ast.Tuple) and isinstance(assignment.value, ast.Tuple):
                pairs = list(zip(target.elts, assignment.value.elts))
            names |= {name.id for name, value in pairs if isinstance(name, ast.Name) and _is_constant_or_empty(value)}
    return names


def _changed_with_globals(nodes: list[ast.AST]) -> set[str]:
    """Returns the names that are used beside a `global` statement, as a cache is beside the flag that guards it."""
    functions = (node for node in nodes if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
    setters = (each for each in functions if any(isinstance(statement, ast.Global) for statement in each.body))
    return {node.id for setter in setters for node in ast.walk(setter) if isinstance(node, ast.Name)}


def _is_constant_or_empty(value: Optional[ast.expr]) -> bool:
    if isinstance(value, ast.Call):
        return ast.unparse(value.func).rpartition(".")[2] in _CONTAINERS
    return isinstance(value, ast.Constant) or (value is not None and ast.unparse(value) in ("[]", "{}"))


def _attributes(module: ModuleType) -> Iterator[tuple[AttributePath, object]]:
    for name, value in _data(module):
        yield (name,), value
    for name, cls in list(vars(module).items()):
        if isinstance(cls, type) and cls.__module__ == module.__name__ and not issubclass(cls, enum.Enum):
            yield from (((name, attribute), value) for attribute, value in _data(cls))


def _data(owner: object) -> Iterator[tuple[str, object]]:
    """Yields the attributes that are data. A function or a class is data if it is an alias, or is the script's."""
    for name, value in list(vars(owner).items()):
        if isinstance(value, (type, FunctionType)):
            is_data = value.__name__ != name or value.__module__ == "__main__"
        else:
            is_data = not isinstance(value, ModuleType) and not hasattr(type(value), "__get__")
        if is_data and not name.startswith(("__", "_abc_")):
            yield name, value


def _can_pickle(value: object, strategy: Strategy) -> bool:
    try:
        dump(value, SimpleNamespace(write=len), strategy, in_band=lambda _: False)
    except Exception:
        return False
    return True


class _PlainData:
    """A pickling strategy that refuses an instance of a library's class, and a module's closure."""

    def __init__(self, own_modules: set[str]) -> None:
        self._allowed = own_modules | _VALUE_MODULES | {"__main__"}

    def reduce(self, value: Any, default: Reducer) -> Any:
        if isinstance(value, (type, FunctionType)):
            if value.__module__ == "__main__":  # The script's code may use anything.
                return pickle.loads, (dumps(value),)
            is_plain = isinstance(value, type) or default(value) is NotImplemented
        else:
            is_plain = type(value).__module__ in self._allowed or isinstance(value, Path)
        if not is_plain:
            raise TypeError(f"a {type(value).__name__} is not plain data")
        return default(value)
