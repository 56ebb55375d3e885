"""Turns functions in this process into a bundle, which `_script/startup.py` loads with nothing installed."""

from __future__ import annotations

import io
import json
import pickle
import pickletools
import sys
import zipfile
from pathlib import Path
from types import CodeType
from typing import Any, Iterable, Optional, Sequence

import cloudpickle

from .._core.options import encode_options
from .._errors import Invalid, TooLarge
from .._function import Function
from .._pickles import SamePython, dumps
from .._pickling.sending import SCRIPT_ID, ByValue
from . import ignore
from .process_state import portable_settings
from .requirements import add_if_local
from .sources import Sources

#: A function, or a DAG with its JSON form.
Deployed = tuple[Function[Any], Optional[dict[str, Any]]]

# The string after one of these keys says where code that goes by value was defined. Loading it imports nothing.
_ORIGIN_KEYS = ("__module__", "__name__", "__package__")


class Bundle:
    """Pickles its functions when it is made, and finds the code that goes with them."""

    def __init__(
        self, deployed: Sequence[Deployed], code: Iterable[CodeType] = (), pickles: Iterable[bytes] = ()
    ) -> None:
        """A pool passes the code and the pickles that its tasks will bring, so that their imports are bundled too."""
        self._deployed, self._code = deployed, list(code)
        self.names = [function.name for function, _ in deployed]
        self._later_imports = "".join(map(_imports, pickles))
        self._pickles = {function: self._pickle(function) for function, dag in deployed if not dag}
        self.sources = Sources(self._code) if self._pickles else None

    def pack(
        self, python: Optional[str], handoff: Optional[dict[str, str]], limit: int
    ) -> tuple[list[dict[str, Any]], Optional[bytes]]:
        """Returns the JSON form of a hotpin.v1.Function for each function, and the archive if there is any code."""
        specs: list[dict[str, Any]] = []
        archive, settings = io.BytesIO(), pickle.dumps(portable_settings())
        script = json.dumps(_describe_script() | {"handoff": handoff})
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
            for function, dag in self._deployed:
                if dag:
                    specs.append({"name": function.name, "dag": dag})
                    continue
                file, options = f"function-{len(specs)}.pickle", encode_options({"python": python, **function._options})
                bundle.writestr(file, self._pickles[function] + settings)
                bundle.writestr(file + ".imports", _imports(self._pickles[function]) + self._later_imports)
                bundle.writestr(file + ".script", script)
                if "requirements" in options:
                    options["requirements"] = [add_if_local(bundle, line) for line in options["requirements"]]
                specs.append({"name": function.name, "file": file, "symbol": function.name, "options": options})
            if self.sources:
                _add_sources(bundle, self.sources, limit)
        return specs, archive.getvalue() if self.sources else None

    def _pickle(self, function: Function[Any]) -> bytes:
        if function._target is None:
            raise Invalid(f"{function.name} was looked up by name, so there is no code to deploy")
        strategy = ByValue()
        try:
            pickled = dumps((SamePython(), function), strategy=strategy)
        except Exception as cause:
            raise Invalid(
                f"{function.name} uses something that cannot be sent ({cause}); "
                "make it inside the function, or in the constructor of a class"
            ) from cause
        self._code += strategy.code
        return pickled


def _describe_script() -> dict[str, object]:
    main = sys.modules["__main__"]
    file = getattr(main, "__file__", None)
    try:
        guarded = bool(file) and b"__main__" in Path(str(file)).read_bytes()  # Then it is safe for a child to import.
    except OSError:
        guarded = False
    return {"id": SCRIPT_ID, "file": file, "package": getattr(main, "__package__", None), "guarded": guarded}


def _add_sources(bundle: zipfile.ZipFile, sources: Sources, limit: int) -> None:
    library = Path(cloudpickle.__file__).parent.glob("*.py")
    files = sources.files | {f"cloudpickle/{path.name}": path for path in library}
    _check_size(files.values(), limit)
    for name, path in files.items():
        bundle.write(path, name)
    if sources.exclusions:
        bundle.writestr(ignore.RECORD, ignore.record(sources.exclusions))


def _check_size(files: Iterable[Path], limit: int) -> None:
    sizes = {path: path.stat().st_size for path in files}
    if sum(sizes.values()) > limit:
        biggest = max(sizes, key=sizes.__getitem__)
        raise TooLarge(
            f"the modules that go with the function are {sum(sizes.values()):,} bytes, over the limit of {limit:,}; "
            f"name what it does not need, such as {biggest}, in {ignore.IGNORE_FILE}, or raise --max-payload"
        )


def _imports(pickled: bytes) -> str:
    """Returns a statement for each module that a pickle names, for a template to import ahead of it."""
    strings: dict[str, None] = {}
    memo: list[object] = []
    top: object = None  # The value that the last opcode pushed, if it is a constant.
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "MEMOIZE":
            memo.append(top)
            continue
        if opcode.name.endswith("BINGET"):  # A pool's part may refer to what an earlier part memoized.
            argument = memo[argument] if argument < len(memo) else None  # type: ignore[index, operator]
        if isinstance(argument, str) and top not in _ORIGIN_KEYS:
            strings[argument] = None
        top = argument
    return "".join(f"import {name}\n" for name in strings if name in sys.modules and name != "__main__")
