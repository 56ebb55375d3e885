"""Carries a large value straight to or from a member's data port, as hotpin.v1.Ticket describes.

A value that cannot pass this way goes in parts through the scheduler, so no failure here is an error.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

from .._core.shared import Shared
from .gcm import TAG_SIZE, Cipher

if TYPE_CHECKING:
    from .._core.payloads import Data

PART_SIZE = 1 << 20
# These are in seconds. A firewall that drops packets costs _CONNECT_TIMEOUT, once in each _RETRY_DELAY.
_CONNECT_TIMEOUT, _RETRY_DELAY = 1, 60
_SILENCE_TIMEOUT = 5  # It is the wait for the next byte, so a slow link never reaches it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # A program may have restored that signal's default, which ends it.

_unreachable: dict[tuple[str, int], float] = {}  # When each port that could not be reached may be tried again.


def is_worth_trying(ticket: Any) -> bool:
    return _unreachable.get((ticket.host, ticket.port), 0) <= time.monotonic()


def _note_unreachable(ticket: Any) -> None:
    now = time.monotonic()
    for address, until in _unreachable.copy().items():
        if until <= now:
            _unreachable.pop(address, None)
    _unreachable[ticket.host, ticket.port] = now + _RETRY_DELAY


def own_loopback() -> Optional[str]:
    """Names this process's loopback network as a member does, or returns None if it cannot."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + " " + os.readlink("/proc/self/ns/net")
    except OSError:
        return None


class DataConnection:
    """The connection that one hotpin.v1.Ticket admits. Only `abort` may be called from a second thread."""

    def __init__(self, ticket: Any) -> None:
        self._ticket = ticket
        self._lock = threading.Lock()  # It guards the fields below.
        self._socket: Optional[socket.socket] = None
        self._aborted = False

    def open(self) -> bool:
        """Connects, and reports whether the member has taken the ticket."""
        try:
            connection = _connect(self._ticket)
        except (OSError, ValueError):
            _note_unreachable(self._ticket)
            return False
        with self._lock:
            self._socket = connection
            if self._aborted:
                return False
        try:
            # A close then resets the connection. An orderly one would hold a local port for a minute.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            # With a time-out of the kernel's, unlike one of Python's, a single call can wait for a whole part.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _SILENCE_TIMEOUT, 0))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(self._ticket.key, _NO_SIGPIPE)
            self._fill(proof := memoryview(bytearray(len(self._ticket.proof))))
            if proof == self._ticket.proof:
                return True
        except ConnectionError:  # The member is there, and the ticket has ended.
            return False
        except OSError:
            pass
        _note_unreachable(self._ticket)
        return False

    def send(self, data: Data, offset: int) -> None:
        """Sends the data from an offset on, and waits until the reader has closed the connection."""
        assert self._socket
        buffer = memoryview(bytearray(PART_SIZE + TAG_SIZE))
        with contextlib.suppress(OSError, ValueError):
            cipher = Cipher(self._ticket.cipher_key)
            for start in range(offset, len(data), PART_SIZE):
                size = min(PART_SIZE, len(data) - start)
                _copy(buffer[:size], data, start)
                cipher.seal(buffer[:size], buffer[size:])
                self._socket.sendall(buffer[:size + TAG_SIZE], _NO_SIGPIPE)
            while True:  # Closing sooner would discard the data that is still on its way.
                with contextlib.suppress(BlockingIOError):
                    self._socket.recv(1)
                    return

    def receive(self, memory: memoryview) -> int:
        """Fills the memory with the data, and returns how many of its bytes have come and been checked."""
        received, tag = 0, memoryview(bytearray(TAG_SIZE))
        with contextlib.suppress(OSError, ValueError):
            cipher = Cipher(self._ticket.cipher_key)
            while part := memory[received:received + PART_SIZE]:
                self._fill(part)
                self._fill(tag)
                cipher.open(part, tag)
                received += len(part)
        return received

    def _fill(self, memory: memoryview) -> None:
        assert self._socket
        while memory:
            if not (count := self._socket.recv_into(memory, 0, socket.MSG_WAITALL)):
                raise ConnectionResetError
            memory = memory[count:]

    def abort(self) -> None:
        """Makes whatever the connection is doing fail."""
        with self._lock, contextlib.suppress(OSError):
            self._aborted = True
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()


def _connect(ticket: Any) -> socket.socket:
    for *_, (host, *_) in socket.getaddrinfo(ticket.host, None, type=socket.SOCK_STREAM):
        ip = ipaddress.ip_address(host)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if not (ip.is_loopback or ip.is_unspecified) or ticket.loopback == own_loopback():
            with contextlib.suppress(OSError):
                connection = socket.create_connection((str(host), ticket.port), _CONNECT_TIMEOUT)
                connection.settimeout(None)
                return connection
    raise ConnectionRefusedError


def _copy(to: memoryview, data: Data, offset: int) -> None:
    if not isinstance(data, Shared):
        to[:] = memoryview(data)[offset:offset + len(to)]
    elif os.preadv(data.fd, [to], offset) < len(to):
        raise OSError("the file of a large value is shorter than the value")
