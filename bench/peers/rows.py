"""The rows of the comparison: who takes part in each, for how long, and hotpin's targets."""

from __future__ import annotations

import contextlib
import functools
from typing import Callable, Iterable, NamedTuple, Sequence

from . import distant, search, workloads
from .apart import RELEASE
from .systems import System
from .systems.hotpin import Hotpin
from .systems.pool import Pool
from .systems.zeromq import ZeroMQ
from .timing import Turn

#: Returns the turn of each entrant, by name. It puts on the stack whatever stops the processes that only it needs.
Entrants = Callable[[Sequence[System], contextlib.ExitStack], dict[str, Turn]]
Workload = Callable[[System, float], list[float]]


class Target(NamedTuple):
    """A limit on hotpin's figure over a peer's: the most for a time, and the least for a rate."""

    peer: str
    limit: float
    statistic: str = "median"


class Row(NamedTuple):
    title: str
    entrants: Entrants
    targets: tuple[Target, ...] = ()
    #: The length of one turn.
    seconds: float = 0.3
    rounds: int = 5
    warm_up: bool = True
    #: It is true if the samples are calls a second, and not milliseconds.
    is_rate: bool = False

    @property
    def unit(self) -> str:
        return "calls a second" if self.is_rate else "ms"


def _turns(workload: Workload, systems: Iterable[System]) -> dict[str, Turn]:
    def turn(system: System, seconds: float) -> list[float]:
        samples = workload(system, seconds)
        system.tidy()
        return samples

    return {system.name: functools.partial(turn, system) for system in systems}


def _on(workload: Workload, *kinds: type[System]) -> Entrants:
    """Enters the systems of these kinds, or else all of them."""
    return lambda systems, _: _turns(workload, (each for each in systems if isinstance(each, kinds or System)))


def _distant_map(systems: Sequence[System], stack: contextlib.ExitStack) -> dict[str, Turn]:
    return distant.turns(stack, Hotpin.name) | _on(workloads.map_of_no_ops, ZeroMQ)(systems, stack)


ROWS = (
    Row("No-op round trip", _on(workloads.no_op), (Target(Pool.name, 0.3),)),
    Row("Awaited no-op", _on(workloads.awaited, Hotpin, Pool)),
    Row("Three dependent calls", _on(workloads.dependent_calls), (Target(Pool.name, 0.5),)),
    Row("Three-step chain or DAG", _on(workloads.chain)),
    Row(f"Fan-out of {workloads.FAN_OUT}", _on(workloads.fan_out)),
    Row("1 MiB array echo", _on(functools.partial(workloads.array_echo, 1))),
    # One call takes some systems many seconds, and the median of three is not moved by a cold one.
    Row("100 MiB array echo", _on(functools.partial(workloads.array_echo, 100)), seconds=0, rounds=3, warm_up=False),
    # Each system gets about 1,900 samples, so that 19 lie beyond its p99.
    Row(
        "Short calls among long ones", _on(workloads.mixed), (Target(Pool.name, 1), Target(Pool.name, 1, "p99")),
        seconds=4,
    ),
    Row("Map of no-ops", _on(workloads.map_of_no_ops), (Target(Pool.name, 1),), seconds=0.5, is_rate=True),
    Row(
        "Map of no-ops through a scheduler", _distant_map, (Target(RELEASE, 5), Target(ZeroMQ.name, 1)),
        seconds=0.5, is_rate=True,
    ),
    Row("Digit classifier", _on(workloads.classifier), seconds=0.5, is_rate=True),
    Row(
        "GridSearchCV on the digits", lambda *_: search.turns(Hotpin.name), (Target(search.DEFAULT, 1),),
        seconds=0, rounds=9,
    ),
)
