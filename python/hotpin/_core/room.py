"""Finds out whether a large value may be copied, before the copy can get this process killed."""

from __future__ import annotations

import gc
import os
import sys

from . import spares

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

MIN_SIZE = 16 << 20  # Less than this is copied without a look, which would cost too much beside the copy.
UNLIMITED = sys.maxsize
_KEPT_BLOCK = 16 << 20

#: In a worker, the function's limit on its memory, or zero. The executor enforces it if no cgroup does.
memory_limit = 0

# For each version of cgroups: where it is mounted, its files of the limit and the use, and the prefix of its totals.
_CGROUP_V1 = "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_CGROUP_V2 = "sys/fs/cgroup", "memory.max", "memory.current", ""


def keep_freed_memory() -> None:
    """Has malloc keep up to 32 MiB that has been freed, so that each call does not pay for the same page faults again.

    glibc keeps twice the largest block that it has unmapped so far. A script soon frees a large one, but a worker that
    only sees small calls never does. This block is never touched, and a user's own settings for malloc still hold.
    """
    if not memory_limit and sys.implementation.name == "cpython":
        bytes(_KEPT_BLOCK)


def too_large(message: str) -> Exception:
    from .._errors import TooLarge  # A worker starts sooner without this module.

    return TooLarge(message)


def is_too_large(error: Exception) -> bool:
    from .._errors import TooLarge

    return isinstance(error, TooLarge)


def require_within(limit: int, what: str, size: int) -> None:
    """Raises TooLarge if a size is over the cluster's limit."""
    if size > limit:
        raise too_large(f"{what} is {size:,} bytes, over the limit of {limit:,}; send less, or raise --max-payload")


def require(size: int) -> None:
    """Raises TooLarge if this process cannot take so many more bytes."""
    if not fits(size):
        remedy = "raise the function's memory" if memory_limit else "use a machine with more"
        raise too_large(
            f"a value needs {size:,} more bytes of memory, and {measure():,} are free; send less, or {remedy}"
        )


class Copies:
    """Counts the pieces of a value whose size is known only once all have been copied."""

    def __init__(self, limit: int) -> None:
        self._limit, self._total = limit, 0
        self._allowed = MIN_SIZE  # The total that needs no further look.

    def add(self, size: int) -> None:
        """Raises TooLarge if the next piece takes a large value over the limit, or has no room."""
        self._total += size
        if self._total > self._allowed:
            require_within(self._limit, "the part of a value that has been encoded", self._total)
            require(size + MIN_SIZE)
            self._allowed = min(self._total + MIN_SIZE, self._limit)


def fits(size: int) -> bool:
    if size < MIN_SIZE or size <= measure():
        return True
    gc.collect()  # Earlier values may be garbage by now.
    spares.drop_all()
    return size <= measure()


def measure(root: str = "/") -> int:
    """Returns how many more bytes this process can take. A file that the system lacks limits nothing."""
    rooms = [UNLIMITED, *_cgroup_rooms(root)]
    if "MemAvailable:" in (machine := _numbers(root + "proc/meminfo")):
        rooms.append((machine["MemAvailable:"] + machine.get("SwapFree:", 0)) << 10)
    if memory_limit:
        rooms.append(memory_limit - (_numbers(root + "proc/self/status").get("RssAnon:", 0) << 10))
    return max(0, min(rooms))


def _cgroup_rooms(root: str) -> Iterator[int]:
    """Yields the room in each cgroup that has a limit. A container sees its own cgroup at the top of the mount."""
    for line in _read(root + "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, total = _CGROUP_V1 if controllers else _CGROUP_V2
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            folder = os.path.join(root, mount, *names[:depth], "")
            limit = _read(folder + limit_file)
            if limit.isdigit() and int(limit) < 1 << 62:  # For no limit, version 1 has a number just under 2⁶³.
                counts = _numbers(folder + "memory.stat")
                cached = counts.get(total + "active_file", 0) + counts.get(total + "inactive_file", 0)
                yield int(limit) - int(_read(folder + use_file) or 0) + cached


def _numbers(path: str) -> dict[str, int]:
    lines = (line.split() for line in _read(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdigit()}


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
