"""Functions that read stored arrays."""

from __future__ import annotations

import contextlib
import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from peers.processes import TIMEOUT
from peers.verdict import report, rounded

import hotpin

from . import memory
from .functions import total, total_and_hold
from .timing import GIB, MIB, at_most, comparison, medians, noise, once, repeated

REPLICAS = 8
#: The sizes of ten arrays together.
TOTALS = {"80 KB": 80_000, "800 KB": 800_000, "8 MB": 8_000_000, "80 MB": 80_000_000}


def sum_of_one(stack: contextlib.ExitStack) -> bool:
    cluster = stack.enter_context(hotpin.local())
    remote, array = cluster.function(total, min_replicas=1, max_replicas=1), noise(100 * MIB)
    stored, expected = cluster.put(array), total(array)
    ours, here = medians(repeated(lambda: remote(stored), expected), repeated(lambda: total(array), expected))
    return at_most(1.5, "Summing a stored 100 MiB array", ours, "one process", here)


def sums_of_ten(stack: contextlib.ExitStack) -> bool:
    """Has no target. It shows what a cache on the node is worth at each size."""
    from peers.systems.dask import Dask

    cluster, dask = stack.enter_context(hotpin.local()), Dask(stack)
    remote, seeds = cluster.function(total, min_replicas=1, max_replicas=1), itertools.count()

    def make(size: int) -> list[Any]:
        return [noise(size // 10, next(seeds)) for _ in range(10)]

    def measure(title: str, size: int) -> None:
        def uncached() -> list[float]:
            fresh = make(size)
            unread = [cluster.put(array) for array in fresh]
            samples = [once(lambda: remote(*unread), total(*fresh))]
            for reference in unread:
                reference.drop()  # Otherwise it would be freed during the next turn.
            return samples

        arrays = make(size)
        stored, scattered, expected = [cluster.put(array) for array in arrays], dask.store(arrays), total(*arrays)
        tasks = [partial(remote, *stored), partial(dask.call_on_stored, total, scattered), partial(total, *arrays)]
        cold, cached, its, here = medians(uncached, *(repeated(task, expected, 0.1) for task in tasks))
        print(
            f"       Summing ten stored arrays, {title} in all: cached, {comparison(cached, 'one process', here)} and "
            f"{rounded(cached / its)} times Dask's; not cached, {comparison(cold, 'the cached sum', cached)}",
            flush=True,
        )

    for title, size in TOTALS.items():
        measure(title, size)
    return True


def memory_of_replicas(stack: contextlib.ExitStack) -> bool:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="large-")))
    cluster = stack.enter_context(hotpin.local())
    hold = cluster.function(total_and_hold, min_replicas=REPLICAS, max_replicas=REPLICAS)

    def while_all_hold(array: Any) -> int:
        stored = cluster.put(array)
        calls = [hold.submit(stored, folder) for _ in range(REPLICAS)]
        deadline = time.monotonic() + TIMEOUT
        while len(marks := list(folder.iterdir())) < REPLICAS:
            if time.monotonic() > deadline or any(call.done() and call.result() for call in calls):
                sys.exit(f"only {len(marks)} replicas read the array")
            time.sleep(0.05)
        members = [member["pid"] for member in cluster.status()["members"]]
        size = memory.together([*members, *(int(mark.name) for mark in marks)])
        for mark in marks:
            mark.unlink()
        once(lambda: {call.result() for call in calls}, {total(array)})
        return size

    idle = while_all_hold(noise(8))
    added = (while_all_hold(noise(GIB)) - idle) / GIB
    finding = f"{REPLICAS} replicas that read one stored 1 GiB array: {added:.2f} GiB above idle, with the members"
    return report(finding, "at most 1.2", added <= 1.2)
