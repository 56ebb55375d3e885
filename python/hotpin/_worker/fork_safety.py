"""Finds what an import has done that forks would lose, or wrongly share."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys

from .import_profiler import is_standard
from .preload import SENT_LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TIMERS = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF


class ProcessWatch:
    """Records the process's threads, files and the like, to compare them after each import."""

    def __init__(self) -> None:
        self._exit_handlers = 0
        self._before = self._measure()
        self._register = atexit.register
        atexit.register = self._count_exit_handler  # type: ignore[assignment]

    def end(self) -> None:
        atexit.register = self._register

    def change(self) -> str | None:
        """Returns what an import has done, such as "started a thread", or None if nothing has changed."""
        return next((what for what, count in self._measure().items() if count != self._before[what]), None)

    def _measure(self) -> dict[str, object]:
        with open("/proc/self/maps", "rb") as maps:
            shared = maps.read().count(b" rw-s ")
        return {  # CUDA does the first three.
            "started a thread": len(os.listdir("/proc/self/task")),
            "kept a file or a socket open": len(os.listdir("/proc/self/fd")),
            "mapped shared memory": shared,
            "started a process": _has_children(),
            "registered an exit handler": self._exit_handlers + _count_finalizers(),
            "set a timer": any(signal.getitimer(timer)[0] for timer in _TIMERS),
            "took over SIGCHLD": signal.getsignal(signal.SIGCHLD),  # The template waits for children of its own.
        }

    def _count_exit_handler(self, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A library's handler might remove what other forks still use. The standard library's allow for forks."""
        self._exit_handlers += not is_standard(sys._getframe(1).f_code.co_filename)
        return self._register(handler, *args, **kwargs)


def find_shared_state(bundle: str) -> str | None:
    """Returns what the imports have done, among the things that cost too much to look for after each one."""
    if _ran_code_from(bundle):
        return "imported one of the function's own files"
    if _used_numpy_generator() or _used_torch_generator():
        return "seeded or drew random numbers"
    return "made a random generator" if _has_own_generator() else None


def _count_finalizers() -> int:
    """Counts what weakref.finalize will run at exit, such as the removal of a TemporaryDirectory."""
    weakref = sys.modules.get("weakref")
    return sum(entry.atexit for entry in list(weakref.finalize._registry.values())) if weakref else 0


def _used_numpy_generator() -> bool:
    """Reports whether NumPy's global generator has left the state that NumPy's own import gave it."""
    if not (numpy := sys.modules.get("numpy.random")):
        return False
    generator = numpy.random.__self__._bit_generator
    if type(generator) is not numpy.MT19937 or generator._seed_seq is None:  # Which numpy.random.seed clears.
        return True
    now, fresh = generator.state["state"], numpy.MT19937(generator._seed_seq).state["state"]
    return bool(now["pos"] != fresh["pos"] or (now["key"] != fresh["key"]).any())


def _used_torch_generator() -> bool:
    if not (torch := sys.modules.get("torch")):
        return False
    fresh = torch.Generator().manual_seed(torch.default_generator.initial_seed())
    return not fresh.get_state().equal(torch.default_generator.get_state())


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _ran_code_from(folder: str) -> bool:
    """Reports whether a library has imported a file of the bundle."""
    return any(
        str(vars(module).get("__file__")).startswith(folder + os.sep) and not name.startswith(SENT_LIBRARY)
        for name, module in list(sys.modules.items()) if type(module) is type(sys)
    )


def _has_own_generator() -> bool:
    """Reports a library's own source of random numbers. It may have been seeded on purpose, so it is not reseeded."""
    kinds: set[type] = set()
    reseeded: list[object] = []
    if random := sys.modules.get("random"):
        kinds |= _with_subclasses(random.Random) - _with_subclasses(random.SystemRandom)
        reseeded.append(random.random.__self__)
    if namer := getattr(sys.modules.get("tempfile"), "_RandomNameSequence", None):  # It notices a fork.
        reseeded += (each.rng for each in gc.get_objects() if type(each) is namer)
    if numpy := sys.modules.get("numpy.random"):
        kinds.update(*map(_with_subclasses, (numpy.RandomState, numpy.Generator, numpy.BitGenerator)))
        reseeded += numpy.random.__self__, numpy.random.__self__._bit_generator
    return bool(kinds) and any(type(each) in kinds and each not in reseeded for each in gc.get_objects())


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))
