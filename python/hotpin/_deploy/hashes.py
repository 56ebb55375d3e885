"""Remembers the hashes of files between deploys. internal/code/upload/cache.go shares the folder, and describes it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterable, NamedTuple, Optional

from .._client.discover import state_folder

MIN_SIZE = 1 << 20  # A smaller bundle is hashed in about a millisecond, so its hashes are not worth remembering.
_MAX_BYTES, _MAX_INDEXES, _MAX_FILES = 64 << 20, 256, 50_000
# A file system gives the same time to all the writes within one tick of its clock. That is at most _FINE_TICK
# seconds, or _COARSE_TICK if it keeps only whole seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2


class Stamp(NamedTuple):
    """The metadata that changes when a file is written or replaced. Its times are in nanoseconds."""

    device: int
    inode: int
    size: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, stat: os.stat_result) -> Stamp:
        return cls(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def __str__(self) -> str:
        return ":".join(map(str, self))


class HashCache:
    """The index of one folder's deploys. If it is damaged or cannot be written, that costs only time."""

    def __init__(self, folder: Optional[str]) -> None:
        """With no folder, it remembers nothing."""
        self._index: Optional[Path] = None
        self._hashes: dict[str, str] = {}
        self._reading_from = 0.0  # A time before any file was read.
        if folder is not None:
            with contextlib.suppress(OSError, RuntimeError):  # There may be no index yet, or no home folder.
                self._index = state_folder() / "hashes" / _digest(os.fsencode(folder))
                self._load(self._index)

    def _load(self, index: Path) -> None:
        lines, newline, checksum = index.read_bytes().rpartition(b"\n")
        if _digest(lines + newline).encode() == checksum:
            words = lines.decode().split()
            self._hashes = dict(zip(words[::2], words[1::2]))
            os.utime(index)

    def find(self, stamp: Stamp) -> str:
        """Returns the hash of the file that has a stamp, or an empty string."""
        return self._hashes.get(str(stamp), "")

    def await_tick(self) -> None:
        """Must come after the stamps are taken, and before the files are read. A later write then changes its stamp."""
        if self._index:
            time.sleep(_FINE_TICK)
            self._reading_from = time.time()

    def save(self, hashes: dict[Stamp, str]) -> None:
        """Remembers some hashes. It keeps some earlier ones too, since a folder may have several bundles."""
        if not self._index:
            return
        in_memory = _tmpfs_devices()
        present = {
            str(stamp): digest for stamp, digest in hashes.items()
            if not self._is_racy(stamp) and stamp.device not in in_memory
        }
        lines: dict[str, str] = {}  # By device and inode, so that a file's new hash replaces its old one.
        for stamp, digest in (*present.items(), *self._hashes.items()):
            lines.setdefault(stamp.rsplit(":", 3)[0], f"{stamp} {digest}\n")
        with contextlib.suppress(OSError):
            _write(self._index, itertools.islice(lines.values(), min(2 * len(hashes) + 1000, _MAX_FILES)))
            _trim(self._index.parent)

    def remove(self) -> None:
        if self._index:
            with contextlib.suppress(OSError):
                self._index.unlink()

    def _is_racy(self, stamp: Stamp) -> bool:
        """Reports whether a file could be written again and keep its stamp, since its tick is too long to wait for."""
        return stamp.ctime % 10**9 == 0 and self._reading_from - stamp.ctime / 1e9 < _COARSE_TICK + _FINE_TICK


def flush_mappings(fd: int) -> None:
    """Must come before a file is read. A write through a memory mapping changes the stamp only if its page is clean.

    So a file is synced unless a read lease shows that nobody has it open for writing.
    """
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError):
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # A writer would otherwise end this process with SIGIO.
        try:
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:
            os.fsync(fd)


def _tmpfs_devices() -> set[int]:
    """Returns the devices of tmpfs, where a write through a memory mapping may leave a file's stamp as it was."""
    try:
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except OSError:  # Only Linux has that file.
        return set()
    return {os.makedev(*map(int, mount.split()[2].split(b":"))) for mount in mounts if b" - tmpfs " in mount}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(index: Path, lines: Iterable[str]) -> None:
    text = "".join(lines).encode()
    for folder in (index.parent.parent, index.parent):  # Only the last folder that mkdir makes gets its mode.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    fd, draft = tempfile.mkstemp(prefix="draft", dir=index.parent)
    try:
        with open(fd, "wb") as file:
            file.write(text + _digest(text).encode())
        os.replace(draft, index)
    except BaseException:
        os.unlink(draft)
        raise


def _trim(folder: Path) -> None:
    """Keeps the folder within its bounds. The indexes that were used longest ago go first."""
    size = 0
    for place, index in enumerate(sorted(os.scandir(folder), key=lambda index: -index.stat().st_mtime_ns)):
        size += index.stat().st_size
        if place >= _MAX_INDEXES or size > _MAX_BYTES:
            os.unlink(index)
