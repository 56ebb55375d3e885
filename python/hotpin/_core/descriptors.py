"""Passes file descriptors over Unix sockets."""

from __future__ import annotations

import _socket
import os
import struct

OFFER_PREFIX = "hotpin-values-"  # The name of a socket that offers descriptors starts with it.
CLOSE_ON_EXEC = 0x40000000  # MSG_CMSG_CLOEXEC, which PyPy does not name.

_DESCRIPTOR = struct.Struct("i")


def rights(*fds: int) -> list[tuple[int, int, bytes]]:
    """Returns the ancillary data with which `sendmsg` sends descriptors."""
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_DESCRIPTOR.pack, fds)))]


def ancillary_size(count: int) -> int:
    return _socket.CMSG_LEN(count * _DESCRIPTOR.size)


def of(ancillary: list[tuple[int, int, bytes]]) -> list[int]:
    """Returns the descriptors that `recvmsg` has received."""
    return [fd for _, _, data in ancillary for (fd,) in _DESCRIPTOR.iter_unpack(data)]


def receive(socket: _socket.socket, size: int) -> tuple[bytes, int | None]:
    """Returns the next message, and the descriptor that came with it, if any did."""
    data, ancillary, _, _ = socket.recvmsg(size, ancillary_size(1), CLOSE_ON_EXEC)
    return data, next(iter(of(ancillary)), None)


def fetch(name: str, key: bytes, proof: bytes, timeout: float) -> int | None:
    """Returns the descriptor that a hotpin.v1.SameHost offers, or None. Raises OSError if nobody answers."""
    if not name.startswith(OFFER_PREFIX):
        return None
    asking = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        asking.bind("")  # The kernel chooses a name in the abstract namespace.
        asking.settimeout(timeout)
        asking.connect("\0" + name)
        asking.send(key)
        answer, fd = receive(asking, len(proof))
    finally:
        asking.close()
    if fd is not None and answer != proof:
        os.close(fd)
        return None
    return fd
