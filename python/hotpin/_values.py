"""Arguments and results as they travel: lists of (codec, data), which proto/hotpin/v1/call.proto describes."""

from __future__ import annotations

import json
import pickle
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Union

    Data = Union[bytes, bytearray, memoryview]
    Value = tuple[int, Data]

JSON, BYTES, PICKLE, BUFFER, KEYWORD, REFERENCE = range(1, 7)
AS_JSON, AS_PICKLE, AS_EITHER = range(3)  # What a reader accepts.

LARGE = 64 * 1024  # Data of this size travels on its own, and is not copied into a message.
SCALARS = frozenset({int, float, str, bool, type(None)})


def _convert(value: Any) -> object:
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "to_dict"):  # pandas, whose tolist would drop the labels.
        return value.to_dict()
    if hasattr(value, "tolist"):  # NumPy, PyTorch and JAX.
        return value.tolist()
    if hasattr(value, "numpy"):  # TensorFlow.
        return value.numpy()
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert).encode


def to_json(value: object) -> bytes:
    # A lone surrogate comes out as the escape that JSON has for it.
    return _encode_json(value).encode("utf-8", "backslashreplace")


def survives_json(value: Any, depth: int = 32) -> bool:
    kind = type(value)
    if kind is list:
        return depth > 0 and all(survives_json(item, depth - 1) for item in value)
    if kind is dict:
        return depth > 0 and all(type(key) is str and survives_json(item, depth - 1) for key, item in value.items())
    if kind is int or kind is float:
        return bool(abs(value) <= sys.float_info.max)  # Which NaN is not.
    return kind in SCALARS


def encode(value: object, accept: int) -> list[Value]:
    if type(value) is bytes:
        return [(BYTES, value)]
    if accept == AS_PICKLE or (accept == AS_EITHER and not survives_json(value)):
        return [(PICKLE, pickle.dumps(value, 5))] if type(value) in SCALARS else _pickle_with_buffers(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return [(BYTES, bytes(value))]
    return [(JSON, to_json(value))]


def _pickle_with_buffers(value: object) -> list[Value]:
    from ._pickles import dumps

    buffers: list[Value] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes >= LARGE:
            buffers.append((BUFFER, memory))
        return memory.nbytes < LARGE

    data = dumps(value, in_band)
    return [*buffers, (PICKLE, data)]


def decode(values: list[Value]) -> Any:
    """Returns the one value in a list that may begin with buffers of it."""
    codec, data = values[-1]
    if codec == PICKLE:
        return pickle.loads(data, buffers=[buffer for _, buffer in values[:-1]])
    return json.loads(bytes(data)) if codec == JSON else bytes(data)


def decode_arguments(values: list[Value]) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    keyword, start = None, 0
    for end, (codec, data) in enumerate(values, 1):
        if codec == KEYWORD:
            keyword, start = str(data, "utf-8"), end
        elif codec != BUFFER:
            if keyword is None:
                args.append(decode(values[start:end]))
            else:
                kwargs[keyword] = decode(values[start:end])
            keyword, start = None, end
    return args, kwargs


def size(values: list[Value]) -> int:
    return len(values[0][1]) if len(values) == 1 else sum(len(data) for _, data in values)
