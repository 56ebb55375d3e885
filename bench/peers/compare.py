"""Measures hotpin beside its peers, writes the table and the chart, and fails on a missed target."""

from __future__ import annotations

import argparse
import contextlib
import gc
import signal
import sys
from pathlib import Path
from typing import Any

from . import chart, page
from .figures import Figure, Figures, summarize
from .systems import System
from .systems.celery import Celery
from .systems.dask import Dask
from .systems.hotpin import Hotpin
from .systems.pool import Pool
from .systems.zeromq import ZeroMQ
from .verdict import report, rounded
from .workloads import MAP, NO_OP, SMALL_ARRAY, WORKLOADS, Workload, WrongResult

#: hotpin's median over the peer's: the most for a time, and the least for a rate.
TARGETS = (
    (NO_OP, Celery.name, 0.4),
    (NO_OP, Dask.name, 0.1),
    (MAP, Pool.name, 5),
    (MAP, Dask.name, 30),
    (MAP, Celery.name, 30),
    (SMALL_ARRAY, Dask.name, 0.25),
)
_SHORT_TURN = 0.25  # Of a full one, for warming up and for --quick.


def measure(workload: Workload, systems: list[System], quick: bool) -> dict[str, Figure]:
    """Gives each system a turn in each round, so that a change in the machine's speed falls on all alike."""

    def turn(system: System, share: float) -> list[float]:
        try:
            samples = workload.turn(system, workload.seconds * share)
        except WrongResult:
            sys.exit(f"{workload.title}: {system.name} returned a wrong result")
        system.tidy()
        gc.collect()  # The clients share this process, and none should pay for another's garbage.
        return samples

    print(f"Measuring: {workload.title}", file=sys.stderr)
    if workload.warm_up:
        for system in systems:
            turn(system, _SHORT_TURN)
    samples: dict[str, list[float]] = {system.name: [] for system in systems}
    for first in range(1 if quick else workload.rounds):
        for system in systems[first:] + systems[:first]:
            samples[system.name] += turn(system, _SHORT_TURN if quick else 1)
    return {name: summarize(taken) for name, taken in samples.items()}


def judge(figures: Figures, workload: Workload, peer: str, limit: float) -> bool:
    ours, theirs = figures[workload][Hotpin.name].median, figures[workload][peer].median
    ratio, unit = ours / theirs, "calls a second" if workload.is_rate else "ms"
    finding = f"{workload.title}: {rounded(ours)} {unit}, {rounded(ratio)} times {peer}'s {rounded(theirs)}"
    if workload.is_rate:
        return report(finding, f"at least {limit}", ratio >= limit)
    return report(finding, f"at most {limit}", ratio <= limit)


def on_stop(handler: Any) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round, to try it")
    parser.add_argument(
        "--page", type=Path, default="docs/performance.md",
        help="the file that gets the table, with peers.svg beside it (default %(default)s)",
    )
    options = parser.parse_args()
    page.split(options.page)  # Fail now, and not after minutes.

    with contextlib.ExitStack() as stack:
        pool = Pool(stack)
        on_stop(lambda number, _: sys.exit(128 + number))  # After the fork, since the pool's workers must not have it.
        try:
            systems: list[System] = [Hotpin(stack), Dask(stack), Celery(stack), pool, ZeroMQ(stack)]
            gc.freeze()  # Or each collection would walk every library that the five have imported.
            figures: Figures = {workload: measure(workload, systems, options.quick) for workload in WORKLOADS}
        finally:
            on_stop(signal.SIG_IGN)  # A second Ctrl-C must not leave a system running.

    table = page.table(figures, systems)
    if options.quick:
        table += "\n\nThese figures are from `--quick`, and are too few to compare."
    print(table, end="\n\n")
    picture = options.page.with_name("peers.svg")
    chart.draw(figures, Hotpin.name, picture)
    page.write(options.page, f"{table}\n\n![The table's figures, on log scales]({picture.name})")
    return 0 if all([judge(figures, *target) for target in TARGETS]) else 1


if __name__ == "__main__":
    sys.exit(main())
