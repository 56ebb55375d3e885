"""Pickles that may hold code, and that a different Python refuses instead of crashing on."""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any, Callable, Optional

from ._pickling.pickler import Strategy, dump
from ._pickling.receiving import restore_class
from ._pickling.sending import ByValue
from ._pickling.standard import PYTHON, cache_again, load_code, require_python

# Stored bundles and values look for the last four in this module.
__all__ = ["SamePython", "dumps", "cache_again", "load_code", "require_python", "restore_class"]

# A function that release 0.1.0 pickled imports hotpin._options as it loads, if its code uses both hotpin and some
# object's attribute _options. It never uses that module, so this one stands in for each that has since moved.
for _name in "_backlog", "_build", "_errands", "_link", "_options", "_values", "_worker.link":
    sys.modules["hotpin." + _name] = sys.modules[__name__]


class SamePython:
    """Checks the version of Python when it is unpickled. It goes first in a pickle, before anything else can fail."""

    def __reduce__(self) -> tuple[Any, ...]:
        return require_python, (PYTHON,)


def dumps(
    value: object, in_band: Optional[Callable[[pickle.PickleBuffer], bool]] = None,
    strategy: Optional[Strategy] = None, protocol: int = 5, file: Optional[io.BytesIO] = None,
) -> bytes:
    """Pickles a value. By default, the functions and classes that its reader cannot import go with it."""
    file = file or io.BytesIO()
    dump(value, file, strategy or ByValue(), protocol, in_band)
    return file.getvalue()
