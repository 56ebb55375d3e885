"""Pickles that may hold code, and that a different Python refuses instead of crashing on.

Stored bundles and values name the functions above `SamePython`, so those stay here, as they are.
"""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import platform
import sys
import weakref
from types import CodeType
from typing import Any, Callable, Optional

PYTHON = f"{platform.python_implementation()} {sys.version_info[0]}.{sys.version_info[1]}"

_defined_here: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()
_Cached: Any = type(functools.cache(len))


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


def cache_again(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def restore_class(cls: type, state: tuple[Callable[[type, object], object], object]) -> None:
    """Leaves alone a class that has come home with a result, which cloudpickle would overwrite with its copy."""
    if _defined_here.setdefault(cls, False) is False:
        state[0](cls, state[1])


class SamePython:
    """Put first in a pickle, it has the version checked before anything else can fail."""

    def __reduce__(self) -> tuple[Any, ...]:
        return require_python, (PYTHON,)


@functools.cache
def _pickler() -> type[pickle.Pickler]:
    try:
        from cloudpickle import CloudPickler
    except ImportError:  # In a worker whose function came as a file, and so is importable.
        return pickle.Pickler

    class Pickler(CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> object:
            if type(value) is CodeType:
                return load_code, (PYTHON, marshal.dumps(value))
            if type(value) is _Cached and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
                return cache_again, (value.__wrapped__, value.cache_parameters())
            if type(value).__module__ == "dataclasses" and (name := _sentinel_name(value)):
                return getattr, (sys.modules["dataclasses"], name)
            reduced = super().reducer_override(value) if hasattr(CloudPickler, "reducer_override") else NotImplemented
            if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:  # It goes by value.
                _defined_here.setdefault(value, True)
                make, args, state, _, _, restore = reduced
                return make, args, (restore, state), None, None, restore_class
            return reduced

    return Pickler


def _sentinel_name(value: object) -> Optional[str]:
    """The dataclasses module tells its markers by identity, which cloudpickle 2.2 does not keep."""
    return next((name for name, marker in vars(sys.modules["dataclasses"]).items() if marker is value), None)


def dumps(value: object, in_band: Optional[Callable[[pickle.PickleBuffer], bool]] = None) -> bytes:
    file = io.BytesIO()
    _pickler()(file, protocol=5, buffer_callback=in_band).dump(value)
    return file.getvalue()
