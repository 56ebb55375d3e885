"""Follows the imports of source files without running them.

Both kinds of deploy use this to find the local code that a function needs: `survey` for the hotpin command, and
`_deploy/sources.py` for a running script.
"""

from __future__ import annotations

import importlib.util
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Callable, Iterable, Iterator

# Text is searched, and not parsed, because a file may be written for a later Python than this one.
_IMPORTS = re.compile(
    r"""\bfrom[ \t]+(?P<source>[\w.]+)[ \t]+import\b[ \t]*(?P<taken>\([^)]*|[^#;\n]*)
      | \bimport[ \t]+(?P<modules>[^#;\n]+)
      | (?:\b(?:import_module|__import__)\(|["']-m["'],)\s*["'](?P<named>[\w.]+)""", re.VERBOSE
)
_FIRST_WORDS = re.compile(r"(?:^|[,(\n])\s*([\w.]+)")


def follow_imports(files: Iterable[str], locate: Callable[[str], Iterable[str]]) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each file, and of each file that those import in turn, once.

    locate returns the files to follow for an absolute dotted name. A file is yielded before its imports are located.
    """
    waiting, seen = list(files), set()
    while waiting:
        if (file := waiting.pop()) not in seen:
            seen.add(file)
            yield file, (source := read_source(file))
            for name in imported_names(source):
                waiting += () if name.startswith(".") else locate(name)


def find_module(name: str) -> ModuleSpec | None:
    """Finds a module as this interpreter would import it, which follows editable installs too."""
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError, AttributeError):
        return None


def read_source(file: str) -> str:
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as source:
            return source.read().replace("\\\n", " ")
    except OSError:  # Bundling the file reports this, if the file goes.
        return ""


def imported_names(source: str) -> Iterator[str]:
    """Yields dotted names, with what is taken from a module after it. That of a relative import begins with a dot."""
    for found in _IMPORTS.finditer(source):
        if module := found["source"]:
            prefix = module if module.endswith(".") else module + "."
            yield from (prefix + name for name in _FIRST_WORDS.findall(found["taken"]) or ["*"])
        else:
            yield from (name for name in _FIRST_WORDS.findall(found["modules"] or found["named"]) if name[0] != ".")
