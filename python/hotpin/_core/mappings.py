"""Maps shared values privately, and keeps a mapping for the next value in its file unless it was written to.

It calls mmap through ctypes, because an object of the mmap module holds a descriptor, and a program may hold more
arrays than it may have open files.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections import deque

from .spares import Spares

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value

# /proc/self/pagemap has 8 bytes for each page. In the last, 128 means present, 64 swapped, and 32 the file's own page.
_COPIED = bytes(bool(flags & 192) and not flags & 32 for flags in range(256))

# A process may have about 65,000 mappings, and needs some for its heap and its threads. Further values are copied.
_MAX_MAPPINGS = 32_000

_spare_mappings = Spares()
_recent_files: deque[tuple[int, int]] = deque(maxlen=256)


class _Mapping:
    _unmap = _libc.munmap  # The module's names may be gone when the interpreter exits.
    addresses: set[int] = set()  # Those of all the mappings.
    address = 0

    def __init__(self, fd: int, size: int, protection: int) -> None:
        if len(self.addresses) >= _MAX_MAPPINGS:
            raise OSError("too many values are mapped")
        if (address := _libc.mmap(None, size, protection, mmap.MAP_PRIVATE, fd, 0)) == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), "a large value cannot be mapped")
        self.address, self.size = address, size
        self.addresses.add(address)

    def __del__(self) -> None:
        if self.address:
            self.addresses.discard(self.address)
            self._unmap(self.address, self.size)


class _FileMapping(_Mapping):
    """All of a file. It is made through a descriptor of its own, so that it does not hold the value's lock."""

    def __init__(self, fd: int, size: int, file: tuple[int, int]) -> None:
        own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
        try:
            super().__init__(own, size, mmap.PROT_READ | mmap.PROT_WRITE)
        finally:
            os.close(own)
        self.file = file
        # A mapping keeps its file in memory, so it is worth keeping only if the file has come before.
        self.is_worth_keeping = file in _recent_files
        _recent_files.append(file)

    def was_written_to(self) -> bool:
        pages = -(-self.size // mmap.PAGESIZE)
        pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
        try:
            entries = os.pread(pagemap, 8 * pages, 8 * (self.address // mmap.PAGESIZE))
        finally:
            os.close(pagemap)
        return len(entries) != 8 * pages or 1 in entries[7::8].translate(_COPIED)


class _Use:
    """Holds a value's lock for as long as its memory is referred to."""

    def __init__(self, fd: int, mapping: _FileMapping) -> None:
        self.mapping = mapping
        self._lock = _Mapping(fd, 1, 0)  # A mapping keeps the file open, in a forked child too, with no descriptor.

    def __del__(self) -> None:
        try:
            if self.mapping.is_worth_keeping and not self.mapping.was_written_to():
                _spare_mappings.add(self.mapping)
        except Exception:  # The pagemap cannot be read, or the interpreter is exiting. The mapping is then dropped.
            pass


def view(fd: int, size: int) -> memoryview:
    """Returns the start of a file as writable memory, whose changes nobody else sees."""
    status = os.fstat(fd)
    if status.st_size < size:
        raise EOFError("the file of a large value is shorter than the value")
    file = status.st_dev, status.st_ino
    mapping = _spare_mappings.take(lambda spare: spare.file == file and spare.size == status.st_size)
    use = _Use(fd, mapping or _FileMapping(fd, status.st_size, file))
    memory = (ctypes.c_char * use.mapping.size).from_address(use.mapping.address)
    memory.use = use  # type: ignore[attr-defined]  # Every view refers to this object.
    return memoryview(memory).cast("B")[:size]
