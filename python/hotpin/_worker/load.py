"""Finds the function or class that a replica serves."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys

from . import script

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GPU_FRAMEWORKS = ("torch", "tensorflow", "jax", "cupy", "pycuda", "paddle", "mxnet", "tensorrt", "vllm", "numba.cuda")


@functools.cache
def prepare(file: str) -> str:
    """Readies this process to import what a function needs, and returns the absolute path of the function's file.

    It does so once, so the forks of a template find it done. It may change the working folder.
    """
    path = os.path.abspath(file)
    sys.argv = [file]
    sys.path.insert(0, os.path.dirname(path))
    if file.endswith(".pickle"):
        script.prepare(path)
    return path


def load(file: str, symbol: str) -> Any:
    path = prepare(file)
    found = script.load(path) if file.endswith(".pickle") else _import(file, symbol)
    if type(found).__module__ == "hotpin._dag":
        raise TypeError(
            f"{symbol} is a DAG, and not code for a replica; deploy it with the hotpin command or from Python"
        )
    return found._target if type(found).__module__ == "hotpin._function" else found


def _import(file: str, symbol: str) -> Any:
    module_name = os.path.splitext(os.path.basename(file))[0]
    if module_name in sys.modules:  # Such as json.py, which must not replace ours.
        module_name += "_"
    loader = importlib.machinery.SourceFileLoader(module_name, os.path.abspath(file))
    spec = importlib.util.spec_from_file_location(module_name, loader.path, loader=loader)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # A model that was pickled when this file ran as a script looks for its classes there.
    vars(sys.modules["__main__"])["__getattr__"] = functools.partial(getattr, module)
    try:
        loader.exec_module(module)
    except ImportError as error:
        if os.path.exists("__init__.py"):
            error.msg += (
                f" (only the folder of {file} was sent, and not as a package; if it must be one, deploy a file beside "
                f"that folder which imports {symbol})"
            )
        raise
    if not hasattr(module, symbol):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module_name]
        raise LookupError(f"{file} has no {symbol!r}; it defines {', '.join(defined) or 'no function or class'}")
    return getattr(module, symbol)


def gpu_framework(function: Any) -> str | None:
    """Names one that has been imported, or that the function itself will import when it is called."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    named = {name.partition(".")[0] for name in getattr(code, "co_names", ())}
    return next((name for name in GPU_FRAMEWORKS if name in sys.modules or name in named), None)
