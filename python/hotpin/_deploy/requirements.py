"""Sends the local packages that a pickled function's requirements name, as internal/code/project does for a file's."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import ignore
from .upload import Files

_FOLDER = ".hotpin-packages"
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_LINE = re.compile(
    r"""(?P<editable>-e\s*|--editable[\s=]+)? (?:[\w.-]+ (?P<named_extras>\[[^\]]*\])? \s*@\s*)?
        (?P<place>.+?) (?:\#egg=[\w.-]+)? (?P<extras>\[[^\]]*\])? (?P<markers>\s*;.*?)? (?:\s+\#.*)?""", re.VERBOSE
)


def add_if_local(bundle: Files, requirement: str) -> str:
    """Returns a line as an executor should read it. The bundle gets a copy of a local archive or project."""
    if not (line := _LINE.fullmatch(requirement.strip())):
        return requirement
    place = line["place"].strip("\"'")
    place = unquote(urlsplit(place).path) if place.startswith("file:") else place
    path = Path(os.path.abspath(place))
    name = f"{_FOLDER}/{path.name}"
    # As for pip, a bare word is a name in the index even if there is a folder of that name.
    may_be_folder = line["editable"] or place.startswith(".") or "/" in place
    if path.name.endswith(_ARCHIVES) and os.path.isfile(path):
        bundle[name] = path
    elif may_be_folder and ignore.project_root(path) == path:
        bundle |= ignore.walk(path, name + "/").files
    else:
        return requirement
    # The copy never changes, so it need not be editable.
    return "./" + name + "".join(line[part] or "" for part in ("named_extras", "extras", "markers"))
