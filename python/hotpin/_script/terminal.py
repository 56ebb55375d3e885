"""Sends what a replica prints to the script's terminal, as well as to its function's log."""

from __future__ import annotations

import faulthandler
import io
import os
import sys


class _Tee(io.FileIO):
    def __init__(self, fd: int, log: int) -> None:
        super().__init__(fd, "w", closefd=False)
        self._log = log

    def write(self, data: bytes) -> int:  # type: ignore[override]
        written = os.write(self.fileno(), data)
        os.write(self._log, data[:written])
        return written


def attach(terminal: tuple[int, int], encoding: str) -> None:
    """Takes over the script's standard output and error, so that child processes and C code print there too."""
    log = os.dup(2)
    faulthandler.enable(log, all_threads=False)  # The error of a call that crashes quotes the log.
    for fd, theirs, name in zip((1, 2), terminal, ("stdout", "stderr")):
        os.dup2(theirs, fd)
        os.close(theirs)
        # Each line is one write, so that the lines of several replicas do not mix.
        stream = io.TextIOWrapper(io.BufferedWriter(_Tee(fd, log)), encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, stream)
