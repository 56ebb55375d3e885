"""Tells arguments that do not fit a function's signature from a TypeError inside the function.

Checking each call's arguments would slow every call down, so this reads the traceback of one that has failed.
"""

from __future__ import annotations

import os

from . import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, FunctionType

_WORKER = os.path.dirname(__file__) + os.sep


def is_misfit(function: object, error: BaseException) -> bool:
    """Reports whether a call raised an error because of its arguments, before any code but that of wrappers ran."""
    try:
        return type(error) is TypeError and _is_misfit(kinds.layers_of(function), error)
    except Exception:  # The function's own error matters more.
        return False


def _is_misfit(layers: list[FunctionType], error: TypeError) -> bool:
    import inspect
    import traceback

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if not frame.f_code.co_filename.startswith(_WORKER)]
    entered = {frame.f_code for frame in frames}
    if not entered <= {layer.__code__ for layer in layers if layer.__code__.co_flags & inspect.CO_VARARGS}:
        return False
    named = str(error).partition("() ")[0]  # Python begins its message with the function that it could not enter.
    return any(
        layer.__code__ not in entered and named in (layer.__qualname__, layer.__name__, layer.__code__.co_name)
        and not (frames and _would_fit(layer, frames[-1]))
        for layer in layers
    )


def _would_fit(function: FunctionType, wrapper: FrameType) -> bool:
    """Reports whether a function takes what its wrapper was given. If so, the wrapper is at fault."""
    import inspect

    names, varargs, keywords, values = inspect.getargvalues(wrapper)
    first = wrapper.f_code.co_name == "__call__"  # An object that wraps a function does not pass itself on.
    args = [*names[first:wrapper.f_code.co_argcount], *values.get(varargs or "", ())]
    try:
        inspect.signature(function, follow_wrapped=False).bind(*args, **values.get(keywords or "", {}))
    except TypeError:
        return False
    return True
