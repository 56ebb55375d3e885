"""Finds a library that, while it is imported, reads something that differs from one process to the next.

A spawned replica would have its own pid, start time or random id, and forks would all have the template's.
"""

from __future__ import annotations

import _lsprof  # type: ignore[import]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

#: These allow for forks, and no result depends on what they read. Their imports are not slowed by being watched.
_TRUSTED = {"hotpin", "cloudpickle", "numpy", "scipy", "pandas", "sklearn", "joblib", "dateutil", "psutil"}

_CLOCKS = "time monotonic perf_counter process_time clock_gettime".split()
#: What a call of each function does. A name alone is a class method, and a module with a dot is all of its functions.
_EFFECTS = {
    "read the clock": {
        *(f"time.{clock}{unit}" for clock in _CLOCKS for unit in ("", "_ns")),
        "time.localtime", "time.gmtime", "time.strftime", "time.ctime", "time.asctime", "now", "utcnow", "today",
    },
    "read the process's id": {
        "posix.getpid", "posix.getppid", "posix.getpgrp", "posix.getpgid", "posix.getsid", "_thread.get_native_id",
    },
    "made a random id": {"posix.urandom", "posix.getrandom", "secrets.", *(f"uuid.uuid{n}" for n in (1, 4, 6, 7, 8))},
    "seeded or drew random numbers": {
        "random.", "_random.Random.", "numpy.random._generator.default_rng",
        "torch._C.Generator.", "torch.random.manual_seed", "torch.random.seed",
    },
    "made a temporary file or folder": {
        "tempfile.mktemp", "tempfile.mkstemp", "tempfile.mkdtemp", "tempfile.NamedTemporaryFile",
    },
    "registered a fork handler": {"posix.register_at_fork"},
}
_HARMLESS = {"random.__init__", "random.__init_subclass__", "secrets.compare_digest"}


class ImportProfiler:
    """Records which function calls which during imports. The profiler does so without changing any function."""

    def __init__(self) -> None:
        self._profiler = _lsprof.Profiler()

    def import_module(self, module: str, names: list[str]) -> None:
        if module.partition(".")[0] not in _TRUSTED:
            self._profiler.enable()
        try:
            __import__(module, fromlist=names)
        finally:
            self._profiler.disable()

    def find_effect(self) -> str | None:
        """Says which module did what, such as "tracking read the clock"."""
        modules = {
            str(vars(module).get("__file__")): name for name, module in sys.modules.copy().items()
            if type(module) is type(sys)
        }
        for caller in self._profiler.getstats():
            if isinstance(caller.code, str) or is_standard(file := caller.code.co_filename):
                continue
            if (library := modules.get(file, "a library")).partition(".")[0] in _TRUSTED:
                continue
            for name in {_name(callee.code, modules) for callee in caller.calls or ()} - _HARMLESS:
                for effect, functions in _EFFECTS.items():
                    if name in functions or name[:name.rfind(".") + 1] in functions:
                        return f"{library} {effect} when it was imported"
        return None


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages" + os.sep not in file


def _name(code: CodeType | str, modules: dict[str, str]) -> str:
    """Returns the dotted name of a function that the profiler saw, which describes those of C in words."""
    if not isinstance(code, str):
        return f"{modules.get(code.co_filename)}.{code.co_name}"
    words = code.strip("<>").replace("'", "").split()
    return f"{words[3]}.{words[1]}" if words[0] == "method" else words[-1]
