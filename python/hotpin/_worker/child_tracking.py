"""Records which call starts each child process, so that a cancel ends that call's programs and no others.

The kernel knows only that the worker is the parent, so the functions that start a process are wrapped. That costs
nothing to a call that starts none.
"""

from __future__ import annotations

import _posixsubprocess
import _weakref
import functools
import os
import posix
import sys
import threading

from . import calls
from .child_processes import Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable, Iterator, Optional

    Tag = list[Callable[[], Optional[calls.Call]]]

#: These modules start processes on demand and keep them, so such a process does not belong to the call that needed it.
_POOLS = (
    "concurrent.futures.process", "multiprocessing.pool", "multiprocessing.forkserver", "multiprocessing.managers",
    "multiprocessing.resource_tracker", "joblib.externals.loky", "loky.", "torch.utils.data",
)
_CALLS = "_hotpin_calls"  # The attribute of a thread that says which calls it works for.


def watch() -> None:
    """Wraps the functions that start processes. It must run first, since a library may import those by name."""
    replacements = {name: _tracked(getattr(os, name)) for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp")
                    if hasattr(os, name)}
    replacements["system"] = _interruptible(os.system)
    for name, replacement in replacements.items():
        setattr(os, name, replacement)
        setattr(posix, name, replacement)  # Pickles look for it here.
    _posixsubprocess.fork_exec = _tracked(_posixsubprocess.fork_exec)
    if hasattr(subprocess := sys.modules.get("subprocess"), "_fork_exec"):
        setattr(subprocess, "_fork_exec", _posixsubprocess.fork_exec)
    setattr(threading.Thread, "start", _passing_calls_on(threading.Thread.start))


def watch_thread_pools() -> None:
    """Tags each task of a thread pool with its call. Only a replica that runs several calls at once needs this."""
    from concurrent.futures import ThreadPoolExecutor

    real = ThreadPoolExecutor.submit

    @functools.wraps(real)
    def submit(self: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return real(self, _run_for, _current_tag(), fn, *args, **kwargs)

    setattr(ThreadPoolExecutor, "submit", submit)


def _run_for(tag: Tag, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    setattr(threading.current_thread(), _CALLS, tag)
    return task(*args, **kwargs)


def _tracked(spawn: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(spawn)
    def tracked(*args: Any, **kwargs: Any) -> Any:
        with calls.spawning:
            # A call that is already cancelled may run a program to clean up.
            starters = [call for call in _current_calls() if not call.cancelled]
            outcome = spawn(*args, **kwargs)
            if starters and (pid := outcome[0] if isinstance(outcome, tuple) else outcome):
                program = Program(pid, lambda: all(call.cancelled for call in starters), _is_kept())
                for call in starters:
                    call.programs = call.programs or {}
                    call.programs[pid] = program
        return outcome

    return tracked


def _interruptible(real: Callable[[Any], int]) -> Callable[..., int]:
    """Replaces os.system, which neither gives the shell's pid nor returns at a signal."""
    @functools.wraps(real)
    def system(command: Any) -> int:
        if not _current_calls():
            return real(command)
        import subprocess

        # Given a cwd, Popen passes on the process's own environment, which has what os.putenv and C code have set.
        with subprocess.Popen(
            ["sh", "-c", command], executable="/bin/sh", cwd=os.curdir, close_fds=False, restore_signals=False
        ) as shell:
            try:
                return os.waitpid(shell.pid, 0)[1]
            except ChildProcessError:  # SIGCHLD is ignored.
                return -1

    return system


def _passing_calls_on(real: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @functools.wraps(real)
    def start(self: threading.Thread) -> None:
        setattr(self, _CALLS, _current_tag())
        real(self)

    return start


def _current_calls() -> list[calls.Call]:
    """Returns the calls that this code works for. The constructor's threads and tasks work for none."""
    if (served := calls.serving.get(None)) is not None:
        return calls.noticed(served)
    if calls.one_at_a_time and any(_module(frame) == "concurrent.futures.thread" for frame in _stack()):
        return calls.served()  # A pool's thread outlives the call that started it, and works for later ones.
    tag: Tag = getattr(threading.current_thread(), _CALLS, [])
    return [call for weak in tag if (call := weak()) and calls.running.get(call.id) is call]


def _current_tag() -> Tag:
    """Returns what a thread is tagged with. The references are weak, so that they keep no arguments alive."""
    return [_weakref.ref(call) for call in _current_calls()]


def _is_kept() -> Callable[[], bool]:
    """Returns a test of whether the process that is being started belongs to a pool that is still open."""
    for frame in _stack():
        if _module(frame) == "concurrent.futures.process" and "self" in frame.f_locals:
            pool = _weakref.ref(frame.f_locals["self"])
            return lambda: not getattr(pool(), "_shutdown_thread", True)
        if _module(frame).startswith(_POOLS):
            return lambda: True
    return lambda: False


def _stack() -> Iterator[FrameType]:
    frame = sys._getframe(1).f_back
    while frame:
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
