"""The large values of a connection's open requests, which the cluster reads through handles."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Optional

from .._core.shared import Shared
from .same_host import SameHost

if TYPE_CHECKING:
    from .._core.payloads import Data

PART_SIZE = 1 << 20


def part_of(data: Data, offset: int) -> bytes | memoryview:
    return data.read(offset, PART_SIZE) if isinstance(data, Shared) else memoryview(data)[offset:][:PART_SIZE]


class Uploads:
    def __init__(self, same_host: SameHost) -> None:
        self._same_host = same_host
        self._ids = itertools.count(1)
        self._data: dict[int, Data] = {}  # By handle.
        self._of_request: dict[int, list[tuple[int, bytes]]] = {}  # Each request's handles, with their offers' keys.

    def add(self, request: int, data: Data) -> dict[str, Any]:
        """Returns the fields of a hotpin.v1.Handle that lasts until the request ends."""
        handle, offer = next(self._ids), self._same_host.offer(data)
        self._data[handle] = data
        self._of_request.setdefault(request, []).append((handle, offer["key"] if offer else b""))
        return {"id": handle, "size": len(data), "same_host": offer}

    def part(self, handle: int, offset: int) -> Optional[bytes | memoryview]:
        """Returns None if the handle has ended."""
        data = self._data.get(handle)
        return None if data is None else part_of(data, offset)

    def end(self, request: int) -> None:
        for handle, key in self._of_request.pop(request, ()):
            del self._data[handle]
            self._same_host.withdraw(key)

    def close(self) -> None:
        for request in list(self._of_request):
            self.end(request)
