"""A pickle and its large buffers as one value, which proto/hotpin/v1/call.proto describes as CODEC_PACKED_PICKLE."""

from __future__ import annotations

import struct

_ALIGNMENT = 64


def pack(buffers: list[memoryview], pickled: bytes) -> list[bytes | memoryview]:
    """Returns the parts of the value, to be written one after another. It copies no buffer."""
    pieces: list[bytes | memoryview] = [*buffers, pickled]
    parts: list[bytes | memoryview] = [struct.pack(f"<{1 + len(pieces)}Q", len(pieces), *map(len, pieces))]
    end = len(parts[0])
    for piece in pieces:
        parts += bytes(-end % _ALIGNMENT), piece
        end += -end % _ALIGNMENT + len(piece)
    return parts


def unpack(data: memoryview) -> list[memoryview]:
    """Returns the buffers and then the pickle, as slices of the data."""
    [count] = struct.unpack_from("<Q", data)
    pieces, end = [], 8 * (1 + count)
    for size in struct.unpack_from(f"<{count}Q", data, 8):
        start = end + -end % _ALIGNMENT
        end = start + size
        pieces.append(data[start:end])
    return pieces
