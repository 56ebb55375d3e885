"""Reads the large values of a connection's replies through their handles."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections import deque
from typing import TYPE_CHECKING, Any, Callable, Optional

from .._core import payloads, room, shared
from .._core.request import Response, failure
from .retry import MAY_REPEAT
from .same_host import SameHost
from .uploads import PART_SIZE, part_of

if TYPE_CHECKING:
    from .._core.payloads import Data, Value

_WINDOW = 16  # How many parts may have been asked for and not yet have come.
_DAMAGED = failure("LOST", "a large value does not have its recorded SHA-256, so it is damaged; store it again")


class Reply:
    """A response or a chunk, which is ready once all its values have been read or one cannot be."""

    def __init__(self, response: Optional[Response], values: list[Value]) -> None:
        self.response = response  # It is None for a chunk.
        self.values = values
        self.failure: Optional[Response] = None
        self.unread: set[_Download] = set()


class _Download:
    def __init__(self, reply: Reply, index: int, handle: Any) -> None:
        self.reply, self.index = reply, index
        self.handle, self.size, self.sha256 = handle.id, handle.size, handle.sha256
        self.memory: Optional[memoryview] = None  # It is allocated when the first part comes.
        self.asked = self.received = 0  # Bytes.


class Downloads:
    def __init__(self, same_host: SameHost, notify: Callable[..., object]) -> None:
        """Notify sends a notice, given the body of a hotpin.v1.Message as a keyword."""
        self._same_host, self._notify = same_host, notify
        self._ids = itertools.count(1)
        self._waiting: deque[_Download] = deque()  # Those that have parts still to be asked for.
        self._reads: dict[int, tuple[_Download, int]] = {}  # The download and the offset of each read.

    def start(self, reply: Reply, handles: list[tuple[int, Any]]) -> None:
        """Starts to read each hotpin.v1.Handle into the reply's value at its index."""
        downloads = [_Download(reply, index, handle) for index, handle in handles]
        reply.unread.update(downloads)
        for download, (_, handle) in zip(downloads, handles):
            if reply.failure:
                break
            if (data := self._same_host.fetch(handle)) is not None:
                self._finish(download, data)
            elif download.size:
                self._waiting.append(download)
            else:
                self._finish(download, b"")
        self._ask()

    def receive(self, read: int, data: Optional[Data], error: Optional[dict[str, Any]]) -> None:
        """Takes a hotpin.v1.Part."""
        download, offset = self._reads.pop(read)
        if download.reply.failure:
            pass
        elif error:
            if error["code"] == "ERROR_CODE_UNAVAILABLE":
                error |= {"cut_off": True, "failover": MAY_REPEAT}
            self.abandon(download.reply, {"error": error})
        elif data:
            self._write(download, offset, payloads.memory_of(data))
        self._ask()

    def abandon(self, reply: Reply, reason: Response) -> None:
        """Reads no more of a reply's values."""
        reply.failure, reply.values = reply.failure or reason, []
        while reply.unread:
            self._notify(release_handle={"handle": reply.unread.pop().handle})

    def _ask(self) -> None:
        while self._waiting and len(self._reads) < _WINDOW:
            download = self._waiting[0]
            if download.reply.failure or download.asked >= download.size:
                self._waiting.popleft()
                continue
            self._reads[read := next(self._ids)] = download, download.asked
            self._notify(read_part={"read": read, "handle": download.handle, "offset": download.asked})
            download.asked += PART_SIZE

    def _write(self, download: _Download, offset: int, part: bytes | bytearray | memoryview) -> None:
        if download.memory is None and room.fits(download.size):
            with contextlib.suppress(MemoryError, OSError):
                download.memory = memoryview(shared.allocate(download.size))
        if download.memory is None:
            self.abandon(download.reply, failure(
                "TOO_LARGE", f"a value of {download.size:,} bytes does not fit in this process's memory; return less"
            ))
            return
        download.memory[offset:offset + len(part)] = part
        download.received += len(part)
        if download.received == download.size:
            self._finish(download, download.memory)

    def _finish(self, download: _Download, data: Data) -> None:
        reply = download.reply
        if download.sha256 and _sha256(data) != download.sha256:
            self.abandon(reply, _DAMAGED)
            return
        reply.values[download.index] = reply.values[download.index][0], data
        reply.unread.remove(download)
        self._notify(release_handle={"handle": download.handle})


def _sha256(data: Data) -> str:
    """Reads a part at a time, since a view of a whole file may need more memory than the process can have."""
    digest = hashlib.sha256()
    for offset in range(0, len(data), PART_SIZE):
        digest.update(part_of(data, offset))
    return digest.hexdigest()
