"""Turns what `Cluster.enqueue` is given into the arguments of a job."""

from __future__ import annotations

import inspect
import warnings
from typing import TYPE_CHECKING, Any, Collection, Mapping, Optional, Sequence

from . import _values
from ._arguments import encode_arguments
from ._errors import Invalid
from ._function import Function
from ._future import Future
from ._store import Ref

if TYPE_CHECKING:
    from ._values import Value


def merge_keywords(keywords: Mapping[str, Any], kwargs: Optional[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the function's keyword arguments: those that were written out, and those in kwargs=."""
    if kwargs is None:
        return dict(keywords)
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise Invalid(f"kwargs must be a dict of the function's keyword arguments, and is {kwargs!r}")
    if twice := sorted(keywords.keys() & kwargs.keys()):
        raise Invalid(f"the argument {twice[0]} is given both as a keyword and in kwargs; give it once")
    return {**keywords, **kwargs}


def check_settings(
    function: Function[Any], settings: Collection[str], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Objects if a setting of the job is named like a parameter of the function that is given no argument.

    If the job could only fail without that argument, this is an error. If the parameter has a default, or a decorator
    may supply it, the caller may well have meant the job's setting, so this is a warning.
    """
    code: Any = function._target
    if isinstance(code, type):  # An instance is called, so the first parameter is self.
        code, args = code.__call__, [None, *args]
    for parameter in _unfilled_parameters(code, len(args), kwargs) if settings else ():
        if (name := parameter.name) not in settings:
            continue
        message = (
            f"enqueue takes {name}= for itself, and does not pass it to {function.name}, which also has a parameter "
            f"{name}; give {function.name} its own with kwargs={{{name!r}: ...}}"
        )
        if parameter.default is parameter.empty and not hasattr(code, "__wrapped__"):
            raise Invalid(message)
        warnings.warn(message, stacklevel=3)


def _unfilled_parameters(code: Any, positional: int, named: Collection[str]) -> list[inspect.Parameter]:
    """Returns the parameters that a keyword could still fill. It finds none if the function's code is not here."""
    try:
        parameters = inspect.signature(code).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        p for place, p in enumerate(parameters)
        if p.name not in named
        and (p.kind == p.KEYWORD_ONLY or (p.kind == p.POSITIONAL_OR_KEYWORD and place >= positional))
    ]


def encode_job(function: Function[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Value]:
    """Returns values that outlast this process. They are JSON where that changes nothing, so any tool can show them."""
    args, kwargs = function._arrange(args, kwargs)
    accept = _values.AS_JSON if function._accept == _values.AS_JSON else _values.AS_EITHER
    args, kwargs = [_lasting(each) for each in args], {name: _lasting(each) for name, each in kwargs.items()}
    return encode_arguments(function.name, accept, args, kwargs)


def _lasting(argument: object) -> object:
    if isinstance(argument, Future):
        argument = argument.result()
    if isinstance(argument, Ref):
        argument._disown()
    return argument
