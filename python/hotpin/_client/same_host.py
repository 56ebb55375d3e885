"""Passes the descriptors of large values to and from members on this machine, as hotpin.v1.SameHost describes.

A value that cannot pass this way goes over the network, so no failure here is an error.
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
from typing import TYPE_CHECKING, Any, Optional

from .._core import descriptors, shared
from .._core.shared import Shared

if TYPE_CHECKING:
    from .._core.payloads import Data

_SECRET_SIZE = 16
# A reader waits _TIMEOUT seconds for a descriptor, and as long again as a slow copy into shared memory takes.
_TIMEOUT, _SLOW_COPY_RATE = 2, 256 << 20
_RETRY_DELAY = 60  # Seconds for which a member that did not answer is not asked again.


class SameHost:
    """Belongs to the thread of one link."""

    def __init__(self) -> None:
        self._name = descriptors.OFFER_PREFIX + os.urandom(16).hex()
        self._offers: dict[bytes, tuple[bytes, Data]] = {}  # The proof and the data, by key.
        self._silent: dict[str, float] = {}  # When each socket that did not answer may be asked again.
        #: It is readable when a member asks for a descriptor. It is None if this process shares no memory.
        self.socket: Optional[socket.socket] = None
        if os.environ.get("HOTPIN_SAME_HOST") != "0":
            with contextlib.suppress(OSError, AttributeError):  # Only Linux has abstract sockets.
                self.socket = _bound(self._name)
                self.socket.setblocking(False)

    def offer(self, data: Data) -> Optional[dict[str, Any]]:
        """Returns the fields of a SameHost by which a member can get the data until `withdraw`, or None."""
        if not self.socket:
            return None
        key, proof = os.urandom(_SECRET_SIZE), os.urandom(_SECRET_SIZE)
        self._offers[key] = proof, data
        return {"socket": self._name, "key": key, "proof": proof}

    def withdraw(self, key: bytes) -> None:
        self._offers.pop(key, None)

    def serve(self) -> None:
        """Answers one member. Any user of the machine can send to the socket, so this never waits."""
        assert self.socket
        with contextlib.suppress(OSError, TypeError):  # The asker has gone, or has no address.
            key, reader = self.socket.recvfrom(_SECRET_SIZE)
            proof, data = self._offers.get(key, (b"", b""))
            file = data if isinstance(data, Shared) else data and shared.write([data])
            rights = descriptors.rights(file.fd) if isinstance(file, Shared) else []
            self.socket.sendmsg([proof], rights, 0, reader)

    def fetch(self, handle: Any) -> Optional[Data]:
        """Returns the data of a hotpin.v1.Handle, or None if this machine does not have it."""
        name, key, proof = handle.same_host.socket, handle.same_host.key, handle.same_host.proof
        if not self.socket or self._silent.get(name, 0) > time.monotonic():
            return None
        try:
            fd = descriptors.fetch(name, key, proof, _TIMEOUT + handle.size / _SLOW_COPY_RATE)
        except socket.timeout:  # The member is frozen, and each of its values would hold the link up as long.
            self._silent = {other: until for other, until in self._silent.items() if until > time.monotonic()}
            self._silent[name] = time.monotonic() + _RETRY_DELAY
            return None
        except OSError:
            return None
        if fd is None:
            return None
        if os.fstat(fd).st_size < handle.size:
            os.close(fd)
            return None
        try:
            return shared.received(fd, handle.size)
        except (MemoryError, OSError):  # It had to be copied. The read over the network reports the failure.
            return None

    def close(self) -> None:
        if self.socket:
            self.socket.close()


def _bound(name: str) -> socket.socket:
    """Returns a socket with a name in the abstract namespace."""
    bound = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        bound.bind("\0" + name)
    except OSError:
        bound.close()
        raise
    return bound
