"""Turns a call's arguments into the values that carry them."""

from __future__ import annotations

import concurrent.futures
import time
from typing import TYPE_CHECKING, Any, Mapping, Optional, Sequence

from . import _values
from ._errors import Invalid, from_report
from ._future import Future
from ._link import TIMED_OUT
from ._store import Ref, pickled_refs

if TYPE_CHECKING:
    from ._values import Value


class Captured:
    """An argument as it was when its call was made, for a call that starts later."""

    def __init__(self, function: str, accept: int, argument: object) -> None:
        self.values = _encode(function, accept, argument, None)


def capture(function: str, accept: int, argument: object) -> object:
    return argument if isinstance(argument, (Future, Ref)) else Captured(function, accept, argument)


def encode_arguments(
    function: str, accept: int, args: Sequence[Any], kwargs: Mapping[str, Any], deadline: Optional[float] = None
) -> list[Value]:
    """Waits for the arguments that are futures, until the deadline."""
    values: list[Value] = []
    for argument in args:
        values += _encode(function, accept, argument, deadline)
    for keyword, argument in kwargs.items():
        values += [(_values.KEYWORD, keyword.encode()), *_encode(function, accept, argument, deadline)]
    return values


def refuse_nested(function: str, argument: object) -> None:
    """Raises an error if a list, tuple, set or dict holds a Ref, which the function would get in place of its value."""
    seen, unseen = set(), [argument]
    while unseen:
        if isinstance(value := unseen.pop(), Ref):
            raise Invalid(
                f"a Ref can be an argument of {function}, but not an item of one; pass *refs or keywords, or pass "
                "ref.key for the function to read with hotpin.current().kv[key]"
            )
        if isinstance(value, (list, tuple, set, frozenset, dict)) and id(value) not in seen:
            seen.add(id(value))
            unseen += [*value, *value.values()] if isinstance(value, dict) else value


def _encode(function: str, accept: int, argument: object, deadline: Optional[float]) -> list[Value]:
    if type(argument) is bytes or (type(argument) in _values.SCALARS and accept == _values.AS_PICKLE):
        return _values.encode(argument, accept)
    if isinstance(argument, Future):
        if deadline is not None and concurrent.futures.wait([argument], deadline - time.monotonic()).not_done:
            raise from_report(TIMED_OUT["error"])
        return argument._as_argument(accept)
    if isinstance(argument, Ref):
        return argument._as_argument()
    if isinstance(argument, Captured):
        return argument.values
    with pickled_refs() as refs:
        try:
            values = _values.encode(argument, accept)
        except Exception as cause:
            raise Invalid(f"a {type(argument).__name__} cannot be sent to {function}: {cause}") from cause
        if refs:  # Only then is the argument worth searching.
            refuse_nested(function, argument)
    return values
