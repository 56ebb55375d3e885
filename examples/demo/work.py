"""The demo's two functions: one that computes, and one that waits."""

from __future__ import annotations

import hashlib
import http.client
import lzma
from pathlib import Path


def squeeze(path: str) -> dict[str, object]:
    """Compresses a file as hard as xz can, and proves that nothing was lost."""
    packed = lzma.compress(Path(path).read_bytes(), preset=6 | lzma.PRESET_EXTREME)
    return {"packed": len(packed), "sha256": hashlib.sha256(lzma.decompress(packed)).hexdigest()}


def look_up(query: dict[str, int]) -> int:
    """Asks a slow service on this machine for one record."""
    connection = http.client.HTTPConnection("127.0.0.1", query["port"])
    try:
        connection.request("GET", f"/{query['record']}")
        return int(connection.getresponse().read())
    finally:
        connection.close()
