"""The pickler, which is cloudpickle's where that is installed."""

from __future__ import annotations

import functools
import pickle
from typing import Any, Callable, Optional, Protocol

from . import standard

#: Returns how to rebuild a value, as `__reduce__` does, or NotImplemented to leave that to pickle.
Reducer = Callable[[Any], Any]


class Strategy(Protocol):
    """Decides how functions and classes are pickled. It is asked about every object but plain data."""

    def reduce(self, value: Any, default: Reducer) -> Any: ...


InBand = Optional[Callable[[pickle.PickleBuffer], object]]


def make_pickler(file: Any, strategy: Strategy, protocol: int = 5, in_band: InBand = None) -> Any:
    pickler = _pickler()(file, protocol=protocol, buffer_callback=in_band)
    pickler.strategy = strategy
    return pickler


def dump(value: object, file: Any, strategy: Strategy, protocol: int = 5, in_band: InBand = None) -> None:
    make_pickler(file, strategy, protocol, in_band).dump(value)


def goes_by_value(reduced: object) -> bool:
    """Reports whether cloudpickle has reduced a function or a class to its definition, and not to its name."""
    return isinstance(reduced, tuple) and len(reduced) == 6


@functools.cache
def _pickler() -> Any:
    try:
        from cloudpickle import CloudPickler as Base
    except ImportError:  # The worker's function came as a file, so all of its code can be imported.
        Base = pickle.Pickler
    inherited = getattr(Base, "reducer_override", lambda *_: NotImplemented)

    class Pickler(Base):  # type: ignore[misc]
        strategy: Strategy

        def reducer_override(self, value: Any) -> Any:
            return self.strategy.reduce(value, self.reduce_by_default)

        def reduce_by_default(self, value: Any) -> Any:
            return standard.reduce(value) or inherited(self, value)

    return Pickler
