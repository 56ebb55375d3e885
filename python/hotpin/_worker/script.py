"""Loads a function that a script or a notebook pickled."""

from __future__ import annotations

import pickle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def prepare(path: str) -> None:
    """Runs before any of the function's libraries is imported."""


def load(file: str) -> Any:
    with open(file, "rb") as source:
        _, function = pickle.load(source)
    # A function that is deployed by its decorator was pickled before its own name was bound.
    if hasattr(function._target, "__globals__"):
        function._target.__globals__.setdefault(function._target.__name__, function)
    return function
