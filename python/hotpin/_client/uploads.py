"""The large values of a connection's open requests, which the cluster reads through handles."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Callable

from .._core.request import failure
from .._core.shared import Shared
from .data_port import PART_SIZE, DataConnection
from .same_host import SameHost
from .transfers import Transfers

if TYPE_CHECKING:
    from .._core.payloads import Data

_ENDED = failure("UNAVAILABLE", "the request of a large value has ended")


def part_of(data: Data, offset: int) -> bytes | memoryview:
    return data.read(offset, PART_SIZE) if isinstance(data, Shared) else memoryview(data)[offset:][:PART_SIZE]


class Uploads:
    def __init__(self, same_host: SameHost, transfers: Transfers, answer: Callable[..., object]) -> None:
        """Answer sends a hotpin.v1.Part, given its fields in their JSON form, and its data if it has any."""
        self._same_host, self._transfers, self._answer = same_host, transfers, answer
        self._ids = itertools.count(1)
        self._data: dict[int, Data] = {}  # By handle.
        self._of_request: dict[int, list[tuple[int, bytes]]] = {}  # Each request's handles, with their offers' keys.

    def add(self, request: int, data: Data) -> dict[str, Any]:
        """Returns the fields of a hotpin.v1.Handle that lasts until the request ends."""
        handle, offer = next(self._ids), self._same_host.offer(data)
        self._data[handle] = data
        self._of_request.setdefault(request, []).append((handle, offer["key"] if offer else b""))
        return {"id": handle, "size": len(data), "same_host": offer}

    def serve(self, read: Any) -> None:
        """Answers a hotpin.v1.ReadPart."""
        if not read.HasField("ticket") or read.handle not in self._data:
            self._send_part(read)
            return
        data = self._data[read.handle]

        def send(connection: DataConnection) -> None:
            self._transfers.post(lambda: self._answer({"read": read.read, "connected": True}))
            connection.send(data, read.offset)

        def done(connected: bool) -> None:
            if not connected:
                self._send_part(read)

        self._transfers.start(read.handle, read.ticket, send, done)

    def _send_part(self, read: Any) -> None:
        if (data := self._data.get(read.handle)) is None:
            self._answer({"read": read.read} | _ENDED)
        else:
            self._answer({"read": read.read}, part_of(data, read.offset))

    def end(self, request: int) -> None:
        for handle, key in self._of_request.pop(request, ()):
            del self._data[handle]
            self._same_host.withdraw(key)
            self._transfers.abort(handle)

    def close(self) -> None:
        for request in list(self._of_request):
            self.end(request)
