"""Repeats in a worker what a script's top level assigns in other modules, as in `Image.MAX_IMAGE_PIXELS = None`."""

from __future__ import annotations

import ast
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, Optional

from .settings import Setting

#: An attribute's name, or an item's key in a tuple of one.
Step = Any


def capture(same_machine: bool) -> Iterator[Setting]:
    """Yields the assignments. Another machine gets only constants, since other values may come from the environment."""
    try:
        tree = ast.parse(Path(getattr(sys.modules["__main__"], "__file__", "")).read_bytes())
    except (OSError, SyntaxError, ValueError):  # A notebook has no file.
        return
    imported = dict(_imported_names(tree))
    for statement in tree.body:
        for target in statement.targets if isinstance(statement, ast.Assign) else ():
            if (path := _path(target, imported)) and (setting := _as_it_is_now(*path)):
                if same_machine or _is_written(setting.args[-1], getattr(statement, "value")):
                    yield setting


def assign(module: str, steps: list[Step], value: object) -> None:
    __import__(module)
    owner, last = _follow(sys.modules[module], steps[:-1]), steps[-1]
    if isinstance(last, tuple):
        owner[last[0]] = value
    else:
        setattr(owner, last, value)


def _imported_names(tree: ast.Module) -> Iterator[tuple[str, tuple[str, list[Step]]]]:
    """Yields each name that an import binds, with its module and the steps from there."""
    for statement in tree.body:
        for alias in statement.names if isinstance(statement, (ast.Import, ast.ImportFrom)) else ():
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(value := getattr(sys.modules["__main__"], name, None), ModuleType):
                yield name, (value.__name__, [])
            elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
                yield name, (statement.module, [alias.name])


def _path(target: ast.expr, imported: dict[str, tuple[str, list[Step]]]) -> Optional[tuple[str, list[Step]]]:
    steps: list[Step] = []
    while isinstance(target, (ast.Attribute, ast.Subscript)):
        step, target = target, target.value
        if isinstance(step, ast.Attribute):
            steps.insert(0, step.attr)
        elif isinstance(step.slice, ast.Constant):
            steps.insert(0, (step.slice.value,))
        else:
            return None
    if not steps or not isinstance(target, ast.Name) or target.id not in imported:
        return None
    module, first = imported[target.id]
    return None if module in ("os", "sys", "hotpin") else (module, first + steps)  # The worker has its own of those.


def _as_it_is_now(module: str, steps: list[Step]) -> Optional[partial[None]]:
    try:
        return partial(assign, module, steps, _follow(sys.modules[module], steps))
    except (AttributeError, LookupError):  # The script has not come to that line yet.
        return None


def _is_written(value: object, source: ast.expr) -> bool:
    """Reports whether a value is the very constant that the source has."""
    return isinstance(source, ast.Constant) and repr(value) == repr(source.value)


def _follow(owner: Any, steps: list[Step]) -> Any:
    for step in steps:
        owner = owner[step[0]] if isinstance(step, tuple) else getattr(owner, step)
    return owner
