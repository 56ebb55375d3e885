"""Ends the programs that a cancelled call started, with all of their descendants."""

from __future__ import annotations

import os
import signal
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterable

    Process = tuple[int, int]  # A pid, and the time at which it started, since pids are reused.

#: The seconds from SIGTERM to SIGKILL. The executor waits one second for a call that is past its timeout.
_KILL_DELAY = 0.5


class Program:
    """A child process that a call started, or that a batch of calls did."""

    def __init__(self, pid: int, is_cancelled: Callable[[], bool], is_kept: Callable[[], bool]) -> None:
        self.process: Process = pid, _stat(pid)[1]
        #: Reports whether every call that started the process has been cancelled.
        self.is_cancelled = is_cancelled
        #: Reports whether the process belongs to a pool that later calls may use.
        self.is_kept = is_kept


def end_programs(programs: list[Program], interrupt: Callable[[], None]) -> None:
    """Ends the programs, and calls interrupt while they are stopped.

    If the interrupt came later, the function could mistake a program's exit for success. If it came sooner, the
    function could kill a shell as it unwinds, and the shell's children could no longer be found.
    """
    family = _freeze(program.process for program in programs if not program.is_kept())
    interrupt()
    _signal(family, signal.SIGTERM)
    _signal(family, signal.SIGCONT)

    def kill() -> None:
        # By now, the function may have left a pool's `with` block, which waits for the pool's tasks.
        _signal(_freeze([*family, *(program.process for program in programs if not program.is_kept())]), signal.SIGKILL)

    timer = threading.Timer(_KILL_DELAY, kill)
    timer.daemon = True
    timer.start()


def _freeze(roots: Iterable[Process]) -> set[Process]:
    """Stops and returns the processes and their descendants. Once it has stopped, a process can start no other."""
    family: set[Process] = set()
    found = set(filter(_exists, roots))
    while found:
        _signal(found, signal.SIGSTOP)
        family |= found
        parents = {pid for pid, _ in family}
        everyone = ((int(name), *_stat(int(name))) for name in os.listdir("/proc") if name.isdigit())
        found = {(pid, start) for pid, parent, start in everyone if parent in parents} - family
    return family


def _signal(processes: set[Process], number: int) -> None:
    for pid, _ in filter(_exists, processes):
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):  # It has just ended, or it runs as another user.
            pass


def _exists(process: Process) -> bool:
    return _stat(process[0])[1] == process[1] != -1


def _stat(pid: int) -> tuple[int, int]:
    """Returns a process's parent and its start time, or -1 for both if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        return int(fields[1]), int(fields[19])
    except (OSError, IndexError):
        return -1, -1
