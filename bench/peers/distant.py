"""A map from a client that shares nothing with its cluster's machine. Run as a module, it is that client."""

from __future__ import annotations

import contextlib

import hotpin

from . import apart
from .functions import echo
from .systems import WORKERS
from .timing import Turn, rate

NUMBERS = range(1 << 20)


def turns(stack: contextlib.ExitStack, ours: str) -> dict[str, Turn]:
    """Returns the turns of this version, under the name ours, and of the release."""
    return {
        ours: apart.start(stack, __name__, {"HOTPIN_SAME_HOST": "0"}),
        apart.RELEASE: apart.start(stack, __name__, apart.release_variables()),
    }


def _take_turns() -> None:
    with hotpin.local() as cluster:
        remote = cluster.function(echo, min_replicas=WORKERS, max_replicas=WORKERS)
        apart.serve(lambda seconds: rate(seconds, lambda inputs: list(remote.map(inputs)), NUMBERS, NUMBERS))


if __name__ == "__main__":
    _take_turns()
