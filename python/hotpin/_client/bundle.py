"""Turns functions in this process into a bundle, which a worker loads with nothing installed."""

from __future__ import annotations

import io
import pickletools
import re
import sys
import sysconfig
import zipfile
from pathlib import Path
from typing import Any, Iterable, Iterator, Optional, Sequence

import cloudpickle

from .._dag import with_steps
from .._errors import Invalid, TooLarge
from .._function import Function
from .._options import encode_options
from .._pickles import SamePython, dumps
from .._session import Session

_PACKAGES = (".whl", ".tar.gz", ".zip")
_INSTALLED = re.compile(f"^{re.escape(sysconfig.get_path('stdlib'))}/|/(site|dist)-packages/")


def pack(
    functions: Sequence[Function[Any]], session: Session, python: Optional[str]
) -> tuple[list[Function[Any]], list[dict[str, Any]], Optional[bytes]]:
    """Returns all that is to be deployed, the JSON form of a hotpin.v1.Function for each, and their bundle."""
    deployed = with_steps(functions, lambda step: step._session is not session)
    specs = []
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
        for function, dag in deployed:
            if dag:
                specs.append({"name": function.name, "dag": dag})
                continue
            file, options = f"function-{len(specs)}.pickle", encode_options({"python": python, **function._options})
            bundle.writestr(file, pickled := _pickle(function))
            bundle.writestr(file + ".imports", _imports(pickled))
            if "requirements" in options:
                options["requirements"] = [_add_if_local(bundle, line) for line in options["requirements"]]
            specs.append({"name": function.name, "file": file, "symbol": function.name, "options": options})
        has_code = bool(bundle.namelist())
        sources = dict(_sources()) if has_code else {}
        _check_size(sources.values(), session.link.max_payload)
        for name, path in sources.items():
            bundle.write(path, name)
    return [function for function, _ in deployed], specs, archive.getvalue() if has_code else None


def _check_size(files: Iterable[Path], limit: int) -> None:
    sizes = {path: path.stat().st_size for path in files}
    if sum(sizes.values()) > limit:
        biggest = max(sizes, key=sizes.__getitem__)
        raise TooLarge(
            f"the modules that go with the function are {sum(sizes.values()):,} bytes, over the limit of {limit:,}; "
            f"move their data, such as {biggest}, out of its package, or raise --max-payload"
        )


def _pickle(function: Function[Any]) -> bytes:
    if function._target is None:
        raise Invalid(f"{function.name} was looked up by name, so there is no code to deploy")
    try:
        return dumps((SamePython(), function))
    except Exception as cause:
        raise Invalid(
            f"{function.name} uses something that cannot be sent ({cause}); "
            "make it inside the function, or in the constructor of a class"
        ) from cause


def _imports(pickled: bytes) -> str:
    """Returns a statement for each module that a pickle names, for a template to import ahead of it."""
    strings = dict.fromkeys(argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str))
    return "".join(f"import {name}\n" for name in strings if name in sys.modules and name != "__main__")


def _add_if_local(bundle: zipfile.ZipFile, requirement: str) -> str:
    path = Path(requirement.strip())
    if not path.name.endswith(_PACKAGES) or not path.is_file():
        return requirement
    if (name := f".hotpin-packages/{path.name}") not in bundle.namelist():
        bundle.write(path, name)
    return "./" + name


def _sources() -> Iterator[tuple[str, Path]]:
    """Yields cloudpickle, the script's siblings, and the modules that it has imported and that are not installed."""
    script = getattr(sys.modules["__main__"], "__file__", None)  # A notebook has none, and imports from where it runs.
    for sibling in (Path(script).resolve().parent if script else Path.cwd()).glob("[!.]*.py"):
        if sibling.is_file() and not _INSTALLED.search(str(sibling)) and sibling.stem != "hotpin":
            yield sibling.name, sibling
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None  # Asking could wake a lazy module.
        if not spec or not spec.has_location or spec.name != name or name.partition(".")[0] in ("hotpin", "__main__"):
            continue
        if (_INSTALLED.search(spec.origin) and module is not cloudpickle) or not (file := Path(spec.origin)).is_file():
            continue
        place = name.split(".")
        if spec.submodule_search_locations is None:
            yield "/".join([*place[:-1], file.name]), file
            continue
        for path in file.parent.rglob("*"):  # A package goes whole, with its data and what it has yet to import.
            parts = path.relative_to(file.parent).parts
            if path.is_file() and not any(part.startswith(".") or part == "__pycache__" for part in parts):
                yield "/".join([*place, *parts]), path
