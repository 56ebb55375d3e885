"""An array that goes to a function and back. The time includes reading all of the result, which may only be mapped."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

from peers import apart
from peers.functions import echo
from peers.systems import WORKERS

import hotpin

from .functions import total
from .timing import MIB, Turn, at_most, medians, noise, repeated


def echoing(call: Callable[[Any], Any], size: int) -> Turn:
    array = noise(size)
    return repeated(lambda: total(call(array)), total(array))


def _hotpin(stack: contextlib.ExitStack) -> Callable[[Any], Any]:
    return stack.enter_context(hotpin.local()).function(echo, min_replicas=WORKERS, max_replicas=WORKERS)


def beside_dask(stack: contextlib.ExitStack) -> bool:
    from peers.systems.dask import Dask

    dask = Dask(stack)
    its_turn = echoing(functools.partial(dask.call, echo), 100 * MIB)

    def tidily() -> list[float]:
        samples = its_turn()
        dask.tidy()
        return samples

    ours, theirs = medians(echoing(_hotpin(stack), 100 * MIB), tidily)
    return at_most(0.5, "100 MiB echo", ours, "Dask", theirs)


def beside_zeromq_and_the_release(stack: contextlib.ExitStack) -> bool:
    from peers.systems.zeromq import ZeroMQ

    zeromq = functools.partial(ZeroMQ(stack).call, echo)
    release = apart.start(stack, __name__, apart.release_variables())
    ours, bare, released = medians(echoing(_hotpin(stack), MIB), echoing(zeromq, MIB), release)
    return all([
        at_most(2, "1 MiB echo", ours, "bare ZeroMQ", bare),
        at_most(0.5, "1 MiB echo", ours, apart.RELEASE, released),
    ])


def _take_turns() -> None:
    with contextlib.ExitStack() as stack:
        apart.serve(echoing(_hotpin(stack), MIB))


if __name__ == "__main__":
    _take_turns()
