"""Lets a user's module and a standard module of the same name, such as token.py, both work in one process.

The user's code gets the user's module, as it would without hotpin. hotpin, Python and installed packages get the
standard one. Whichever is imported first has the name in sys.modules, and the other is loaded as a submodule of one of
the two packages below. None of this is installed in a process that has no such pair of modules.

This module runs before anything is protected, so it imports only what the interpreter has already loaded.
"""

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

_STANDARD_PACKAGE, _LOCAL_PACKAGE = "_hotpin_standard", "_hotpin_local"
_LIBRARY = os.path.dirname(os.__file__)
_STANDARD_PATH = list(filter(os.path.isdir, [_LIBRARY, *(path for path in sys.path if path.endswith("/lib-dynload"))]))
_HOTPIN = os.path.dirname(os.path.dirname(__file__))
_OWN_FILES = (_LIBRARY + os.sep, _HOTPIN + os.sep, _HOTPIN + "_describe.py")
_bootstrap: "Any" = sys.modules["_frozen_importlib"]
_PathFinder: "Any" = sys.modules["_frozen_importlib_external"].PathFinder
_plain_import = builtins.__import__

# No file could shadow these modules outside hotpin either.
_unshadowable = {*sys.modules, *sys.builtin_module_names}
_standard_names = {name.partition(".")[0] for folder in _STANDARD_PATH for name in os.listdir(folder)}
_shadowed: "set[str]" = set()  # The names that both the user and the standard library have.
_taken_by_standard: "set[str]" = set()  # The shadowed names under which sys.modules has the standard module.
_local_path: "list[str]" = []  # The folders of the user's modules that have those names.
_searched: "set[str]" = set()


def protect(keep_loaded: bool = False) -> None:
    """Looks for modules on sys.path that shadow standard ones. Call it again whenever that path may have grown.

    With keep_loaded, the standard modules that are loaded already are what the user's code gets too.
    """
    if keep_loaded:
        _unshadowable.update(sys.modules)
    folders = [os.path.abspath(folder) for folder in sys.path]
    for folder in folders[:folders.index(_LIBRARY) if _LIBRARY in folders else None]:
        if folder in _searched or is_installed(folder + os.sep):
            continue
        _searched.add(folder)
        names = _modules_in(folder) & _standard_names
        if names := {name for name in names if name not in _unshadowable or _is_users_module(name)}:
            loaded = names & sys.modules.keys()
            _taken_by_standard.update(name for name in loaded if _is_library(vars(sys.modules[name])))
            _shadowed.update(names)
            _local_path.append(folder)
    if _shadowed and _STANDARD_PACKAGE not in sys.modules:
        _install()


def local_name(module: str) -> str:
    """Returns the name under which one of the user's modules can be imported."""
    return f"{_LOCAL_PACKAGE}.{module}" if module.partition(".")[0] in _taken_by_standard else module


def plain_name(module: str) -> str:
    """Undoes `local_name`."""
    return module.removeprefix(_LOCAL_PACKAGE + ".")


def is_shadowed(name: str) -> bool:
    return name in _shadowed


def shadows_from(folder: str) -> bool:
    """Reports whether a folder on sys.path has a module with the name of a standard one."""
    return bool(_modules_in(folder) & _standard_names)


def is_installed(file: str) -> bool:
    """Reports whether a file is part of Python, of hotpin or of an installed package."""
    return file.startswith(_OWN_FILES) or any(
        part in file for part in ("/site-packages/", "/dist-packages/", "/cloudpickle/")
    )


def _is_library(module_globals: "dict[str, Any]") -> bool:
    frozen = getattr(module_globals.get("__spec__"), "origin", None) == "frozen"
    return frozen or is_installed(str(module_globals.get("__file__")))


def _is_users_module(name: str) -> bool:
    """Reports whether the user's module has the name, as it has if a script imported it before it imported hotpin."""
    found = vars(sys.modules[name]) if name in sys.modules else {}
    return "__file__" in found and not _is_library(found)


def _modules_in(folder: str) -> "set[str]":
    try:
        names = os.listdir(folder)
    except OSError:
        return set()
    packages = (name for name in _standard_names.intersection(names) if os.path.isfile(f"{folder}/{name}/__init__.py"))
    return {*packages, *(name[:-3] for name in names if name.endswith(".py"))}


def _install() -> None:
    for name, path in (_STANDARD_PACKAGE, _STANDARD_PATH), (_LOCAL_PACKAGE, _local_path):
        package = sys.modules[name] = _bootstrap.module_from_spec(_bootstrap.ModuleSpec(name, None, is_package=True))
        package.__path__ = path
    sys.meta_path.insert(0, _StandardFinder)
    builtins.__import__ = _import


class _StandardFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "Any":
        return _PathFinder.find_spec(name, _STANDARD_PATH) if name in _taken_by_standard else None


def _import(name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0) -> "Any":
    top = name.partition(".")[0]
    if level or top not in _shadowed or not globals or _is_for_a_pickle(globals, fromlist):
        return _plain_import(name, globals, locals, fromlist, level)
    # A file such as json.py that imports its own name means the standard module.
    wants_standard = _is_library(globals) or os.path.basename(str(globals.get("__file__"))) == top + ".py"
    if wants_standard and top not in sys.modules:
        _taken_by_standard.add(top)
    if wants_standard == (top in _taken_by_standard):
        return _plain_import(name, globals, locals, fromlist)
    package = _STANDARD_PACKAGE if wants_standard else _LOCAL_PACKAGE
    module = _plain_import(f"{package}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package}.{top}"]


def _is_for_a_pickle(importer: "dict[str, Any]", fromlist: "Iterable[str]") -> bool:
    """Reports an import by C code, such as pickle's, which may be for the user whoever called it.

    C code passes an empty list, and its caller's globals. Those are importlib's only while an extension is loading.
    """
    return fromlist == [] and importer is not vars(_bootstrap)
