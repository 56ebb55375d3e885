"""Tells plain functions, generators and async functions apart, whatever wraps them.

A plain wrapper may pass a coroutine on, or may run it itself, and only its result says which. So a worker acts on the
kind of each result, and reads a function's code only for what must be settled before the first call.
"""

from __future__ import annotations

import functools
import io
from types import FunctionType, GeneratorType, MethodType

from .._core.payloads import BYTES, JSON
from . import replies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from .._core.payloads import Value
    from .calls import Call

VALUE, ITERATOR, AWAITABLE, ASYNC_ITERATOR = range(4)  # The kinds of result.

_CO_VARARGS, _CO_GENERATOR, _CO_COROUTINE, _CO_ASYNC_GENERATOR = 0x4, 0x20, 0x80, 0x200
_NEED_A_RUNNING_LOOP = {"get_running_loop", "create_task", "ensure_future", "gather", "shield", "run_in_executor"}
_MAX_LAYERS = 32


def _classify(kind: type) -> int:
    if hasattr(kind, "__await__"):
        return VALUE if hasattr(kind, "running") else AWAITABLE  # A hotpin.Future is not the result of a wrapper.
    if hasattr(kind, "__anext__"):
        return ASYNC_ITERATOR
    return ITERATOR if hasattr(kind, "__next__") and not issubclass(kind, io.IOBase) else VALUE


#: Returns the kind of result that the instances of a type are.
of_result: Callable[[type], int] = functools.lru_cache(maxsize=256)(_classify)


def encode_whole(call: Call, iterator: object) -> list[Value] | None:
    """Encodes an iterator that can be sent as it is. Returns None for one that must be read instead."""
    try:
        values = None if type(iterator) is GeneratorType else replies.encode(call, iterator)
    except replies.UnsendableResult:
        return None
    if values and values[0][0] not in (JSON, BYTES) and replies.prefers_json(call):
        return None  # A list of its items may be JSON.
    return values


def is_generator(target: object) -> bool:
    """Reports whether the outermost function is a generator, async or not."""
    return any(layer.__code__.co_flags & (_CO_GENERATOR | _CO_ASYNC_GENERATOR) for layer in layers_of(target)[:1])


def needs_loop(target: object) -> bool:
    """Reports whether a target needs a running event loop: it is async, or it returns a task or a future."""
    layers = layers_of(target)
    return any(map(_is_async, layers[:1])) or any(map(_uses_running_loop, _passing_on(layers)))


def wraps_async(target: object) -> bool:
    """Reports whether a target seems to be an async function whose plain wrappers return what it returns."""
    return any(map(_is_async, _passing_on(layers_of(target))))


def layers_of(target: Any) -> list[FunctionType]:
    """Returns the Python functions that a call goes through, the outermost first."""
    layers: list[FunctionType] = []
    pending = [target.__call__ if isinstance(target, type) else target]
    for _ in range(_MAX_LAYERS):
        if not pending:
            break
        layer = pending.pop(0)
        if type(layer) is FunctionType:
            layers.append(layer)
        pending += (inner for inner in _wrapped_by(layer) if callable(inner) and not issubclass(type(inner), type))
    return layers


def _wrapped_by(layer: Any) -> list[Any]:
    if isinstance(layer, functools.partial):
        return [layer.func]
    if isinstance(layer, MethodType):
        return [layer.__func__]
    attributes = getattr(layer, "__dict__", {})
    is_function = type(layer) is FunctionType
    call = layer if is_function else type(layer).__call__
    inner: list[Any] = [call] if not is_function and type(call) is FunctionType else []
    if "__wrapped__" in attributes:
        return [*inner, attributes["__wrapped__"]]
    # Without functools.wraps, a wrapper is known by its *args, and holds what it wraps in a variable or an attribute.
    if type(call) is FunctionType and call.__code__.co_flags & _CO_VARARGS:
        inner += map(_contents, layer.__closure__ or ()) if is_function else attributes.values()
    return inner


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _passing_on(layers: list[FunctionType]) -> Iterator[FunctionType]:
    """Yields the layers down to the first that is async, unless one before it runs coroutines itself."""
    for layer in layers:
        if not _is_async(layer) and _runs_coroutines(layer):
            return
        yield layer
        if _is_async(layer):
            return


def _is_async(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & (_CO_COROUTINE | _CO_ASYNC_GENERATOR))


def _runs_coroutines(function: FunctionType) -> bool:
    """Reports whether a function, or one that it names, uses the likes of asyncio.run or run_until_complete."""
    helpers = [*map(function.__globals__.get, function.__code__.co_names), *map(_contents, function.__closure__ or ())]
    plain = [each for each in (function, *helpers) if type(each) is FunctionType and not _is_async(each)]
    names = {name for each in plain for name in each.__code__.co_names} - _NEED_A_RUNNING_LOOP
    return any({"run", "sync"}.intersection(name.split("_")) for name in names)


def _uses_running_loop(function: FunctionType) -> bool:
    """Reports whether a function is a plain wrapper that uses the likes of asyncio.create_task."""
    if _is_async(function) or not (function.__code__.co_flags & _CO_VARARGS or hasattr(function, "__wrapped__")):
        return False
    names = function.__code__.co_names
    imported = [function.__globals__.get(name) for name in names]
    uses_asyncio = "asyncio" in names or any(
        type(each) in (FunctionType, type(len)) and "asyncio" in str(each.__module__) for each in imported
    )
    return uses_asyncio and not _NEED_A_RUNNING_LOOP.isdisjoint(names)
