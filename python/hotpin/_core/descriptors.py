"""Passes file descriptors over Unix sockets."""

from __future__ import annotations

import _socket
import struct

_DESCRIPTOR = struct.Struct("i")
_CLOSE_ON_EXEC = 0x40000000  # MSG_CMSG_CLOEXEC, which PyPy does not name.


def rights(fd: int) -> list[tuple[int, int, bytes]]:
    """Returns the ancillary data with which `sendmsg` sends a descriptor."""
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTOR.pack(fd))]


def receive(socket: _socket.socket, size: int) -> tuple[bytes, int | None]:
    """Returns the next message, and the descriptor that came with it, if any did."""
    data, ancillary, _, _ = socket.recvmsg(size, _socket.CMSG_LEN(_DESCRIPTOR.size), _CLOSE_ON_EXEC)
    return data, _DESCRIPTOR.unpack(ancillary[0][2])[0] if ancillary and ancillary[0][2] else None
