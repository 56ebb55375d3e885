"""The frames between a worker and its executor."""

from __future__ import annotations

import _socket
import io
import os
import struct
import threading

from .._core import descriptors, shared
from .._core.payloads import BUFFER, LARGE, PACKED_PICKLE, is_bulk
from .._core.shared import Shared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Sequence

    from .._core.payloads import Data, Value

CALLS, REPLIES, CONTROL, RESULT_SLOTS, DESCRIPTORS = range(3, 8)  # File descriptors.

CALL, PING, RUN, LEASE = range(1, 5)
READY, RESULT, RAISED, INVALID, CHUNK, FETCH, REQUEST, HEALTH, OVERSIZE, LEASED, REJECTED = range(16, 27)
LOAD, ARGUMENTS, CANCEL, MORE, ANSWER = range(32, 37)

ACCEPT, STREAM, NO_WAKEUP, WITHHELD, BATCH_CONTINUES = 3, 4, 8, 16, 32  # A call's flags.
CHECKS_HEALTH, SHUTS_DOWN, TAKES_SERIES, HAS_ONLY_METHODS = 1, 2, 4, 8  # The flags of READY.
TAKES_DESCRIPTORS = 1  # The flag of FETCH, REQUEST and LEASED.

HEADER = struct.Struct("<BBHIQQ")  # kind, flags, attempt, count of values, id, extra
VALUE = struct.Struct("<BI")  # codec, size
SINGLE = struct.Struct("<BBHIQQBI")  # A frame's header, and that of its first value.
METHOD_SHIFT, METHOD_BYTE = 24, 19  # Where the number of a call's method is: in its extra, and so in its packet.
LONG_VALUE = struct.Struct("<BIQ")  # codec, LONG, size
LONG = 0xFFFFFFFF  # In place of a size, it says that a 64-bit size follows.
IN_FILE = 128  # In a codec, it says that the data is in a file, whose descriptor is sent on DESCRIPTORS.
MAX_PACKET = HEADER.size + 16 * 1024
SLOT_SIZE = 512

sending = threading.Lock()  # It keeps the frames of different threads from mixing.
descriptor_socket: _socket.socket  # It is set as the worker starts.


def frame(kind: int, id: int = 0, values: Sequence[Value] = (), extra: int = 0, flags: int = 0) -> list[Data]:
    parts: list[Data] = [HEADER.pack(kind, flags, 0, len(values), id, extra)]
    for index, (codec, data) in enumerate(values):
        if (size := len(data)) >= shared.MIN_SIZE:
            is_payload = kind in (RESULT, CHUNK) or (kind == REQUEST and index > 0)
            if is_payload and is_bulk((codec, data)) and not isinstance(data, Shared):
                data = shared.write([data]) or data
            codec |= IN_FILE * isinstance(data, Shared)
        parts += value_header(codec, size), data
    return parts


def value_header(codec: int, size: int) -> bytes:
    return VALUE.pack(codec, size) if size < LONG else LONG_VALUE.pack(codec, LONG, size)


def fetch(call: int) -> None:
    """Asks for the arguments that were left out of a call's packet."""
    send(frame(FETCH, call, flags=TAKES_DESCRIPTORS))


def send(parts: list[Data]) -> None:
    """Writes whole frames."""
    if sum(map(len, parts)) < LARGE:
        parts = [b"".join(parts)]  # type: ignore[arg-type]  # A Shared is never this small.
    with sending:
        for part in parts:
            if isinstance(part, Shared):
                descriptor_socket.sendmsg([b"\0"], descriptors.rights(part.fd))
                continue
            unsent = memoryview(part)
            while unsent:
                unsent = unsent[os.write(REPLIES, unsent):]


def send_socket(lease: int, fd: int) -> None:
    """Gives the executor the caller's end of a lease's socket."""
    with sending:
        os.write(REPLIES, HEADER.pack(LEASED, TAKES_DESCRIPTORS, 0, 0, lease, 0))
        descriptor_socket.sendmsg([b"\0"], descriptors.rights(fd))


def read_values(source: io.BufferedIOBase, count: int, next_file: Callable[[int], Data] | None = None) -> list[Value]:
    """next_file is given the size of a value that is in a file. By default, that file comes from the executor."""
    values: list[Value] = []
    for _ in range(count):
        codec, size = VALUE.unpack(source.read(VALUE.size))
        if size == LONG:
            size = int.from_bytes(source.read(8), "little")
        if codec & IN_FILE:
            values.append((codec - IN_FILE, (next_file or _receive_file)(size)))
        elif codec in (BUFFER, PACKED_PICKLE):  # It becomes an array's memory, which must be writable.
            source.readinto(memory := shared.allocate(size))
            values.append((codec, memory))
        else:
            values.append((codec, source.read(size)))
    return values


def _receive_file(size: int) -> Data:
    _, fd = descriptors.receive(descriptor_socket, 1)
    if fd is None:
        raise OSError("the worker cannot receive a large value, since the function has too many files open")
    return shared.received(fd, size)


def read_frame(source: io.BufferedIOBase) -> tuple[int, int, list[Value]] | None:
    """Returns the next kind, id and values, or None at the end."""
    if not (header := source.read(HEADER.size)):
        return None
    kind, _, _, count, id, _ = HEADER.unpack(header)
    return kind, id, read_values(source, count)
