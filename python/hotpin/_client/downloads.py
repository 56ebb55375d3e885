"""Reads the large values of a connection's replies through their handles."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections import deque
from typing import TYPE_CHECKING, Any, Callable, Optional

from google.protobuf import json_format

from .._core import payloads, room, shared
from .._core.request import MAY_REPEAT, Response, failure
from . import gcm
from .data_port import PART_SIZE, DataConnection
from .same_host import SameHost
from .transfers import Transfers
from .uploads import part_of

if TYPE_CHECKING:
    from .._core.payloads import Data, Value

_WINDOW = 16  # How many parts may have been asked for and not yet have come.
_MAX_SMALL = 8  # How many values may be read at once that are too small to need a look at the free memory.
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
        self.memory: Optional[memoryview] = None  # It is allocated when the data is about to come.
        self.asked = self.received = 0  # Bytes.
        self.in_parts = False  # It is true once the rest of the data must come through the scheduler.

    def is_wanted(self) -> bool:
        return self in self.reply.unread


class _Lane:
    """Lets a number of downloads run at once, in the order in which they came."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.waiting: deque[_Download] = deque()
        self.running: list[_Download] = []

    def admit(self) -> list[_Download]:
        """Returns the downloads that may now begin."""
        self.running = [download for download in self.running if download.is_wanted()]
        earlier = len(self.running)
        while self.waiting and len(self.running) < self._limit:
            if (download := self.waiting.popleft()).is_wanted():
                self.running.append(download)
        return self.running[earlier:]


class Downloads:
    def __init__(self, same_host: SameHost, transfers: Transfers, notify: Callable[..., object]) -> None:
        """Notify sends a notice, given the body of a hotpin.v1.Message as a keyword."""
        self._same_host, self._transfers, self._notify = same_host, transfers, notify
        self._ids = itertools.count(1)
        # Large values are read one at a time, since memory that has yet to be written still counts as free.
        self._small, self._large = _Lane(_MAX_SMALL), _Lane(1)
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
                (self._small if download.size < room.MIN_SIZE else self._large).waiting.append(download)
            else:
                self._finish(download, b"")
        self._ask()

    def receive(self, part: Any, data: Optional[Data]) -> None:
        """Takes a hotpin.v1.Part."""
        download, offset = self._reads.pop(part.read)
        if not download.is_wanted():
            pass
        elif part.HasField("error"):
            error = json_format.MessageToDict(part.error)
            if error["code"] == "ERROR_CODE_UNAVAILABLE":
                attempt = (download.reply.response or {}).get("attempt", 0)
                error |= {"cut_off": True, "failover": MAY_REPEAT, "attempt": attempt}
            self.abandon(download.reply, {"error": error})
        elif (memory := self._memory_for(download)) is None:
            self.abandon(download.reply, failure(
                "TOO_LARGE", f"a value of {download.size:,} bytes does not fit in this process's memory; return less"
            ))
        elif part.HasField("ticket"):
            self._receive_straight(download, memory, part.ticket)
        elif data:
            memory[offset:offset + len(data)] = payloads.memory_of(data)
            download.received += len(data)
            self._go_on_in_parts(download)
        self._ask()

    def abandon(self, reply: Reply, reason: Response) -> None:
        """Reads no more of a reply's values."""
        reply.failure, reply.values = reply.failure or reason, []
        while reply.unread:
            self._transfers.abort(download := reply.unread.pop())
            self._notify(release_handle={"handle": download.handle})
        self._ask()

    def _ask(self) -> None:
        for lane in self._small, self._large:
            for download in lane.admit():
                self._read(download, straight=gcm.is_available())
            for download in lane.running:
                while download.in_parts and download.asked < download.size and len(self._reads) < _WINDOW:
                    self._read(download, straight=False)

    def _read(self, download: _Download, straight: bool) -> None:
        self._reads[read := next(self._ids)] = download, download.asked
        self._notify(read_part=dict(read=read, handle=download.handle, offset=download.asked, straight=straight))
        download.asked += PART_SIZE

    def _memory_for(self, download: _Download) -> Optional[memoryview]:
        if download.memory is None and room.fits(download.size):
            with contextlib.suppress(MemoryError, OSError):
                download.memory = memoryview(shared.allocate(download.size))
        return download.memory

    def _receive_straight(self, download: _Download, memory: memoryview, ticket: Any) -> None:
        def receive(connection: DataConnection) -> None:
            download.received = connection.receive(memory)

        def done(_: bool) -> None:
            if download.is_wanted():
                download.asked = download.received
                self._go_on_in_parts(download)
                self._ask()

        self._transfers.start(download, ticket, receive, done)

    def _go_on_in_parts(self, download: _Download) -> None:
        """Finishes a download, unless some of its data has yet to come."""
        assert download.memory is not None
        download.in_parts = True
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
