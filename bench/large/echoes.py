"""An array that goes to a function and back. The time includes reading all of the result, which may only be mapped."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable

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
    ours, bare, released = medians(echoing(_hotpin(stack), MIB), echoing(zeromq, MIB), _release(stack))
    return all([
        at_most(2, "1 MiB echo", ours, "bare ZeroMQ", bare),
        at_most(0.5, "1 MiB echo", ours, "release 0.1.0", released),
    ])


def _release(stack: contextlib.ExitStack) -> Turn:
    """Returns the turn of a process that runs this module with the release's binary and its Python package."""
    tree = Path(os.environ["HOTPIN_RELEASE"]).absolute()
    variables = {"HOTPIN_BINARY": str(tree / "hotpin"), "PYTHONPATH": f"{tree}/python:{Path(__file__).parents[1]}"}
    process = stack.enter_context(subprocess.Popen(
        [sys.executable, "-m", __name__], env=os.environ | variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        bufsize=0,
    ))

    def turn() -> list[float]:
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        return list(json.loads(process.stdout.readline()))

    return turn


def _take_turns() -> None:
    with contextlib.ExitStack() as stack:
        turn = echoing(_hotpin(stack), MIB)
        for _ in sys.stdin:
            print(json.dumps(turn()), flush=True)


if __name__ == "__main__":
    _take_turns()
