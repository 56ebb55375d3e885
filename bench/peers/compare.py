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
from .rows import ROWS, Row, Target
from .systems import System
from .systems.celery import Celery
from .systems.dask import Dask
from .systems.hotpin import Hotpin
from .systems.pool import Pool
from .systems.zeromq import ZeroMQ
from .timing import WrongResult
from .verdict import report, rounded

_SHORT_TURN = 0.25  # Of a full one, for warming up and for --quick.


def measure(row: Row, systems: list[System], quick: bool) -> dict[str, Figure]:
    """Gives each entrant a turn in each round, so that a change in the machine's speed falls on all alike."""

    def take_turn(name: str, share: float) -> list[float]:
        try:
            samples = turns[name](row.seconds * share)
        except WrongResult:
            sys.exit(f"{row.title}: {name} returned a wrong result")
        gc.collect()  # The clients share this process, and none should pay for another's garbage.
        return samples

    print(f"Measuring: {row.title}", file=sys.stderr)
    with contextlib.ExitStack() as stack:
        turns = row.entrants(systems, stack)
        names = list(turns)
        for name in names if row.warm_up else ():
            take_turn(name, _SHORT_TURN)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for number in range(1 if quick else row.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                samples[name] += take_turn(name, _SHORT_TURN if quick else 1)
    return {name: summarize(taken) for name, taken in samples.items()}


def judge(row: Row, results: dict[str, Figure], target: Target) -> bool:
    ours, theirs = (getattr(results[name], target.statistic) for name in (Hotpin.name, target.peer))
    ratio = ours / theirs
    finding = (
        f"{row.title}, {target.statistic}: {rounded(ours)} {row.unit}, "
        f"{rounded(ratio)} times the {rounded(theirs)} of {target.peer}"
    )
    if row.is_rate:
        return report(finding, f"at least {target.limit}", ratio >= target.limit)
    return report(finding, f"at most {target.limit}", ratio <= target.limit)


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
            figures: Figures = {row: measure(row, systems, options.quick) for row in ROWS}
        finally:
            on_stop(signal.SIG_IGN)  # A second Ctrl-C must not leave a system running.

    table = page.tables(figures, systems)
    if options.quick:
        table += "\n\nThese figures are from `--quick`, and are too few to compare."
    print(table, end="\n\n")
    picture = options.page.with_name("peers.svg")
    chart.draw(figures, Hotpin.name, picture)
    page.write(options.page, f"{table}\n\n![The table's figures, on log scales]({picture.name})")
    return 0 if all([judge(row, figures[row], target) for row in ROWS for target in row.targets]) else 1


if __name__ == "__main__":
    sys.exit(main())
