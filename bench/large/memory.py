"""How much memory processes take."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterable


def _sizes(pid: int, file: str) -> dict[str, int]:
    lines = (line.split() for line in Path(f"/proc/{pid}/{file}").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) << 10 for words in lines if words[-1] == "kB"}


def peak(pid: int) -> int:
    """Returns the most that has been resident in a process."""
    return _sizes(pid, "status")["VmHWM"]


def together(pids: Iterable[int]) -> int:
    """Counts each page once: a private one, a mapped file's, or one of shared memory that is mapped or only open."""
    unshared = mapped = 0
    opened: dict[int, int] = {}
    for pid in pids:
        sizes = _sizes(pid, "smaps_rollup")
        unshared, mapped = unshared + sizes["Pss"] - sizes["Pss_Shmem"], mapped + sizes["Pss_Shmem"]
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):  # It has just been closed.
                if os.readlink(descriptor).startswith("/memfd:"):
                    opened[descriptor.stat().st_ino] = descriptor.stat().st_blocks * 512
    return unshared + max(mapped, sum(opened.values()))
