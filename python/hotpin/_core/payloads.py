"""Arguments and results as they travel: lists of (codec, data), which proto/hotpin/v1/call.proto describes."""

from __future__ import annotations

import io
import json
import pickle
import re
import sys

from . import packed, plain_data, room, shared
from .json_room import Budget
from .shared import Shared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Union

    Data = Union[bytes, bytearray, memoryview, Shared]
    Value = tuple[int, Data]

JSON, BYTES, PICKLE, BUFFER, KEYWORD, REFERENCE, PACKED_PICKLE = range(1, 8)
AS_JSON, AS_PICKLE, AS_EITHER, AS_JSON_IF_POSSIBLE = range(4)  # The encodings that a reader can accept.

LARGE = 64 * 1024  # Data of this size travels on its own, outside its message.
MAX_JSON_ITEMS = 1_000_000  # A job's result has a JSON form too if its arrays have no more items than this.
SCALARS = frozenset({int, float, str, bool, type(None)})

# Raises TypeError for a value that is not made of JSON's own types.
plain_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
# The json module writes the keys 1 and "1" alike, and a reader would then keep only one of them.
_may_repeat_a_key = re.compile(r'"(?:-?[0-9][-+.e0-9]*|true|false|null)":').search


def to_json(value: object, budget: Budget | None = None) -> bytes:
    """Raises ValueError if JSON cannot carry the whole value, and TooLarge if it is over the budget or has no room."""
    budget = budget or Budget()
    budget.check_text(value)
    try:
        text = plain_json(value)
    except (TypeError, ValueError):
        text = ""
    if not text or _may_repeat_a_key(text):
        from .jsonable import convert

        budget.check_text(value := convert(value, budget))
        text = plain_json(value)
    return text.encode("utf-8", "backslashreplace")  # A lone surrogate comes out as the escape that JSON has for it.


def survives_json(value: Any, depth: int = 32) -> bool:
    """Reports whether a value would be the same after a round trip through JSON."""
    kind = type(value)
    if kind is list:
        return depth > 0 and all(survives_json(item, depth - 1) for item in value)
    if kind is dict:
        return depth > 0 and all(type(key) is str and survives_json(item, depth - 1) for key, item in value.items())
    if kind is int or kind is float:
        return bool(abs(value) <= sys.float_info.max)  # This is false for infinities and NaN.
    return kind in SCALARS


def encode(
    value: object, accept: int, borrow: bool = False, contended: bool = False, limit: int = room.UNLIMITED
) -> list[Value]:
    """Encodes a copy of the value, so that later changes to the value are not sent.

    With borrow, large buffers are not copied. The caller must then send them before the user's code can run again.
    With contended, each is copied as soon as it is met. Other threads run during a write to shared memory.
    It raises TooLarge in place of making a large copy that is over the limit, or that has no room.
    """
    if type(value) is bytes:
        return [(BYTES, value)]
    if accept == AS_PICKLE or (accept == AS_EITHER and not survives_json(value)):
        if type(value) is str and len(value) >= shared.MIN_SIZE:
            room.require_within(limit, "a value", len(value))
            room.require(len(value) * (1 if value.isascii() else 6))  # Other text is first copied as UTF-8.
        if type(value) in SCALARS:
            return [(PICKLE, pickle.dumps(value, 5))]
        if data := plain_data.dumps(value):
            return [(PICKLE, data)]
        return _pickle_with_buffers(value, borrow, contended, limit)
    if isinstance(value, (bytes, bytearray, memoryview)):
        room.Copies(limit).add(memoryview(value).nbytes)
        return [(BYTES, bytes(value))]
    if accept == AS_JSON_IF_POSSIBLE:
        return _for_any_reader(value, lambda: _pickle_with_buffers(value, borrow, contended, limit), limit)
    return [(JSON, to_json(value, Budget(limit)))]


def _for_any_reader(value: object, pickled: Callable[[], list[Value]], limit: int) -> list[Value]:
    """Returns JSON if possible, and otherwise a pickle. A value that has arrays gets both, if those are small."""
    budget = Budget(limit, MAX_JSON_ITEMS)
    try:
        plain: list[Value] = [(JSON, to_json(value, budget))]
    except Exception as error:  # A conversion runs the value's own methods, so it can raise anything.
        if room.is_too_large(error) and not budget.has_arrays:
            raise  # Python would have been given its JSON, and its size must not change that.
        plain = []
    if not plain:
        return pickled()
    if not budget.has_arrays:
        return plain
    try:
        exact = pickled()
    except Exception as error:
        if room.is_too_large(error):
            raise
        return plain
    return plain + exact if size(plain + exact) <= limit else exact


