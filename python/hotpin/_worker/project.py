"""Sets up imports for a function that was deployed from files. internal/code/project writes its manifest."""

from __future__ import annotations

import json
import os
import sys

from .._core import shadowing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MANIFEST = "__pycache__/hotpin-project.json"
ROOT = os.getcwd()  # The root of the bundle. The working folder may change later.

first_path: list[str] = []  # sys.path as it was before any of the function's code ran.
import_path: list[str] = []  # The bundle's folders that are on sys.path.
sibling_path: list[str] = []  # The function's own folder, if it is in a package. It is last on sys.path.
checks: dict[str, Any] = {}  # What option_checks.py compares each function's decorator with.
_hidden_folders: list[str] = []
_hidden_finders: list[Any] = []


def enter(file: str) -> None:
    """Puts the bundle first on sys.path, and takes the deployer's editable installs off it."""
    try:
        with open(MANIFEST, "rb") as source:
            manifest = json.load(source)
    except FileNotFoundError:  # The function was pickled, or its client writes no manifest.
        manifest = {}
    _hide_editables(manifest.get("withheld", ()))
    checks.update(manifest.get("checks", ()))
    add_to_path(manifest.get("path") or [os.path.dirname(file)], file, keep_loaded=not manifest)
    if len(manifest.get("path", ())) > 1 or manifest.get("withheld"):
        _share_with_children()
    first_path.extend(sys.path)


def _share_with_children() -> None:
    """Sets PYTHONPATH, so that a Python program that the function starts prefers the bundle to editable installs."""
    # A folder with a file such as token.py would break the standard library of every such program.
    folders = [folder for folder in import_path if not shadowing.shadows_from(folder)]
    given = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders + given))


def add_to_path(folders: list[str], file: str, keep_loaded: bool = False) -> None:
    import_path[:] = (os.path.abspath(folder) for folder in folders)
    sys.path[:0] = import_path
    if (beside := os.path.dirname(os.path.abspath(file))) not in import_path:
        sibling_path.append(beside)
        sys.path.append(beside)  # A module of a package can import its siblings by name when it is run as a script.
    # A folder with an __init__.py is a package outside hotpin, where its modules shadow nothing.
    shadowing.protect(keep_loaded or os.path.exists("__init__.py"))


def module_name(file: str) -> str:
    """Returns the dotted name by which a file of the bundle is imported."""
    path = os.path.abspath(file)
    root = max((folder for folder in import_path if path.startswith(folder + os.sep)), key=len)
    return os.path.splitext(os.path.relpath(path, root))[0].replace(os.sep, ".").removesuffix(".__init__")


def is_in_package(file: str) -> bool:
    return os.path.dirname(os.path.abspath(file)) not in import_path


def editable_finders() -> dict[str, Any]:
    """Returns the import hooks of editable installs, by the names of their modules."""
    modules = {str(getattr(finder, "__module__", "")): finder for finder in sys.meta_path}
    return {name: finder for name, finder in modules.items() if "editable" in name}


def _hide_editables(places: list[str]) -> None:
    _hidden_folders.extend(folder for folder in sys.path if folder in places)
    _hidden_finders.extend(finder for name, finder in editable_finders().items() if name in places)
    sys.path[:] = [folder for folder in sys.path if folder not in _hidden_folders]
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in _hidden_finders]


def is_hidden_editable(module: str) -> bool:
    """Reports whether a top-level module could be imported from an editable install, if those were allowed."""
    from importlib.machinery import PathFinder

    found_by_hook = any(finder.find_spec(module, None) for finder in _hidden_finders)
    return found_by_hook or bool(PathFinder.find_spec(module, _hidden_folders))
