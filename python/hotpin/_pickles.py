"""Pickles that may hold code, and that a different Python refuses instead of crashing on.

Stored bundles and values name `require_python` and `load_code`, so those stay here, as they are.
"""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import platform
import sys
from types import CodeType
from typing import Any, Callable, Optional

PYTHON = f"{platform.python_implementation()} {sys.version_info[0]}.{sys.version_info[1]}"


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
        def reducer_override(self, value: object) -> object:
            if type(value) is CodeType:
                return load_code, (PYTHON, marshal.dumps(value))
            return super().reducer_override(value) if hasattr(CloudPickler, "reducer_override") else NotImplemented

    return Pickler


def dumps(value: object, in_band: Optional[Callable[[pickle.PickleBuffer], bool]] = None) -> bytes:
    file = io.BytesIO()
    _pickler()(file, protocol=5, buffer_callback=in_band).dump(value)
    return file.getvalue()
