"""Turns a value into the types that JSON has, or says which part of it cannot be carried.

Only a value that the json module cannot write by itself needs this module. It imports no library whose types it
converts: if a value is of such a type, the library has been imported already.
"""

from __future__ import annotations

import array
import dataclasses
import datetime
import enum
import json
import math
import sys
from collections import deque
from collections.abc import Iterable, Mapping, MappingView, Set
from contextvars import ContextVar
from typing import Any

from .json_room import Budget

# The classes whose str() is their usual and complete form as text, by module.
_WRITTEN_AS_TEXT = {
    "decimal": ["Decimal"],
    "fractions": ["Fraction"],
    "uuid": ["UUID"],
    "pathlib": ["PurePath"],
    "ipaddress": ["IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"],
    "pandas": ["Period", "Interval"],
    "pydantic": ["SecretStr"],  # Its text hides the secret, as in pydantic's own JSON.
}
# NumPy's units of time, in seconds, as a multiplier and a number of decimal places.
_SECONDS_IN = {
    "W": (604800, 0), "D": (86400, 0), "h": (3600, 0), "m": (60, 0), "s": (1, 0),
    "ms": (1, 3), "us": (1, 6), "ns": (1, 9), "ps": (1, 12), "fs": (1, 15), "as": (1, 18),
}

_budget: ContextVar[Budget] = ContextVar("budget")  # That of the conversion that is under way.


class NotJSON(ValueError):
    """A part of a value has no form in JSON."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.place = ""  # The subscripts that lead to the part, such as ['rows'][3].

    def __str__(self) -> str:
        return f"at {self.place}, {self.args[0]}" if self.place else str(self.args[0])


def convert(value: object, budget: Budget) -> object:
    """Returns a copy of value that has only None, booleans, finite numbers, strings, lists and dicts."""
    token = _budget.set(budget)
    try:
        return _convert(value)
    except RecursionError:
        raise NotJSON("it contains itself, or is nested too deeply") from None
    finally:
        _budget.reset(token)


def _convert(value: Any) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJSON(f"{value} is not a finite number")
        return value
    if isinstance(value, dict):
        return _object(value.items())
    if isinstance(value, (list, tuple)):
        return [_convert_at(index, item) for index, item in enumerate(value)]
    _count_items(value)
    if _is_instance(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    return _convert(_simplify(value))


def _count_items(value: Any) -> None:
    """Tells the budget of a value whose items are far smaller than the objects that they are about to become."""
    if hasattr(type(value), "__array__") and len(shape := getattr(value, "shape", ())) > 0:
        _budget.get().add_array(math.prod(shape), is_table=hasattr(value, "to_dict"))
    elif isinstance(value, array.array):
        _budget.get().add_array(len(value), is_table=False)
    elif isinstance(value, range):
        _budget.get().add_items(len(value))


def _convert_at(subscript: object, value: object) -> Any:
    try:
        return _convert(value)
    except NotJSON as error:
        error.place = f"[{subscript!r}]{error.place}"
        raise


def _is_instance(value: object, module: str, *classes: str) -> bool:
    return module in sys.modules and any(isinstance(value, getattr(sys.modules[module], name, ())) for name in classes)


def _simplify(value: Any) -> object:
    """Returns a simpler value that stands for this one. Its parts may still need converting."""
    if isinstance(value, type):
        raise NotJSON(f"{value.__name__} is a class, not a value")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is_instance(value, "pandas", "DataFrame"):
        return _from_frame(value)
    if _is_instance(value, "pandas", "Series"):
        return _from_series(value)
    if _is_instance(value, "pandas", "Index", "Categorical"):
        return _cells(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if _is_instance(value, "pydantic", "BaseModel") or _is_instance(value, "pydantic.v1", "BaseModel"):
        return _from_model(value)
    if isinstance(value, enum.Enum):
        return value.value
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if _is_instance(value, "pandas", "Timedelta"):  # It has nanoseconds, which a timedelta lacks.
        return value.to_timedelta64()
    if isinstance(value, datetime.timedelta):
        return _duration(value // datetime.timedelta(microseconds=1), "us")
    if any(_is_instance(value, module, *classes) for module, classes in _WRITTEN_AS_TEXT.items()):
        return str(value)
    if isinstance(value, Mapping):
        return _object(value.items())
    if isinstance(value, (MappingView, deque, range)):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, Set):
        return _in_order(value)
    if hasattr(value, "tolist"):  # PyTorch, JAX and the array module.
        return value.tolist()
    if hasattr(value, "numpy"):  # TensorFlow.
        return value.numpy()
    if isinstance(value, (bytes, bytearray)):
        raise NotJSON("bytes can be a whole value, but as part of one they must be text, such as base64")
    raise NotJSON(f"JSON has no form for the type {type(value).__name__}")


def _object(items: Iterable[tuple[object, object]]) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    keys: dict[str, object] = {}
    for key, item in items:
        if (name := _name(key)) in keys:
            raise NotJSON(f"the keys {keys[name]!r} and {key!r} would both become {json.dumps(name)}")
        keys[name], converted[name] = key, _convert_at(key, item)
    return converted


def _name(key: object) -> str:
    """Returns a key as the text that names a member of a JSON object."""
    converted = _convert(key)
    if isinstance(converted, (list, dict)):
        raise NotJSON(f"the key {key!r} has several parts, and a key must be one string, number or date")
    return converted if isinstance(converted, str) else json.dumps(converted)


def _in_order(members: Set[Any]) -> list[object]:
    """Sorts a set, whose own order differs from one replica to the next."""
    converted = [_convert(member) for member in members]
    try:
        return sorted(converted)
    except TypeError:
        return sorted(converted, key=json.dumps)


def _duration(count: int, unit: str) -> str:
    """Returns a number of NumPy's units of time as an ISO 8601 duration."""
    sign, count = "-" * (count < 0), abs(count)
    if unit in ("Y", "M"):  # Years and months are no fixed number of seconds.
        return f"{sign}P{count}{unit}"
    if unit not in _SECONDS_IN:
        raise NotJSON("the timedelta64 has no unit")
    multiplier, places = _SECONDS_IN[unit]
    seconds, fraction = divmod(count * multiplier, 10**places)
    return f"{sign}PT{seconds}" + f".{fraction:0{places}}".rstrip("0").rstrip(".") + "S"


