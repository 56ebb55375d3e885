"""Finds the code that a script can import and that is not installed, which goes with its functions."""

from __future__ import annotations

import contextlib
import dis
import os
import pkgutil
import re
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Iterable, Iterator, Optional

from .._analysis.imports import find_module, follow_imports, imported_names, read_source
from .._core import shadowing
from . import ignore

_NOT_SENT = ("hotpin", "__main__", "__mp_main__")
_CODE = (".py", ".so")


def local_path() -> list[Path]:
    """Returns the folders of sys.path that do not hold installed packages."""
    folders = []
    for entry in sys.path:
        with contextlib.suppress(OSError):  # The working folder may have been removed.
            if os.path.isdir(folder := os.path.abspath(entry)) and not shadowing.is_installed(folder + os.sep):
                folders.append(Path(folder))
    return folders


class Sources:
    """The files that go in the bundle, as things stand when it is made.

    All modules and packages in the local folders of sys.path go. A folder with no `__init__.py` goes only if some code
    imports it, and so does a package's data.
    """

    def __init__(self, code: Iterable[CodeType]) -> None:
        #: The keys are paths in the bundle.
        self.files: dict[str, Path] = {}
        self.exclusions: list[ignore.Exclusion] = []
        #: The local modules that the script has imported.
        self.imported = _imported()
        self._specs = {name: module.__spec__ for name, module in self.imported.items()}
        self._module_count = len(sys.modules)
        used = {shadowing.plain_name(name).partition(".")[0] for name in self.imported}
        self._add_used(used | _mentions_in_script(code))
        for found in pkgutil.iter_modules(list(map(str, local_path()))):
            if not {f"{found.name}.py", f"{found.name}/__init__.py"} & self.files.keys():
                self._add(find_module(shadowing.local_name(found.name)), with_data=False)
        self._times = {path: path.stat().st_mtime_ns for path in self.files.values()}

    def module_places(self) -> dict[str, tuple[str, str]]:
        """Returns, for each module's name, its path in the bundle and that of its original."""
        return {
            place.removesuffix(".py").removesuffix("/__init__").replace("/", "."): (place, str(path))
            for place, path in self.files.items() if place.endswith(".py")
        }

    def missing_imports(self) -> list[ignore.Exclusion]:
        """Returns the modules that the script has imported and that the rules leave out."""
        places = {shadowing.plain_name(name).replace(".", "/") for name in self.imported}
        return [each for each in dict.fromkeys(self.exclusions) if each.path.removesuffix(".py") in places]

    def are_outdated(self) -> bool:
        """Reports whether the script has since reloaded a module, or imported one that the bundle lacks."""
        if any(getattr(sys.modules.get(name), "__spec__", spec) is not spec for name, spec in self._specs.items()):
            return True
        if (count := len(sys.modules)) != self._module_count:
            for name, module in _imported().items():
                if name not in self._specs and not self._has_unchanged(Path(module.__file__ or "")):
                    return True
                self._specs[name] = module.__spec__
            self._module_count = count
        return False

    def _has_unchanged(self, path: Path) -> bool:
        return path in self._times and path.exists() and path.stat().st_mtime_ns == self._times[path]

    def _add_used(self, names: set[str]) -> None:
        """Adds the modules that are imported or mentioned, and those that they mention in turn."""
        seen: set[str] = set()

        def add(module: str) -> list[str]:
            if (top := module.partition(".")[0]) in seen:
                return []
            seen.add(top)
            added = self._add(find_module(shadowing.local_name(top)), with_data=True)
            return [str(path) for place, path in added.items() if place.endswith(".py")]

        for _ in follow_imports([file for name in sorted(names) for file in add(name)], add):
            pass
        for name, module in self.imported.items():  # Such as a package inside a folder that has no __init__.py.
            if "." in name and not getattr(sys.modules.get(name.rpartition(".")[0]), "__file__", None):
                self._add(module.__spec__, with_data=True)

    def _add(self, spec: Optional[ModuleSpec], with_data: bool) -> dict[str, Path]:
        """Adds the files of a module or a package if it is local, and returns them."""
        files: dict[str, Path] = {}
        if not spec or spec.name in _NOT_SENT:
            return files
        place = shadowing.plain_name(spec.name).replace(".", "/")
        if spec.submodule_search_locations is None:
            if _is_local(spec) and self._is_admitted(file := Path(spec.origin or ""), place):
                files[place + (".py" if file.suffix == ".py" else file.name[file.name.find("."):])] = file
        for folder in map(Path, spec.submodule_search_locations or ()):
            if folder.is_dir() and not shadowing.is_installed(f"{folder}/") and self._is_admitted(folder, place):
                listing = ignore.walk(folder, place + "/")
                self.exclusions += listing.exclusions
                whole = with_data and spec.has_location
                files |= {name: path for name, path in listing.files.items() if whole or name.endswith(_CODE)}
        self.files |= files
        return files

    def _is_admitted(self, path: Path, place: str) -> bool:
        exclusion = ignore.find_exclusion(path.parent, path.name, "".join(place.rpartition("/")[:2]))
        if exclusion and exclusion not in self.exclusions:
            self.exclusions.append(exclusion)
        return not exclusion


def _imported() -> dict[str, ModuleType]:
    found = {}
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None  # Asking could wake a lazy module.
        if spec and spec.name == name and name.partition(".")[0] not in _NOT_SENT and _is_local(spec):
            found[name] = module
    return found


def _is_local(spec: ModuleSpec) -> bool:
    return spec.has_location and not shadowing.is_installed(str(spec.origin)) and os.path.isfile(str(spec.origin))


def _mentions_in_script(code: Iterable[CodeType]) -> set[str]:
    """Returns the modules that the script may import. A notebook has no file, so the code is searched too."""
    source = read_source(getattr(sys.modules["__main__"], "__file__", ""))
    in_file = {name for name in imported_names(source) if not name.startswith(".")}
    return in_file.union(*map(_imports_of, code))


def _imports_of(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and instruction.argval:
            yield instruction.argval.partition(".")[0]
        elif isinstance(instruction.argval, CodeType):
            yield from _imports_of(instruction.argval)
        elif isinstance(instruction.argval, str) and (dotted := re.fullmatch(r"(\w+)\.[\w.]*", instruction.argval)):
            yield dotted[1]
