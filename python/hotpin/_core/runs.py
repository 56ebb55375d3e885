"""The lists in which a run of calls has its arguments and its results, which docs/protocol.md describes.

An item stands for one call's values. It is a tuple of each value's codec and data, or else the argument or the
result itself: bytes, or for a reader of pickles also None, a bool, a number or a str.
"""

from __future__ import annotations

import marshal

from . import payloads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .payloads import Value

VERSION = 2  # Of the marshal format. In later ones an item may refer to another.
MAX_ARGUMENT_BYTES = 16_000

#: The types whose objects are small, and are items as they are.
NUMBERS = frozenset({int, float, bool, type(None)})


def is_bare(value: Any, accept: int, max_length: int) -> bool:
    """Reports whether a value is text or bytes that is its own item."""
    kind = type(value)
    return (kind is bytes or (kind is str and accept == payloads.AS_PICKLE)) and len(value) <= max_length


def item_of(values: list[Value]) -> tuple[Any, ...]:
    return tuple([part for codec, data in values for part in (codec, bytes(data))])


def values_of(item: Any) -> list[Value]:
    return list(zip(item[::2], item[1::2])) if type(item) is tuple else payloads.encode(item, payloads.AS_PICKLE)


def encode(items: list[Any]) -> bytes:
    return marshal.dumps(items, VERSION)


def join(count: int, encoded_items: bytes) -> bytes:
    """Returns the list of some items that have each been encoded."""
    return b"[" + count.to_bytes(4, "little") + encoded_items


def decode(data: payloads.Data) -> list[Any]:
    return list(marshal.loads(bytes(data)))


def count(encoded: bytes) -> int:
    return int.from_bytes(encoded[1:5], "little")
