"""Loads a function that a script or a notebook pickled. `_deploy/bundle.py` writes the files that this reads."""

from __future__ import annotations

import functools
import importlib.machinery
import json
import os
import pickle
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .modules import Finder

_finder: Finder | None = None  # It is set only if the script is on this machine.
_worker_main = sys.modules["__main__"]  # This keeps the module alive once the script's has replaced it.


@functools.cache
def _origin(path: str) -> dict[str, Any]:
    """Returns what the bundle says of the script. A bundle of release 0.1.0 says nothing."""
    try:
        with open(path + ".script", "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}


def _ask_script(path: str, part: str) -> tuple[Any, tuple[int, int]] | None:
    if not (handoff := _origin(path).get("handoff")):
        return None
    from .handoff import ask

    answer = ask(handoff["address"], f"{handoff['key']}/{part}", stay_connected=part == "state")
    return answer and (pickle.loads(answer[0]), answer[1])


def prepare(path: str) -> None:
    """Moves this process into the script's folder and environment, if the script is on this machine.

    It runs before any library is imported, since those read the environment.
    """
    global _finder
    if not (answer := _ask_script(path, "process")):
        return
    from .modules import Finder

    process, terminal = answer
    for fd in terminal:
        os.close(fd)
    folder, identity = process["folder"]
    if not os.path.isdir(folder) or os.stat(folder)[1:3] != identity:  # The script is outside this container.
        return
    os.chdir(folder)
    os.umask(process["umask"])
    _replace_environment(process["environment"])
    theirs = process["path"] if process["python"] == sys.executable else process["local_path"]
    sys.path[1:] = dict.fromkeys([*theirs, *sys.path[1:]])
    sys.argv = process["argv"]
    _finder = Finder(os.path.dirname(path), process["modules"])
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), _finder)


def _replace_environment(environment: dict[str, str]) -> None:
    """Takes the script's environment, but keeps hotpin's variables and those that the executor set."""
    assigned = json.loads(os.environ["HOTPIN_ASSIGNED"])
    for name in {*os.environ, *environment}.difference(assigned):
        if name.startswith("HOTPIN_"):
            continue
        if name in environment:
            os.environ[name] = environment[name]
        else:
            del os.environ[name]
    __import__("time").tzset()


def load(path: str) -> Any:
    origin = _origin(path)
    if origin:
        _replace_main(origin)
    settings = None
    if _finder and (answer := _ask_script(path, "state")):
        from .terminal import attach

        state, terminal = answer
        attach(terminal, state["encoding"])
        _finder.restore(state["modules"])
        settings = state["settings"]
    with open(path, "rb") as source:
        _, function = pickle.load(source)
        if origin:
            _apply(settings or pickle.load(source))
    # A function that is deployed by its decorator was pickled before its own name was bound.
    if hasattr(function._target, "__globals__"):
        function._target.__globals__.setdefault(function._target.__name__, function)
    return function


def _replace_main(origin: dict[str, Any]) -> None:
    """Makes a new `__main__` for the script's globals, where pickle and multiprocessing will look for them."""
    from .._pickling import receiving

    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=sys.modules["builtins"], __package__=origin["package"])
    if origin["file"]:
        main.__file__ = origin["file"]
    if not _finder or not origin["guarded"]:  # With this name, a child that multiprocessing spawns runs no script.
        main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    receiving.script = receiving.Script(origin["id"], main)


def _apply(settings: list[bytes]) -> None:
    for setting in settings:
        try:
            pickle.loads(setting)()
        except ImportError:  # This node lacks the library, so the function cannot be using it.
            pass
