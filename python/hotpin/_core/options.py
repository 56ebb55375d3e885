"""A function's options, from Python's keywords to the JSON form of hotpin.v1.Options."""

from __future__ import annotations

import difflib
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any, Callable, Mapping, Optional, Union

from .._errors import Invalid
from .payloads import plain_json

#: Seconds, or text such as "1m30s".
Duration = Union[float, str, timedelta]

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(rf"(\d*\.?\d+)({'|'.join(_UNITS)})")
_PREFIXES = " kmgtp"
_SIZE = re.compile(r"(\d*\.?\d+) ?(?:([kmgtp])(i)?)?b?")
_MAX_SECONDS = 9e9  # The cluster counts nanoseconds in 64 bits.


def seconds(name: str, value: Duration) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and value and not _TERM.sub("", value):
        value = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(value))
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value < _MAX_SECONDS:
        raise Invalid(f"{name} must be seconds from 0, a timedelta, or text such as '200ms', and is {value!r}")
    return value


def duration(name: str, value: Optional[Duration]) -> Optional[str]:
    return None if value is None else f"{seconds(name, value):.9f}s"


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < 2**32:
        raise Invalid(f"{name} must be a whole number from 0, and is {value!r}")
    return int(value)


def _number(name: str, value: object) -> float:
    if not isinstance(value, (int, float)):
        raise Invalid(f"{name} must be a number, and is {value!r}")
    return float(value)


def _boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise Invalid(f"{name} must be True or False, and is {value!r}")
    return value


def _size(name: str, value: object) -> int:
    size = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip().lower())):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** _PREFIXES.index(prefix or " ")
    if isinstance(size, bool) or not isinstance(size, (int, float)) or not 0 <= size < 2**63:
        raise Invalid(f"{name} must be a number of bytes, or text such as '200MiB', and is {value!r}")
    return int(size)


def _json(name: str, value: object) -> str:
    try:
        return plain_json(value)
    except (TypeError, ValueError) as error:
        raise Invalid(f"{name} must be JSON ({error}); pass a path or a key, and load the object there") from None


def _environment(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(text, str) for pair in value.items() for text in pair):
        raise Invalid(f"{name} must be a dict whose keys and values are strings")
    return dict(value)


def _names(name: str, value: object) -> list[str]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(item, str) for item in value):
        raise Invalid(f"{name} must be a list of names, such as ['API_KEY']; set each with `hotpin secret set NAME`")
    return list(value)


def _requirements(name: str, value: Any) -> list[str]:
    if isinstance(value, (list, tuple)):
        return [os.fspath(line) for line in value]
    try:
        lines = Path(value).read_text("utf-8-sig").splitlines()
    except (OSError, TypeError, UnicodeError) as error:
        raise Invalid(f"{name} must be a list such as ['numpy'], or the path of a file in UTF-8 ({error})") from None
    beside = [os.path.join(os.path.dirname(value), line.strip()) for line in lines]
    return [path if os.path.isfile(path) else line for line, path in zip(lines, beside)]


_OPTIONS: dict[str, Callable[[str, Any], object]] = {
    "min_replicas": _count,
    "max_replicas": _count,
    "idle_timeout": duration,
    "target_wait": duration,
    "timeout": duration,
    "startup_timeout": duration,
    "retries": _count,
    "max_queue": _count,
    "concurrency": _count,
    "batch_size": _count,
    "batch_wait": duration,
    "cpus": _count,
    "opportunistic": _boolean,
    "memory": _size,
    "gpus": _number,
    "gpu_memory": _size,
    "max_calls": _count,
    "init": _json,
    "env": _environment,
    "secrets": _names,
    "python": lambda _, path: os.fspath(path),
    "requirements": _requirements,
}


def check_names(options: Mapping[str, object]) -> None:
    for name in options:
        if name not in _OPTIONS:
            close = difflib.get_close_matches(name, _OPTIONS, 1)
            hint = f"did you mean {close[0]!r}?" if close else "the options are name, " + ", ".join(_OPTIONS)
            raise Invalid(f"there is no option {name!r}; {hint}")


def encode_options(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: _OPTIONS[name](name, value) for name, value in options.items() if value is not None}


def share(name: str, value: Union[float, str]) -> float:
    """Reads a part of a whole, such as "10%" or 0.1."""
    try:
        part = float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else float(value)
    except (TypeError, ValueError):
        part = 0
    if not 0 < part < 1:
        raise Invalid(f'{name} must be above 0% and below 100%, such as "10%" or 0.1, not {value!r}')
    return part
