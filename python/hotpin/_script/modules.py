"""Imports a script's own modules on its machine: where the script found them, but with the code that was deployed."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import pickle
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType


class Finder:
    """An import hook. A module's `__file__` is the original's, so the module reads and writes files beside that."""

    def __init__(self, bundle: str, places: dict[str, tuple[str, str]]) -> None:
        #: The modules whose code is running now.
        self.importing: set[str] = set()
        self._bundle = bundle
        self._places = places  # For each module, its path in the bundle and its original.
        self._states: dict[str, bytes] = {}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._places:
            return None
        copy, original = self._places[name]
        loader = _Loader(name, original, os.path.join(self._bundle, copy), self)
        return importlib.util.spec_from_file_location(name, original, loader=loader)

    def restore(self, states: dict[str, bytes]) -> None:
        """Gives each module the state that it had in the script, now or when it is imported."""
        self._states = states
        self.restore_imported()

    def restore_imported(self) -> None:
        for name in list(self._states):
            if name in sys.modules and name not in self.importing:
                self._restore_module(sys.modules[name])

    def _restore_module(self, module: ModuleType) -> None:
        if not (pickled := self._states.pop(module.__name__, None)):
            return
        from .._pickling.merge import Merger

        merger = Merger()
        for (*classes, name), value in pickle.loads(pickled).items():
            if (owner := getattr(module, classes[0], None) if classes else module) is not None:
                merger.set(owner, name, value)


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, original: str, copy: str, finder: Finder) -> None:
        super().__init__(name, original)
        self._copy, self._finder = copy, finder

    def get_code(self, name: str) -> CodeType | None:
        return importlib.machinery.SourceFileLoader(name, self._copy).get_code(name)

    def exec_module(self, module: ModuleType) -> None:
        self._finder.importing.add(module.__name__)
        try:
            super().exec_module(module)
        finally:
            self._finder.importing.discard(module.__name__)
        if not self._finder.importing:  # Until then, a state could refer to a module that is only half made.
            self._finder.restore_imported()
