"""Finds the function or class that a replica serves."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import pickle
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200
GPU_FRAMEWORKS = ("torch", "tensorflow", "jax", "cupy", "pycuda", "paddle", "mxnet", "tensorrt", "vllm", "numba.cuda")


def load(file: str, symbol: str) -> Any:
    sys.argv = [file]
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    found = _unpickle(file) if file.endswith(".pickle") else _import(file, symbol)
    if type(found).__module__ == "hotpin._dag":
        raise TypeError(
            f"{symbol} is a DAG, and not code for a replica; deploy it with the hotpin command or from Python"
        )
    return found._target if type(found).__module__ == "hotpin._function" else found


def _unpickle(file: str) -> Any:
    with open(file, "rb") as source:
        _, function = pickle.load(source)
    # A function that is deployed by its decorator was pickled before its own name was bound.
    if hasattr(function._target, "__globals__"):
        function._target.__globals__.setdefault(function._target.__name__, function)
    return function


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


def code_flags(target: Any) -> int:
    """Says what kind of function is called for a function, a partial, a class or an instance."""
    target = target.func if isinstance(target, functools.partial) else target
    if not hasattr(target, "__code__"):
        target = getattr(target if isinstance(target, type) else type(target), "__call__", None)
    # A plain wrapper can only pass an async generator on, where it might itself run a coroutine.
    hidden = code_flags(target.__wrapped__) & CO_ASYNC_GENERATOR if hasattr(target, "__wrapped__") else 0
    return getattr(getattr(target, "__code__", None), "co_flags", 0) | hidden


def gpu_framework(function: Any) -> str | None:
    """Names one that has been imported, or that the function itself will import when it is called."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    named = {name.partition(".")[0] for name in getattr(code, "co_names", ())}
    return next((name for name in GPU_FRAMEWORKS if name in sys.modules or name in named), None)
