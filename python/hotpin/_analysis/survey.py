"""Finds the code that a function's files import and that is not installed, without running any of it.

That is the code of their own project, of editable installs, and on PYTHONPATH. It goes in the bundle, since it could
otherwise change under a deployed version.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from .._core import shadowing
from .._worker import project
from .added_paths import added_paths
from .imports import find_module, follow_imports, imported_names, read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))  # The folder that holds the hotpin package.


def survey(files: list[str], by_path: list[str], path: list[str], fallback: list[str]) -> dict[str, Any]:
    """Returns the local modules, and the folders and import hooks by which a worker could reach the originals.

    Modules are looked for in the folders of path, then as this interpreter would, and then in those of fallback. The
    files in by_path were named by their paths, and not as modules.
    """
    search = Search(path, fallback)
    search.follow(files)
    for file in _absolute(by_path):
        if error := search.ambiguity(file):
            return {"error": error}
    # Installed packages may depend on what PYTHONPATH has, so workers keep its folders outside the project.
    given = _absolute(os.environ.get("PYTHONPATH", "").split(os.pathsep))
    kept = {_OURS, *(folder for folder in given if not f"{folder}/".startswith(project.ROOT + "/"))}
    editable = [folder for folder in sys.path if folder not in kept and _is_working_tree(folder)]
    hooks = [*project.editable_finders(), *(entry for entry in sys.path if entry.startswith("__editable__"))]
    imports = {file: search.files_imported_by(file) for file in search.sources}
    return {"modules": search.modules, "withheld": editable + hooks, "imports": imports, "warnings": search.warnings}


class Search:
    """Collects the local modules that some files import, directly or not."""

    def __init__(self, path: list[str], fallback: list[str]) -> None:
        self.path, self.fallback = _absolute(path), _absolute(fallback)
        self.modules: dict[str, str] = {}  # The names of local modules and packages, by their paths.
        self.sources: dict[str, str] = {}  # The text of their Python files, and of the files that the search began at.
        self.warnings: list[str] = []
        self._looked_for: set[str] = {"hotpin", "__main__"}

    def follow(self, files: list[str]) -> None:
        waiting = _absolute(files)
        for file in filter(self._is_in_package, list(waiting)):  # Relative imports can reach the whole package.
            waiting += self._add_package(os.path.relpath(file, self.path[0]).split(os.sep), file)
        for file, source in follow_imports(waiting, self._add):
            self.sources[file] = source
            self._follow_sys_path(file)

    def files_imported_by(self, file: str) -> list[str]:
        roots = [*self.path, *(place.rsplit(os.sep, name.count(".") + 1)[0] for place, name in self.modules.items())]
        beside, found = os.path.dirname(file), set()
        for name in set(imported_names(self.sources[file])):
            parts = name.lstrip(".").split(".")
            level = len(name) - len(name.lstrip("."))
            for root in [beside.rsplit(os.sep, level - 1)[0]] if level else [*roots, beside]:
                stems = (os.path.join(root, *parts[:depth + 1]) for depth in range(len(parts)))
                if files := list(filter(None, map(_source_file, stems))):
                    found.add(files[-1])
                    break
        return sorted(found)

    def ambiguity(self, file: str) -> str | None:
        """Explains an import that means a sibling if a file of a package is run as a script, and otherwise does not."""
        if file not in self.sources or not self._is_in_package(file):
            return None
        folder, module = os.path.dirname(file), os.path.relpath(file, self.path[0])[:-3].replace(os.sep, ".")
        package = module.partition(".")[0]
        uses_package = any(name.startswith((".", package + ".")) for name in imported_names(self.sources[file]))
        is_script = not uses_package and self.path[0] == project.ROOT  # A package in src/ is always imported.
        importers = [file]
        for importer in importers:
            imported = {name.partition(".")[0] for name in imported_names(read_source(importer))}
            for name in sorted(imported - {"", package}):
                if not (sibling := _source_file(os.path.join(folder, name))) or sibling in importers:
                    continue
                if not (other := _find(name, self.path, [])) or not other.has_location or other.origin == sibling:
                    importers.append(sibling)
                elif not shadowing.is_installed(str(other.origin)) or (is_script and name not in sys.modules):
                    return (
                        f"`import {name}` in {os.path.relpath(importer)} could mean {os.path.relpath(sibling)} or "
                        f"{other.origin}; for the first write `from . import {name}`, and for the second deploy the "
                        f"file by its module's name, {module}"
                    )
        return None

    def _follow_sys_path(self, file: str) -> None:
        """Searches the folders outside the bundle that a file adds to sys.path, which are elsewhere on a worker."""
        for folder, is_last, is_absolute in added_paths(file, self.sources[file]):
            if is_absolute and _is_working_tree(folder):
                self.warnings.append(
                    f"{os.path.basename(file)} adds {folder} to sys.path, so it imports whatever is there when a "
                    "replica starts; to deploy a copy of those modules, write the path from __file__"
                )
            elif not is_absolute and not f"{folder}/".startswith(project.ROOT + "/"):
                (self.fallback if is_last else self.path).append(folder)

    def _is_in_package(self, file: str) -> bool:
        return os.path.dirname(file) not in self.path and file.startswith(self.path[0] + os.sep)

    def _add(self, name: str) -> list[str]:
        """Returns the Python files of the outermost module or package in a dotted name, if it is local and new."""
        parts, within, fallback = name.split("."), self.path, self.fallback
        for depth in range(1, len(parts) + 1):
            module = ".".join(parts[:depth])
            if module in self._looked_for:
                break
            spec = _find(module, within, fallback)
            if spec and not spec.has_location and spec.submodule_search_locations is not None:  # A namespace package.
                within = [os.path.join(folder, parts[depth - 1]) for folder in within]
                fallback = [os.path.join(folder, parts[depth - 1]) for folder in fallback]
                continue
            self._looked_for.add(module)
            if spec and spec.origin and spec.has_location:
                place = spec.origin if spec.submodule_search_locations is None else os.path.dirname(spec.origin)
                if os.path.dirname(place) in within or _is_working_tree(os.path.dirname(place)):
                    return self._add_package(parts[:depth], place)
            break
        return []

    def _add_package(self, parts: list[str], place: str) -> list[str]:
        """Adds a module with the namespace packages that it is in, since it may use their other files."""
        while len(parts) > 1 and os.path.basename(os.path.dirname(place)) == parts[-2]:
            parts, place = parts[:-1], os.path.dirname(place)
        if place in self.modules:
            return []
        self.modules[place] = ".".join(parts)
        return _python_files(place)


def _absolute(paths: list[str]) -> list[str]:
    return [os.path.abspath(path) for path in paths]


def _find(module: str, within: list[str], fallback: list[str]) -> ModuleSpec | None:
    last = module.rpartition(".")[2]
    own = PathFinder.find_spec(last, within)
    if own and own.has_location:
        return own
    return find_module(module) or own or PathFinder.find_spec(last, fallback)


def _is_working_tree(folder: str) -> bool:
    """Reports whether a folder holds source that people edit, and not packages that pip put there."""
    if not os.path.isdir(folder) or shadowing.is_installed(folder + os.sep):
        return False
    return not any(name.endswith(".dist-info") for name in os.listdir(folder))


def _source_file(stem: str) -> str | None:
    return next((file for file in (os.path.join(stem, "__init__.py"), stem + ".py") if os.path.isfile(file)), None)


def _python_files(place: str) -> list[str]:
    if not os.path.isdir(place):
        return [place] if place.endswith(".py") else []
    found = []
    for folder, folders, files in os.walk(place):
        folders[:] = [name for name in folders if name.isidentifier() and "pyvenv.cfg" not in files]
        found += [os.path.join(folder, name) for name in files if name.endswith(".py")]
    return found
