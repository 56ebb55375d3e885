"""Turns functions in this process into a bundle, which `_script/startup.py` loads with nothing installed."""

from __future__ import annotations

import json
import pickle
import pickletools
import sys
from pathlib import Path
from types import CodeType
from typing import Any, Iterable, Optional, Sequence

import cloudpickle

from .._core.options import encode_options
from .._errors import Invalid
from .._function import Function
from .._method import encode_methods
from .._pickles import SamePython, dumps
from .._pickling.sending import SCRIPT_ID, ByValue
from . import ignore
from .process_state import portable_settings
from .requirements import add_if_local
from .sources import Sources
from .upload import Files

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

    def contents(self, python: Optional[str], handoff: Optional[dict[str, str]]) -> tuple[list[dict[str, Any]], Files]:
        """Returns the JSON form of a hotpin.v1.Function for each function, and the files, of which DAGs have none."""
        specs: list[dict[str, Any]] = []
        files: Files = {}
        settings, script = pickle.dumps(portable_settings()), json.dumps(_describe_script() | {"handoff": handoff})
        for function, dag in self._deployed:
            if dag:
                specs.append({"name": function.name, "dag": dag})
                continue
            file, options = f"function-{len(specs)}.pickle", encode_options({"python": python, **function._options})
            options |= encode_methods(function._target)
            files[file] = self._pickles[function] + settings
            files[file + ".imports"] = (_imports(self._pickles[function]) + self._later_imports).encode()
            files[file + ".script"] = script.encode()
            if "requirements" in options:
                options["requirements"] = [add_if_local(files, line) for line in options["requirements"]]
            specs.append({"name": function.name, "file": file, "symbol": function.name, "options": options})
        if self.sources:
            _add_sources(files, self.sources)
        return specs, files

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


def _add_sources(files: Files, sources: Sources) -> None:
    files |= sources.files
    files |= {f"cloudpickle/{path.name}": path for path in Path(cloudpickle.__file__).parent.glob("*.py")}
    if sources.exclusions:
        files[ignore.RECORD] = ignore.record(sources.exclusions)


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
