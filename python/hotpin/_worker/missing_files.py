"""Explains an error about a file or a module that the bundling rules left out."""

from __future__ import annotations

import json
import os
import re
import sys

from . import project

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

RECORD = "__pycache__/hotpin-left-out.json"  # This file of the bundle lists what the rules left out.

_MAX_SEARCHED = 4096  # Characters of a message that are searched for paths.
_MAX_CAUSES = 5
# Libraries word a missing file in their own ways, and put its path in quotes or among the words.
_SAYS_MISSING = r"(?i)not found|no such|not exist|n't exist|not find|n't find|no file|missing|fail|unable|not open"
_PATH = r"'([^']+)'|\"([^\"]+)\"|([^\s'\"`:,()]*[./][^\s'\"`:,()]*\w)"


def explain(error: BaseException) -> str | None:
    """Returns the rule and the remedy, if the error or one of its causes is about something that was left out."""
    return _explain_by_record(error) or _explain_editable(error) or _explain_added_path(error)


def _explain_editable(error: BaseException) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    if not name or "." in name or not project.is_hidden_editable(name):
        return None
    return (
        f"{name} is an editable install, which goes in the bundle only if one of the function's files imports it by "
        f"name; add `import {name}` to one, or install it without -e"
    )


def _explain_added_path(error: BaseException) -> str | None:
    if not isinstance(error, ModuleNotFoundError) or not os.path.exists(os.path.join(project.ROOT, project.MANIFEST)):
        return None
    missing = [folder for folder in _added_path() if not os.path.exists(folder)]
    if not missing:
        return None
    return (
        f"the code adds {os.path.relpath(missing[0], project.ROOT)} to sys.path, and the bundle has no such folder; "
        f"if {error.name} is there, deploy with that folder on PYTHONPATH, so that its modules are copied"
    )


def _added_path() -> list[str]:
    """Returns the folders that have been put on sys.path since the worker started."""
    return [os.path.abspath(folder) for folder in sys.path if folder not in project.first_path]


def _explain_by_record(error: BaseException) -> str | None:
    try:
        with open(os.path.join(project.ROOT, RECORD), "rb") as file:
            record = json.load(file)
    except FileNotFoundError:
        return None
    for wanted in _missing_paths(error):
        path = os.path.relpath(wanted, project.ROOT)
        for entry in record:
            if f"{path}/".startswith(entry["path"] + "/"):
                return _describe_exclusion(path, entry["line"] and entry["line"] + path[len(entry["path"]):], entry)
            if entry["path"].startswith(path + "/"):  # A folder with nothing else in it does not go either.
                return _describe_exclusion(entry["path"], entry["line"], entry)
    return None


def _describe_exclusion(path: str, line: str, entry: dict[str, str]) -> str:
    remedy = f"; to send it, add the line `{line}` to {entry['ignore_file']}" if line else ""
    return f"{path} was left out of the bundle by {entry['rule']}{remedy}"


def _missing_paths(error: BaseException) -> Iterator[str]:
    for _ in range(_MAX_CAUSES):
        if isinstance(error, ImportError) and error.name:
            paths = _places_of_module(error)
        elif isinstance(error, OSError) and isinstance(error.filename, (str, bytes, os.PathLike)):
            paths = [os.fsdecode(error.filename)]
        elif re.search(_SAYS_MISSING, message := str(error)[:_MAX_SEARCHED]) or isinstance(error, OSError):
            paths = ["".join(groups) for groups in re.findall(_PATH, message)]
        else:
            paths = []
        yield from (os.path.abspath(path) for path in paths if path and not os.path.exists(path))
        if not (cause := error.__cause__ or error.__context__):
            return
        error = cause


def _places_of_module(error: ImportError) -> list[str]:
    from importlib.machinery import all_suffixes

    taken = re.match(r"cannot import name '(\w+)'", str(error))
    parts = [*str(error.name).split("."), *(taken.groups() if taken else ())]
    folders, suffixes = [*project.import_path, *_added_path()], (*all_suffixes(), "")
    return [os.path.join(folder, *parts) + suffix for folder in folders for suffix in suffixes]
