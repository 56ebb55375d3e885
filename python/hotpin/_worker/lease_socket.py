"""The socket of a lease, on which a caller and a worker exchange frames, one to a packet."""

from __future__ import annotations

import _socket
import io
import os
import weakref

from .._core import descriptors, shared
from .._core.payloads import LARGE
from .._core.shared import Shared
from . import wire
from .wire import HEADER, IN_FILE, SINGLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._core.payloads import Data, Value

TAKES_FILES = 1  # In the low half of a call's extra.

_MAX_PACKET, _MAX_FILES = 80 << 10, 16
_ANCILLARY_SIZE = descriptors.ancillary_size(_MAX_FILES)
_SEND_FLAGS = 0x4040  # MSG_DONTWAIT and MSG_NOSIGNAL, which PyPy does not name.


class LeaseSocket(_socket.socket):
    def __init__(self, fd: int) -> None:
        super().__init__(fileno=fd)
        self.setblocking(True)  # The program may have set a default time-out.
        _all.add(self)

    def send_frame(self, kind: int, flags: int, extra: int, values: list[Value], takes_files: bool) -> bool:
        """Reports false, having sent nothing, if the values do not fit. Raises OSError if the lease is over."""
        if len(values) == 1 and (size := len(data := values[0][1])) < LARGE:
            self.send(SINGLE.pack(kind, flags, 0, 1, 0, extra, values[0][0], size) + data, _SEND_FLAGS)  # type: ignore
            return True
        if sum(len(data) >= LARGE for _, data in values) > _MAX_FILES * takes_files:
            return False
        parts, files = [HEADER.pack(kind, flags, 0, len(values), 0, extra)], []
        for codec, data in values:
            if len(data) < LARGE:
                parts += wire.value_header(codec, len(data)), bytes(data)
            elif file := data if isinstance(data, Shared) else shared.write([data]):
                parts.append(wire.value_header(codec | IN_FILE, len(data)))
                files.append(file)
            else:
                return False
        if len(packet := b"".join(parts)) > _MAX_PACKET:
            return False
        self.sendmsg([packet], descriptors.rights(*(file.fd for file in files)) if files else [], _SEND_FLAGS)
        return True

    def receive_packet(self) -> tuple[bytes, list[int]]:
        """Waits for a packet, which is empty once the lease is over. Its descriptors must go to `values_of`."""
        packet, ancillary, _, _ = self.recvmsg(_MAX_PACKET, _ANCILLARY_SIZE, descriptors.CLOSE_ON_EXEC)
        return packet, descriptors.of(ancillary) if ancillary else []


def values_of(packet: bytes, fds: list[int]) -> list[Value]:
    """Returns a packet's values, and takes over its descriptors."""
    if not fds and packet[4:8] == b"\1\0\0\0" and packet[HEADER.size] < IN_FILE:
        return [(packet[HEADER.size], packet[SINGLE.size:])]

    def next_file(size: int) -> Data:
        if not fds:
            raise OSError("a large value cannot be received, since this process has too many files open")
        return shared.received(fds.pop(0), size, copy=size < shared.MIN_SIZE)

    try:
        return wire.read_values(io.BytesIO(packet[HEADER.size:]), HEADER.unpack_from(packet)[3], next_file)
    finally:
        for fd in fds:
            os.close(fd)


def _close_all() -> None:
    """Keeps a forked child from making or answering its parent's calls."""
    for socket in list(_all):
        socket.close()


_all: weakref.WeakSet[LeaseSocket] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_all)
