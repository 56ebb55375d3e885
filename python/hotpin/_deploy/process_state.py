"""Captures the state that a pool's child would inherit from this process, for replicas on this machine."""

from __future__ import annotations

import contextlib
import locale
import os
import pickle
import re
import sys
from functools import partial
from pathlib import Path
from typing import Iterable, Iterator

from .._pickles import dumps
from .._script import assignments, loggers, settings
from .._script.settings import Setting
from .module_state import module_states
from .sources import Sources, local_path


def portable_settings() -> list[bytes]:
    """Returns the settings that go in the bundle."""
    return _pickle_each(_settings(same_machine=False))


def capture(sources: Sources, more: Iterable[Setting]) -> dict[str, bytes]:
    """Returns the two parts that `_script/startup.py` asks for."""
    folder = _working_folder()
    process = {
        "folder": (folder, os.stat(folder)[1:3]),
        "umask": _umask(),
        "environment": {name: value for name, value in os.environ.items() if not name.startswith("HOTPIN_")},
        "python": sys.executable,
        "path": [os.path.join(folder, entry) for entry in sys.path],
        "local_path": list(map(str, local_path())),
        "argv": sys.argv,
        "modules": sources.module_places(),
    }
    state = {
        "encoding": getattr(sys.stdout, "encoding", None) or "utf-8",
        "settings": _pickle_each([*_settings(same_machine=True), *_same_machine_settings(), *more]),
        "modules": module_states(sources.imported),
    }
    return {"process": pickle.dumps(process), "state": pickle.dumps(state)}


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # The folder has been removed, so no relative path leads anywhere.
        return "/proc"


def _umask() -> int:
    """Reads the umask from /proc, since os.umask would set it too, and race with other threads."""
    found = re.search(r"^Umask:\s*(\d+)", Path("/proc/self/status").read_text(errors="replace"), re.MULTILINE)
    return int(found[1], 8) if found else 0o022


def _settings(same_machine: bool) -> list[Setting]:
    return [*assignments.capture(same_machine), *settings.capture(), *loggers.capture(same_machine)]


def _same_machine_settings() -> Iterator[Setting]:
    yield partial(settings.call, "_locale", "setlocale", locale.LC_ALL, locale.setlocale(locale.LC_ALL))
    if "multiprocessing" in sys.modules:  # A manager's proxies and a pipe's ends connect with this key.
        yield partial(settings.set_authkey, bytes(sys.modules["multiprocessing"].current_process().authkey))


def _pickle_each(found: Iterable[Setting]) -> list[bytes]:
    pickles = []
    for setting in found:
        with contextlib.suppress(Exception):  # Such as a logging handler that holds a connection.
            pickles.append(dumps(setting))
    return pickles
