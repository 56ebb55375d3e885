"""Large values in shared memory, which pass between processes as file descriptors.

A writer uses a segment of memory again once no process refers to its contents, and the kernel keeps that count. Each
value is an open file that holds a shared lock on its segment. The lock lasts until the last process has closed and
unmapped that file, however the process ends. So a segment is free when its writer can lock it exclusively.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import sys

from . import room
from .spares import Spares

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

MIN_SIZE = 1 << 20  # Data of this size travels as a file descriptor or in parts.
_MAX_READ = 1 << 30  # One system call reads less than 2 GiB.
_MIN_MAPPED_SIZE = 32 << 20  # From this size on, malloc reuses no memory, so mapping it ourselves loses nothing.

# Other interpreters than CPython free an object long after its last use, and so would hold files for too long.
_FREES_AT_ONCE = sys.implementation.name == "cpython"
#: If this is false, the process copies what it receives and makes no segments.
enabled = _FREES_AT_ONCE and hasattr(os, "memfd_create")

_open_files: set[int] = set()
_spare_segments = Spares()


class Shared:
    """A value's data, at the start of a file. It does not change while this object, or a view of it, exists."""

    def __init__(self, fd: int, size: int) -> None:
        """Takes over a file descriptor."""
        self.fd, self._size = fd, size
        _open_files.add(fd)

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return self.read(0, self._size) if self._size <= _MAX_READ else bytes(self.view())

    def __del__(self, forget: object = _open_files.discard, close: object = os.close) -> None:
        """Its defaults keep what it needs while the interpreter exits."""
        forget(self.fd)  # type: ignore[operator]
        close(self.fd)  # type: ignore[operator]

    def __reduce__(self) -> tuple[object, ...]:
        return bytearray, (bytes(self),)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.fd, min(size, self._size - offset), offset)

    def view(self) -> memoryview:
        """Returns the data as writable memory, whose changes nobody else sees."""
        if enabled:
            try:
                from .mappings import view

                return view(self.fd, self._size)
            except (ImportError, OSError):  # The interpreter has no ctypes, or the system has no /proc.
                pass
        return _copy(self.fd, self._size)


def _copy(fd: int, size: int) -> memoryview:
    memory = memoryview(allocate(size))
    for start in range(0, size, MIN_SIZE):
        memory[start:start + MIN_SIZE] = os.pread(fd, min(MIN_SIZE, size - start), start)
    return memory


def received(fd: int, size: int, copy: bool = False) -> Shared | memoryview:
    """Takes over a descriptor that another process has sent. It copies the data if told to, or if too many are open."""
    if not copy and _FREES_AT_ONCE and _has_files_to_spare():
        return Shared(fd, size)
    try:
        return _copy(fd, size)
    finally:
        os.close(fd)


def _has_files_to_spare() -> bool:
    return len(_open_files) < min(os.sysconf("SC_OPEN_MAX") // 8, 256)  # select() fails from descriptor 1,024 on.


def allocate(size: int) -> bytearray | memoryview:
    """Returns private memory."""
    if size < _MIN_MAPPED_SIZE:
        return bytearray(size)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    try:
        memory.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):  # This interpreter or kernel has no huge pages.
        pass
    return memoryview(memory)


class _Segment:
    """Shared memory that this process writes values to. It has no name, so it takes nothing from /dev/shm."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._file = Shared(os.memfd_create("hotpin-value"), size)
        os.ftruncate(self._file.fd, size)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self._file.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self._file.fd, fcntl.LOCK_UN)
        return True

    def write(self, parts: Sequence[bytes | bytearray | memoryview]) -> Shared:
        end = 0
        for part in parts:
            unwritten = memoryview(part)
            while unwritten:
                count = os.pwrite(self._file.fd, unwritten, end)
                unwritten, end = unwritten[count:], end + count
        value = Shared(os.open(f"/proc/self/fd/{self._file.fd}", os.O_RDONLY), end)  # A duplicate would share our lock.
        fcntl.flock(value.fd, fcntl.LOCK_SH)
        return value


def write(parts: Sequence[bytes | bytearray | memoryview]) -> Shared | None:
    """Copies the parts into shared memory, one after another. It returns None if it cannot."""
    if not enabled or not _has_files_to_spare():
        return None
    used = sum(map(len, parts))
    size = used + -used % (1 << used.bit_length() - 4)  # Values of nearly one size can then use the same segment.
    try:
        if not (segment := _spare_segments.take(lambda spare: spare.size == size and spare.is_free())):
            if not room.fits(used):
                return None
            segment = _Segment(size)
        value: Shared = segment.write(parts)
    except OSError:  # The process may have a limit on its files' size, or the system no /proc.
        return None
    _spare_segments.add(segment)
    return value
