"""The socket on which a replica asks the script that deployed it for what must not leave their machine."""

from __future__ import annotations

import _socket
import os
import struct

_CREDENTIALS = struct.Struct("3i")  # A pid, a user and a group.
_FDS = struct.Struct("2i")


def is_same_user(connection: _socket.socket) -> bool:
    """Checks the peer. Both ends must, since any user can reach or take a name in the abstract namespace."""
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def answer(connection: _socket.socket, data: bytes, terminal: tuple[int, int]) -> None:
    connection.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _FDS.pack(*terminal))])
    connection.sendall(data)
    connection.shutdown(_socket.SHUT_WR)


def ask(address: str, key: str, stay_connected: bool) -> tuple[bytes, tuple[int, int]] | None:
    """Returns what the script keeps under a key, and its standard output and error, which the caller must close.

    It returns None if the script is on another machine, is another user's, or has ended. A connection that stays open
    tells the script when this process exits.
    """
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect("\0" + address)
        if not is_same_user(connection):
            return None
        connection.sendall(key.encode())
        mark, rights, _, _ = connection.recvmsg(1, _socket.CMSG_SPACE(_FDS.size), _socket.MSG_CMSG_CLOEXEC)
        if not mark:
            return None
        output, errors = _FDS.unpack(rights[0][2])
        if stay_connected:
            os.dup(connection.fileno())
        with open(connection.fileno(), "rb", closefd=False) as rest:
            return rest.read(), (output, errors)
    except ConnectionError:
        return None
    finally:
        connection.close()
