"""Measures large values and weights, and fails on a missed target."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from typing import Callable

from . import echoes, network, pipeline, stored, weights

#: Each row puts on the stack whatever stops its processes, and returns whether it met its targets.
ROWS: dict[str, Callable[[contextlib.ExitStack], bool]] = {
    "echo-100": echoes.beside_dask,
    "echo-1": echoes.beside_zeromq_and_the_release,
    "sum": stored.sum_of_one,
    "ten-arrays": stored.sums_of_ten,
    "replicas": stored.memory_of_replicas,
    "network": network.in_namespaces,
    "deploy": weights.deploys,
    "pipeline": pipeline.beside_one_process,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default all)")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    met = []
    for name in names:
        with contextlib.ExitStack() as stack:
            met.append(ROWS[name](stack))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