class _PickleFile(io.BytesIO):
    """Counts each write before it is made."""

    copies: room.Copies

    def write(self, data: Any) -> int:
        self.copies.add(memoryview(data).nbytes)
        return super().write(data)


def _pickle_with_buffers(value: object, borrow: bool, contended: bool, limit: int) -> list[Value]:
    from .._pickles import dumps

    buffers: list[memoryview] = []
    file = _PickleFile()
    file.copies = room.Copies(limit)

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        # A long double must be aligned to 16 bytes, and ZeroMQ aligns a frame to only 8.
        if memory.nbytes < LARGE or memoryview(buffer).format.endswith("g"):
            return True
        if contended:
            file.copies.add(len(memory))
            memory = memoryview(bytes(memory))
        buffers.append(memory)
        return False

    data = dumps(value, in_band, file=file)
    is_stable = borrow or contended  # It is true if the buffers will not change before they are sent.
    if buffers and (size := sum(map(len, buffers))) >= shared.MIN_SIZE:
        room.require_within(limit, "a value", size + len(data))
        parts = packed.pack(buffers, data)
        if whole := shared.write(parts):
            return [(PACKED_PICKLE, whole)]
        # Members would hold a small buffer whole, so a value that has many is packed even at the price of a copy.
        if not is_stable or sum(len(each) for each in buffers if len(each) < shared.MIN_SIZE) >= room.MIN_SIZE:
            room.require(size + len(data))
            return [(PACKED_PICKLE, bytearray().join(parts))]
    return [*((BUFFER, memory if is_stable else bytes(memory)) for memory in buffers), (PICKLE, data)]


def is_bulk(value: Value) -> bool:
    """Reports whether a value travels as a file descriptor or in parts. Members read the other codecs themselves."""
    return len(value[1]) >= shared.MIN_SIZE and value[0] not in (KEYWORD, REFERENCE)


def memory_of(data: Data) -> bytes | bytearray | memoryview:
    """Returns data as memory. That of a shared value is writable, and nobody else sees what is written to it."""
    return data.view() if isinstance(data, Shared) else data


def unshared(values: list[Value]) -> list[Value]:
    """Returns values to decode if they may also be sent on. A write to a decoded array then cannot reach them."""
    is_written_to = [codec in (BUFFER, PACKED_PICKLE) and not isinstance(data, Shared) for codec, data in values]
    room.require(sum(len(data) for (_, data), copy in zip(values, is_written_to) if copy))
    return [(codec, bytearray(memory_of(data)) if copy else data) for (codec, data), copy in zip(values, is_written_to)]


def decode(values: list[Value]) -> Any:
    """Decodes one argument or result. It is the last in the list, and any values before it are its large buffers."""
    codec, data = values[-1]
    if len(values) > 1 or len(data) >= room.MIN_SIZE:
        room.require(sum(map(_memory_to_decode, values)))
    if codec == PICKLE:
        return pickle.loads(memory_of(data), buffers=[memory_of(buffer) for _, buffer in values[:-1]])
    if codec == PACKED_PICKLE:
        *buffers, pickled = packed.unpack(memoryview(memory_of(data)))
        return pickle.loads(pickled, buffers=buffers)
    return json.loads(bytes(data)) if codec == JSON else bytes(data)


def _memory_to_decode(value: Value) -> int:
    """Returns the least that decoding takes. The buffers of a pickle take nothing if they can be used in place."""
    codec, data = value
    if codec in (BYTES, JSON):
        return 0 if codec == BYTES and type(data) is bytes else len(data)
    is_copied = isinstance(data, Shared) and not shared.enabled
    return len(data) * (is_copied + (codec == PICKLE))


def decode_arguments(
    values: list[Value], decode: Callable[[list[Value]], Any] = decode
) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = [], {}
    keyword, start = None, 0
    for end, (codec, data) in enumerate(values, 1):
        if codec == KEYWORD:
            keyword, start = bytes(data).decode(), end
        elif codec != BUFFER:
            if keyword is None:
                args.append(decode(values[start:end]))
            else:
                kwargs[keyword] = decode(values[start:end])
            keyword, start = None, end
    return args, kwargs


def size(values: list[Value]) -> int:
    return len(values[0][1]) if len(values) == 1 else sum(len(data) for _, data in values)
