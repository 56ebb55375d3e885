"""Tells plain functions, generators and async functions apart."""

from __future__ import annotations

import functools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR = 0x20, 0x80, 0x200


def code_flags(target: Any) -> int:
    """Says what kind of function is called for a function, a partial, a class or an instance."""
    target = target.func if isinstance(target, functools.partial) else target
    if not hasattr(target, "__code__"):
        target = getattr(target if isinstance(target, type) else type(target), "__call__", None)
    # A plain wrapper can only pass an async generator on, where it might itself run a coroutine.
    hidden = code_flags(target.__wrapped__) & CO_ASYNC_GENERATOR if hasattr(target, "__wrapped__") else 0
    return getattr(getattr(target, "__code__", None), "co_flags", 0) | hidden
