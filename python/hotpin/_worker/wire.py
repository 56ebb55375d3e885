"""The frames between a worker and its executor."""

from __future__ import annotations

import io
import mmap
import os
import struct
import threading

from .._core.payloads import BUFFER, LARGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

    from .._core.payloads import Data, Value

CALLS, REPLIES, CONTROL, RESULT_SLOTS = range(3, 7)  # File descriptors.

CALL, PING = range(1, 3)
READY, RESULT, RAISED, INVALID, CHUNK, FETCH, REQUEST, HEALTH = range(16, 24)
LOAD, ARGUMENTS, CANCEL, MORE, ANSWER = range(32, 37)

ACCEPT, STREAM, NO_WAKEUP, WITHHELD, BATCH_CONTINUES = 3, 4, 8, 16, 32  # A call's flags.
CHECKS_HEALTH, SHUTS_DOWN = 1, 2  # The flags of READY.

HEADER = struct.Struct("<BBHIQQ")  # kind, flags, attempt, count of values, id, extra
VALUE = struct.Struct("<BI")  # codec, size
MAX_PACKET = HEADER.size + 16 * 1024
SLOT_SIZE = 512
STREAM_WINDOW = 16
_MIN_MAPPED_SIZE = 32 << 20  # From this size on, malloc reuses no memory, so mapping it ourselves loses nothing.

sending = threading.Lock()  # It keeps the frames of different threads from mixing.


def frame(kind: int, id: int = 0, values: Sequence[Value] = (), extra: int = 0, flags: int = 0) -> list[Data]:
    parts: list[Data] = [HEADER.pack(kind, flags, 0, len(values), id, extra)]
    for codec, data in values:
        parts += VALUE.pack(codec, len(data)), data
    return parts


def send(parts: list[Data]) -> None:
    """Writes whole frames."""
    with sending:
        for part in [b"".join(parts)] if sum(map(len, parts)) < LARGE else parts:
            unsent = memoryview(part)
            while unsent:
                unsent = unsent[os.write(REPLIES, unsent):]


def read_values(source: io.BufferedIOBase, count: int) -> list[Value]:
    values: list[Value] = []
    for _ in range(count):
        codec, size = VALUE.unpack(source.read(VALUE.size))
        if codec == BUFFER:  # It becomes an array's memory, which must be writable.
            source.readinto(memory := _allocate(size))
            values.append((codec, memory))
        else:
            values.append((codec, source.read(size)))
    return values


def _allocate(size: int) -> bytearray | memoryview:
    if size < _MIN_MAPPED_SIZE:
        return bytearray(size)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    try:
        memory.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):  # This interpreter or kernel has no huge pages.
        pass
    return memoryview(memory)


def read_frame(source: io.BufferedIOBase) -> tuple[int, int, list[Value]] | None:
    """Returns the next kind, id and values, or None at the end."""
    if not (header := source.read(HEADER.size)):
        return None
    kind, _, _, count, id, _ = HEADER.unpack(header)
    return kind, id, read_values(source, count)
