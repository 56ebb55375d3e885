"""Pickles the objects of the standard library that pickle and cloudpickle refuse, or copy wrongly."""

from __future__ import annotations

import functools
import io
import marshal
import os
import pickle
import platform
import sys
import threading
import typing
from contextvars import Context, ContextVar
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, Callable, Optional

Reduced = Optional[tuple[Any, ...]]

PYTHON = f"{platform.python_implementation()} {sys.version_info[0]}.{sys.version_info[1]}"

CachedFunction: Any = type(functools.cache(len))


def require_python(origin: str) -> None:
    if origin != PYTHON:
        raise pickle.UnpicklingError(
            f"the code was pickled by {origin} and cannot run on {PYTHON}; use one version for both, with the "
            "function's python option if the nodes have several, or put it in a file for `hotpin deploy`, which "
            "sends source"
        )


def load_code(origin: str, code: bytes) -> object:
    require_python(origin)
    return marshal.loads(code)


def import_name(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name)


def cache_again(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def register_types(dispatcher: Any, registry: dict[type, Callable[..., object]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def make_exception(kind: type[BaseException], base: Any, args: tuple[Any, ...]) -> BaseException:
    error: BaseException = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error


def set_fields(error: BaseException, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        object.__setattr__(error, name, value)  # A frozen dataclass would refuse setattr.


def make_context_variable(name: str, settings: dict[str, Any]) -> ContextVar[Any]:
    return ContextVar(name, **settings)


def reduce(value: Any) -> Reduced:
    """Returns None for a value that needs no help."""
    if reducer := _REDUCERS.get(type(value)):
        return reducer(value)
    if isinstance(value, BaseException):
        return _reduce_exception(value)
    reducer = _MODULE_REDUCERS.get(type(value).__module__)
    return reducer(value) if reducer else None


def reduce_process_local(value: Any) -> Reduced:
    """Returns how to make a new lock, or the like, for a value of which each process of a pool has its own."""
    if type(value) is ContextVar:
        try:
            settings = {"default": Context().run(value.get)}
        except LookupError:
            settings = {}
        return make_context_variable, (value.name, settings)
    if isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _reduce_shared_array(value)
    make = _PROCESS_LOCALS.get(type(value))
    return (make, ()) if make else None


def _reduce_shared_array(array: Any) -> Reduced:
    """A copy of an array that is a file, or shared memory, would lose what is written to it."""
    memory = array.base
    while (under := getattr(memory, "obj" if isinstance(memory, memoryview) else "base", None)) is not None:
        memory = under
    is_shared = type(memory).__module__ == "mmap" or hasattr(memory, "_wrapper")  # The second is a RawArray.
    if not is_shared or not array.flags.writeable or getattr(array, "mode", None) == "c":
        return None
    if array.base is not memory or not getattr(array, "filename", None):
        raise TypeError("it is shared memory, and writes to a copy would be lost; open it by name in the task")
    order = "C" if array.flags.c_contiguous else "F"
    return type(array), (os.fspath(array.filename), array.dtype, "r+", array.offset, array.shape, order)


def _reduce_exception(error: BaseException) -> Reduced:
    """Avoids the class's own constructor, which pickle would call with the message in place of its arguments."""
    kind = type(error)
    base: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    is_ordinary = all(getattr(kind, name) == getattr(base, name) for name in ("__new__", "__reduce__", "__reduce_ex__"))
    if kind is base or not is_ordinary or not isinstance(kind.__init__, FunctionType):
        return None
    _, args, *state = base.__reduce__(error)
    slots = (name for name in dir(kind) if isinstance(getattr(kind, name, None), MemberDescriptorType))
    fields = {name: getattr(error, name) for name in slots if not hasattr(base, name) and hasattr(error, name)}
    return make_exception, (kind, base, args), dict(*state, **fields), None, None, set_fields


def _reduce_marker(value: object) -> Reduced:
    """The dataclasses module tells its markers by identity, which cloudpickle 2.2 does not keep."""
    names = (name for name, marker in vars(sys.modules["dataclasses"]).items() if marker is value)
    return next(((import_name, ("dataclasses", name)) for name in names), None)


def _reduce_method(method: Any) -> Reduced:
    """A copy of `random.randint` would hold a copy of its generator, and draw the same numbers in every replica."""
    for module in ("random", "numpy.random"):
        if module in sys.modules and method.__self__ is getattr(sys.modules[module].random, "__self__", module):
            return getattr, (_GlobalGenerator(module), method.__name__)
    return None


class _GlobalGenerator:
    """A stand-in that is unpickled as a module's global random generator."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return global_generator, (self._module,)


def global_generator(module: str) -> object:
    return import_name(module, "random").__self__


def _is_importable(function: Any) -> bool:
    return bool(function.__module__ != "__main__" and "<locals>" not in function.__qualname__)


def _reduce_cached(function: Any) -> Reduced:
    return None if _is_importable(function) else (cache_again, (function.__wrapped__, function.cache_parameters()))


def _reduce_function(function: Any) -> Reduced:
    if function.__code__ is not _DISPATCHER.__code__ or _is_importable(function):
        return None
    return functools.singledispatch, (function.__wrapped__,), dict(function.registry), None, None, register_types


def _reduce_new_type(kind: Any) -> Reduced:
    return None if _is_importable(kind) else (typing.NewType, (kind.__name__, kind.__supertype__), vars(kind))


def _reduce_file(file: Any) -> Reduced:
    if "+" in getattr(file, "mode", ""):  # cloudpickle would send its text, and what was written would be lost.
        raise TypeError(f"cannot pickle the open file {file.name!r}; pass its path")
    return None


def _refuse_inherited(value: object) -> Reduced:
    raise TypeError(
        f"a multiprocessing {type(value).__name__} works only in a child of the process that made it; "
        "use one from multiprocessing.Manager()"
    )


_DISPATCHER: Any = functools.singledispatch(len)

_PROCESS_LOCALS: dict[type, Callable[[], object]] = {
    type(make()): make for make in (threading.Lock, threading.RLock, threading.local)
}

_REDUCERS: dict[Any, Callable[[Any], Reduced]] = {
    CodeType: lambda code: (load_code, (PYTHON, marshal.dumps(code))),
    FunctionType: _reduce_function,
    MethodType: _reduce_method,
    BuiltinMethodType: _reduce_method,
    CachedFunction: _reduce_cached,
    functools.cached_property: lambda it: (functools.cached_property, (it.func,), {"attrname": it.attrname}),
    typing.NewType: _reduce_new_type,
    io.TextIOWrapper: _reduce_file,
    type(os.environ): lambda it: (import_name, ("os", "environ" if it is os.environ else "environb")),
}

# These go by the module of a value's class, which need not have been imported.
_MODULE_REDUCERS: dict[str, Callable[[Any], Reduced]] = {
    "dataclasses": _reduce_marker,
    "multiprocessing.connection": _refuse_inherited,
    "multiprocessing.queues": _refuse_inherited,
    "multiprocessing.sharedctypes": _refuse_inherited,
    "multiprocessing.synchronize": _refuse_inherited,
}
