"""Finds the function or class that a replica serves."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

from .._core import shadowing, targets
from . import calls, option_checks, project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

GPU_FRAMEWORKS = ("torch", "tensorflow", "jax", "cupy", "pycuda", "paddle", "mxnet", "tensorrt", "vllm", "numba.cuda")


@functools.cache
def prepare(file: str) -> str:
    """Readies this process to import what a function needs, and returns the absolute path of the function's file.

    It does so once, so the forks of a template find it done. It may change the working folder.
    """
    path = os.path.abspath(file)
    sys.argv = [file]
    project.enter(file)
    if file.endswith(".pickle"):
        from .._script import startup

        startup.prepare(path)
        shadowing.protect()
    return path


def load(file: str, symbol: str) -> Any:
    path = prepare(file)
    if file.endswith(".pickle"):
        from .._script import startup

        found = startup.load(path)
    else:
        found = _import(file, symbol)
    shadowing.protect()  # The function's code may have added to sys.path.
    if type(found).__module__ == "hotpin._dag":
        raise TypeError(
            f"{symbol} is a DAG, and not code for a replica; deploy it with the hotpin command or from Python"
        )
    if not option_checks.is_marked(found):
        option_checks.check_unmarked(calls.settings["name"], symbol, found)
        return found
    option_checks.check_marked(calls.settings["name"], found._options)
    return found._target


def _import(file: str, symbol: str) -> Any:
    name = module_name_for(file)
    # A model that was pickled when this file ran as a script looks for its classes there.
    vars(sys.modules["__main__"])["__getattr__"] = lambda attribute: getattr(sys.modules.get(name), attribute)
    targets.loading = calls.settings["name"]
    module = import_file(name, file)
    targets.loading = None
    if not hasattr(module, symbol):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        raise LookupError(f"{file} has no {symbol!r}; it defines {', '.join(defined) or 'no function or class'}")
    return getattr(module, symbol)


def import_file(
    name: str, file: str, make_loader: Callable[[str, str], Any] = importlib.machinery.SourceFileLoader
) -> ModuleType:
    """Imports a module of a package in the usual way, and any other file with the loader, whatever its name."""
    path = os.path.abspath(file)
    if project.is_in_package(file):
        __import__(name)
    else:
        spec = importlib.util.spec_from_file_location(name, path, loader=make_loader(name, path))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def module_name_for(file: str) -> str:
    """Returns the name of a file's module, which for a file such as json.py must not replace the standard one."""
    name = project.module_name(file)
    if name in sys.modules and not shadowing.is_shadowed(name) and not project.is_in_package(file):
        return name + "_"
    return shadowing.local_name(name)


def gpu_framework(function: Any) -> str | None:
    """Returns a GPU framework that has been imported, or that the function will import when it is called."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    named = {name.partition(".")[0] for name in getattr(code, "co_names", ())}
    return next((name for name in GPU_FRAMEWORKS if name in sys.modules or name in named), None)
