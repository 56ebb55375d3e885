"""Pickles functions and classes by value, with what `receiving` needs to keep a worker's state."""

from __future__ import annotations

import enum
import os
import pickle
import sys
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Iterable, Mapping, Optional

from . import receiving
from .fingerprints import Fingerprint, fingerprint, is_from_script
from .lookups import script_name, unnamed_globals
from .pickler import Reducer, goes_by_value
from .receiving import Global, Sender
from .standard import import_name, reduce_process_local

#: Tells this script from the others that may call the same function.
SCRIPT_ID = os.urandom(8).hex()

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SENTINELS: dict[int, object] = {}  # They are kept, so that no other object gets the id of one.
_NO_FINGERPRINT = Fingerprint(b"", set(), set(), set())


class ByValue:
    """The strategy that sends code by value. Each pickler needs one of its own.

    With a `snapshot` of the script's globals, functions are sent with the values that it holds, and the worker keeps
    whatever it already has under those names.
    """

    def __init__(self, snapshot: Optional[Mapping[str, Any]] = None) -> None:
        #: The code of the functions that have been pickled.
        self.code: list[CodeType] = []
        self._snapshot = snapshot
        self._globals: dict[str, tuple[Optional[Global], Fingerprint]] = {}
        self._process_locals: set[int] = set()
        self._sentinels: set[int] = set()

    def reduce(self, value: Any, default: Reducer) -> Any:
        if id(value) in self._process_locals:
            return reduce_process_local(value)
        if id(value) in self._sentinels:
            return receiving.sentinel, (SCRIPT_ID, id(_SENTINELS.setdefault(id(value), value)), type(value))
        if type(value) is CodeType:
            self.code.append(value)
        reduced = default(value)
        if isinstance(value, type) and goes_by_value(reduced):
            return self._reduce_class(value, reduced)
        if type(value) is FunctionType and goes_by_value(reduced) and isinstance(reduced[2], tuple):
            _drop_our_submodules(reduced[2][1])
            if is_from_script(value):
                return self._reduce_function(value, reduced)
            if value.__module__ == "__main__":
                return _reduce_wrapper(value, reduced)
        return reduced

    def _reduce_function(self, function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        make, args, (attributes, parts), _, _, fill = reduced
        used = [*parts["__globals__"], *filter(self._can_send, unnamed_globals(function))]
        sent = {name: each for name in used if (each := self._global(name)[0])}
        sender = self._sender(function)
        digests = self._digests([*used, sender.name] if sender.name else used)
        state = fill, (attributes, parts | {"__globals__": {}}), sent, sender
        return receiving.make_function, (make, args, sender, digests), state, None, None, receiving.fill_function

    def _reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        make, args, (attributes, slots), _, _, fill = reduced
        token, is_original = receiving.classes.identify(cls)
        if isinstance(cls, enum.EnumMeta):
            args, fill = _with_every_member(cls, args, attributes), partial(receiving.fill_enum, fill)
        else:
            metaclass, name, bases, body, *rest = args
            args = metaclass, name, _real_bases(cls, bases), body | _header(cls), *rest
        digests = {}
        for name, value in list(attributes.items()):
            if found := self._fingerprint(value, f"{cls.__name__}.{name}"):
                digests[name] = found.digest + b"".join(self._digests(found.uses).values())
            else:
                del attributes[name]
        state = fill, attributes, slots, digests if is_original else {}, self._sender(cls)
        return receiving.make_class, (token, make, args), state, None, None, receiving.fill_class

    def _sender(self, definition: Any) -> Sender:
        name = script_name(definition) or ""
        return Sender(SCRIPT_ID, "" if "." in name else name, self._snapshot is not None)

    def _can_send(self, name: str) -> bool:
        try:
            return bool(self._global(name)[0])
        except pickle.PicklingError:
            return False

    def _digests(self, names: Iterable[str]) -> dict[str, bytes]:
        """Returns the digests of some globals, and of all those that their functions use in turn."""
        digests, wanted = {}, list(names)
        while wanted:
            if (name := wanted.pop()) not in digests:
                found = self._global(name)[1]
                digests[name] = found.digest
                wanted += found.uses
        return dict(sorted(digests.items()))

    def _global(self, name: str) -> tuple[Optional[Global], Fingerprint]:
        if name not in self._globals:
            source = self._snapshot if self._snapshot and name in self._snapshot else vars(sys.modules["__main__"])
            self._globals[name] = self._describe(name, source[name])
        return self._globals[name]

    def _describe(self, name: str, value: Any) -> tuple[Optional[Global], Fingerprint]:
        owner = _owner(name, value)
        try:
            if not owner or not _is_never_copied(owner[0], value):
                found = self._fingerprint(value, name)
                sent = Global(value, found.digest, owner, bool(found.uses)) if found else None
                return sent, found or _NO_FINGERPRINT
        except pickle.PicklingError:
            if not owner:
                raise
        return Global(_Imported(*owner), b"", None), _NO_FINGERPRINT

    def _fingerprint(self, value: object, name: str) -> Optional[Fingerprint]:
        """Returns None for what a worker has made for itself, such as a connection, and cannot send back."""
        try:
            found = fingerprint(value)
        except Exception as cause:
            if receiving.script:
                return None
            raise pickle.PicklingError(f"the script's {name} cannot be pickled: {cause}") from cause
        self._process_locals |= found.process_locals
        self._sentinels |= found.sentinels
        return found


class _Imported:
    """A stand-in that is unpickled as an attribute of a module."""

    def __init__(self, module: str, name: str) -> None:
        self._place = module, name

    def __reduce__(self) -> tuple[Any, ...]:
        return import_name, self._place


def _drop_our_submodules(parts: dict[str, Any]) -> None:
    """Keeps a function from importing hotpin's private modules as it loads, since a worker lacks some of them.

    cloudpickle takes any code that uses both hotpin and an attribute such as `self._client` to need `hotpin._client`.
    """
    submodules = parts.get("_cloudpickle_submodules", [])
    submodules[:] = [module for module in submodules if not module.__name__.startswith("hotpin._")]


def _reduce_wrapper(function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gives the wrapper that a module's decorator put around a script's function that module's real globals."""
    make, (code, _, *rest), (attributes, parts), _, _, fill = reduced
    module = str(function.__globals__.get("__name__"))
    if module == "__main__" or getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__:
        return reduced
    state = attributes, parts | {"__globals__": {}}
    return make, (code, _Imported(module, "__dict__"), *rest), state, None, None, fill


def _real_bases(cls: type, written: tuple[Any, ...]) -> tuple[Any, ...]:
    """NamedTuple and TypedDict are written as bases, but are functions that need the class's whole body."""
    if type(cls).__name__ == "_TypedDictMeta":  # It adds dict itself, and the attributes hold all that is inherited.
        return ()
    return cls.__bases__ if any(isinstance(base, FunctionType) for base in written) else written


def _with_every_member(cls: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> tuple[Any, ...]:
    """Adds what cloudpickle leaves out of an enum: its aliases, and the attributes that `__init__` gave its members."""
    members = cls.__members__
    for name in members:
        attributes.pop(name, None)
    attributes[receiving.MEMBER_ATTRIBUTES] = {
        name: {key: value for key, value in vars(member).items() if not key.endswith("_")}
        for name, member in members.items()
    }
    return (*args[:3], {name: member._value_ for name, member in members.items()}, *args[4:])


def _header(cls: type) -> dict[str, str]:
    return {"__module__": cls.__module__, "__qualname__": cls.__qualname__}


def _owner(name: str, value: object) -> Optional[tuple[str, str]]:
    """Returns the module and the attribute that a global was imported from, if it is an object with an identity."""
    is_scalar = value is None or type(value) in (int, float, str, bool)
    if is_scalar or isinstance(value, (bytes, tuple, frozenset, type, FunctionType, ModuleType)):
        return None
    main = sys.modules["__main__"]
    for module_name, module in list(sys.modules.items()):
        if type(module) is ModuleType and module is not main and vars(module).get(name, main) is value:
            return module_name, name
    return None


def _is_never_copied(module: str, value: object) -> bool:
    """Reports whether the worker's own object is the right one, as for `sys.argv` or a generator's method."""
    file = str(vars(sys.modules[module]).get("__file__", _STANDARD_LIBRARY))
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return is_standard or isinstance(value, (MethodType, BuiltinMethodType))