def _from_numpy(value: Any) -> Any:
    numpy, dtype = sys.modules["numpy"], value.dtype
    if dtype.kind in "biuU" or (dtype.kind == "f" and dtype.itemsize <= 8 and numpy.isfinite(value).all()):
        return value.tolist()  # A masked item becomes None.
    if value.ndim > 0:
        rows = value.A if isinstance(value, numpy.matrix) else value  # A row of a matrix is a matrix again.
        return _convert(list(rows))
    if dtype.names:
        return _object((name, value[name]) for name in dtype.names)
    if isinstance(value, numpy.ndarray):
        return None if getattr(value, "mask", False) else _convert(value[()])
    if dtype.kind in "Mm" and numpy.isnat(value):
        return None
    if dtype.kind == "m":
        unit, step = numpy.datetime_data(dtype)
        return _duration(int(value.astype("int64")) * step, unit)
    if dtype.kind == "M" or (dtype.kind == "f" and numpy.isfinite(value)):  # The float has more digits than Python's.
        return str(value)
    return _convert(float(value) if dtype.kind == "f" else complex(value) if dtype.kind == "c" else value.item())


def _cells(column: Any) -> list[object]:
    """Returns the items of a pandas column or index. There, NaN marks a missing value."""
    return [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in column.tolist()]


def _names(index: Any) -> list[str] | None:
    """Returns the labels of a pandas index as keys, or None if they repeat or have several parts."""
    try:
        names = [_name(label) for label in _cells(index)]
    except NotJSON:
        return None
    return names if len(set(names)) == len(names) else None


def _from_series(series: Any) -> dict[str, object]:
    if (rows := _names(series.index)) is None:
        return {"index": series.index, "data": _cells(series)}
    return dict(zip(rows, _cells(series)))


def _from_frame(frame: Any) -> dict[str, object]:
    rows, columns = _names(frame.index), _names(frame.columns)
    cells = [_cells(column) for _, column in frame.items()]
    if rows is None or columns is None:
        return {"index": frame.index, "columns": frame.columns, "data": list(zip(*cells))}
    return {name: dict(zip(rows, column)) for name, column in zip(columns, cells)}


def _from_model(model: Any) -> object:
    if hasattr(model, "model_dump"):  # pydantic 2.
        return model.model_dump(mode="json")
    fields = model.dict()  # The json() of pydantic 1 would round a Decimal to a float.
    return fields.get("__root__", fields)
