"""Rebuilds what `sending` has pickled. In a worker, a script's functions share one `__main__` that keeps its state."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from types import FunctionType, ModuleType
from typing import Any, Callable, Iterator, NamedTuple, Optional

from .merge import Merger

Fill = Callable[[Any, Any], object]

#: Among an enum's attributes, this one holds those of its members.
MEMBER_ATTRIBUTES = "member attributes"


class Sender(NamedTuple):
    """Says where a function or a class comes from."""

    script: str
    #: What the script calls it, or empty if it is not at the top level.
    name: str
    #: It is true if the sender is a pool, whose workers never see a later change to the script's globals.
    is_snapshot: bool


class Global(NamedTuple):
    """One of the script's globals, as it is sent."""

    value: Any
    digest: bytes
    #: The module and the attribute that the script imported it from.
    owner: Optional[tuple[str, str]]
    #: It is true if the value holds functions that use other globals, which its digest does not cover.
    holds_code: bool = False


class Script:
    """The worker's copy of the `__main__` of the script that deployed its function."""

    def __init__(self, id: str, module: ModuleType) -> None:
        self.id, self.globals = id, vars(module)
        self.functions: dict[str, FunctionType] = {}
        self.filled: weakref.WeakSet[FunctionType] = weakref.WeakSet()
        self.sentinels: dict[int, object] = {}
        self._digests: dict[str, bytes] = {}  # The digest that each global had when it first arrived.

    def agrees(self, digests: dict[str, bytes]) -> bool:
        """Reports whether the script has left these globals as they were when they first arrived."""
        return all(self._digests.get(name, digest) == digest for name, digest in digests.items())

    def current(self, name: str, sent: Global) -> object:
        """Returns the worker's value of a global that the script has not changed, and otherwise the script's."""
        is_unchanged = not sent.holds_code and self._digests.get(name) == sent.digest
        return self.globals.get(name, sent.value) if is_unchanged else sent.value

    def bind(self, name: str, sent: Global) -> None:
        """Sets a global, unless the worker has it already."""
        self._digests.setdefault(name, sent.digest)
        if name not in self.globals:
            self.globals[name] = _imported_again(sent.value, *sent.owner) if sent.owner else sent.value


#: This is set only in a worker whose function came from a script.
script: Optional[Script] = None


def _imported_again(value: object, module: str, name: str) -> object:
    """Returns the module's own object in the script's state, so that the module and the script share it."""
    try:
        __import__(module)
    except ImportError:  # The copy is all that this node has.
        return value
    return Merger().set(sys.modules[module], name, value)


def make_function(make: Callable[..., FunctionType], args: Any, sender: Sender, digests: dict[str, bytes]) -> object:
    """Makes a function in the shared `__main__`. If the script has changed its globals, it gets a copy of its own."""
    if not script or script.id != sender.script or not (sender.is_snapshot or script.agrees(digests)):
        return make(*args)
    code, _, *rest = args
    function = make(code, script.globals, *rest)
    if sender.name:
        function = script.functions.setdefault(sender.name, function)
        script.bind(sender.name, Global(function, digests.get(sender.name, b""), None))
    return function


def fill_function(function: FunctionType, state: tuple[Fill, Any, dict[str, Global], Sender]) -> None:
    fill, parts, used, sender = state
    if not script or script.id != sender.script:
        function.__globals__.update((name, sent.value) for name, sent in used.items())
        fill(function, parts)
    elif function.__globals__ is not script.globals:
        for name, value in list(script.globals.items()):  # Such as one that only an initializer sets.
            function.__globals__.setdefault(name, value)
        function.__globals__.update((name, script.current(name, sent)) for name, sent in used.items())
        fill(function, parts)
    elif function not in script.filled:
        for name, sent in used.items():
            script.bind(name, sent)
        fill(function, parts)
        script.filled.add(function)


def sentinel(sender: str, key: int, kind: type) -> object:
    """Returns the same object each time that a script sends it, so that `is` works across pickles."""
    made: object = object.__new__(kind)
    return script.sentinels.setdefault(key, made) if script and script.id == sender else made


class _Classes:
    """Remembers the classes that have been sent or received by value, so that each exists once in a process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_token: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
        self.tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
        #: For each class that was defined elsewhere, the digests of its attributes as they last arrived.
        self.received: weakref.WeakKeyDictionary[type, dict[str, bytes]] = weakref.WeakKeyDictionary()

    def identify(self, cls: type) -> tuple[str, bool]:
        """Returns the token of a class that is being sent, and whether the class was defined in this process."""
        token = self.tokens.setdefault(cls, os.urandom(8).hex())
        self.by_token[token] = cls
        return token, cls not in self.received

    def is_defined_here(self, cls: type) -> bool:
        return cls in self.tokens and cls not in self.received


classes = _Classes()


def make_class(token: str, make: Callable[..., type], args: tuple[Any, ...]) -> type:
    with classes.lock:
        if (cls := classes.by_token.get(token)) is None:
            with _without_hooks(args):
                cls = classes.by_token[token] = make(*args)
            if not classes.is_defined_here(cls):
                classes.received.setdefault(cls, {})
                classes.tokens.setdefault(cls, token)
        return cls


@contextlib.contextmanager
def _without_hooks(args: tuple[Any, ...]) -> Iterator[None]:
    """Hides the script's `__init_subclass__` and metaclass hooks. Their effects were made in the script."""
    hooks = []
    if isinstance(args[0], type):  # It is not an enum.
        metaclass, _, bases, *_ = args
        places = [(each, name) for each in metaclass.__mro__ for name in ("__prepare__", "__new__", "__init__")]
        places += [(each, "__init_subclass__") for base in bases for each in getattr(base, "__mro__", ())]
        hooks = [(c, name, vars(c)[name]) for c, name in set(places) if c in classes.received and name in vars(c)]
    for cls, name, _ in hooks:
        delattr(cls, name)
    try:
        yield
    finally:
        for cls, name, hook in hooks:
            setattr(cls, name, hook)


def fill_class(cls: type, state: tuple[Fill, dict[str, Any], Any, dict[str, bytes], Sender]) -> None:
    """Sets only the attributes that are new, or that the class's own process has changed, so the others keep state."""
    fill, attributes, slots, digests, sender = state
    with classes.lock:
        if (known := classes.received.get(cls)) is None:  # The class was defined here, and came back in a result.
            return
        newer = {} if sender.is_snapshot else digests
        changed = [name for name in attributes if name not in known or newer.get(name, known[name]) != known[name]]
        fill(cls, ({name: attributes[name] for name in changed}, slots))
        known.update((name, digests.get(name, b"")) for name in changed)
    if script and script.id == sender.script and sender.name:
        script.globals.setdefault(sender.name, cls)


def fill_enum(fill: Fill, cls: Any, state: tuple[dict[str, Any], Any]) -> None:
    for name, attributes in state[0].pop(MEMBER_ATTRIBUTES, {}).items():
        vars(cls[name]).update(attributes)
    fill(cls, state)


def restore_class(cls: type, state: tuple[Fill, object]) -> None:
    """Fills a class from a pickle that release 0.1.0 wrote."""
    if not classes.is_defined_here(cls):
        state[0](cls, state[1])
