"""The Markdown tables, and their place in a page."""

from __future__ import annotations

import platform
import sys
import textwrap
from pathlib import Path
from typing import Iterable, Sequence

from .figures import Figure, Figures
from .rows import Row
from .systems import BATCH, CHUNK, WORKERS, System
from .verdict import rounded
from .workloads import ARRIVALS_A_SECOND, LONG_SECONDS, LONG_SHARE

_OPEN, _CLOSE = "<!-- peers -->", "<!-- /peers -->"


def tables(figures: Figures, systems: Sequence[System]) -> str:
    """Returns a table of the rows that every system takes part in, a table of the other rows, and notes."""
    names = [system.name for system in systems]
    common, others = [["Workload", *names]], [["Workload", names[0], "Beside"]]
    for row, results in figures.items():
        title, cells = f"{row.title}, {row.unit}", _cells(row, results)
        if list(cells) == names:
            common.append([title, *cells.values()])
        else:
            others.append([title, cells.pop(names[0]), "; ".join(f"{name}: {cell}" for name, cell in cells.items())])
    versions = ", ".join(f"{system.name} {system.version}" for system in systems if system.version)
    notes = (
        "Times are median / p99, and with fewer than 100 samples, as for 100 MiB, the p99 is the slowest. "
        f"The best of each row is in bold. Each system has {WORKERS} workers, which for hotpin are each function's "
        "replicas. Bare ZeroMQ is the floor, with no scheduler, and sends each call of a map by itself. The pool, Dask "
        f"and Celery get a map in chunks of {CHUNK}, or the fan-out in one chunk for each worker. Every system scores "
        f"the digits in batches of {BATCH}. A chain is a DAG in hotpin, futures as arguments in Dask, a chain in "
        "Celery, and three calls in the others. The pool's awaited call is `loop.run_in_executor`. hotpin's client "
        "maps through a scheduler when it has `HOTPIN_SAME_HOST=0`. "
        f"Short calls are timed from when they were due, at {ARRIVALS_A_SECOND} calls a second of which "
        f"{LONG_SHARE:.0%} sleep for {LONG_SECONDS * 1000:.0f} ms. "
        f"Versions: Python {platform.python_version()}, {versions}."
    )
    return "\n".join([_markdown(*common), _markdown(*others), textwrap.fill(notes, 120)])


def split(page: Path) -> tuple[str, str]:
    """Returns the text up to the end of the opening marker, and that from the closing one."""
    try:
        text = page.read_text(encoding="utf-8")
    except OSError as error:
        sys.exit(f"cannot read {page}: {error.strerror}; name the page for the table with --page")
    before, opening, rest = text.partition(_OPEN + "\n")
    _, closing, after = rest.partition(_CLOSE)
    if not closing:
        sys.exit(f"{page} has no place for the table; add a line {_OPEN}, and after it a line {_CLOSE}")
    return before + opening, closing + after


def write(page: Path, section: str) -> None:
    before, after = split(page)
    page.write_text(f"{before}\n{section}\n\n{after}", encoding="utf-8")


def _cells(row: Row, results: dict[str, Figure]) -> dict[str, str]:
    medians, tails = zip(*results.values())
    if row.is_rate:
        return dict(zip(results, _mark(medians, max(medians))))
    return dict(zip(results, map(" / ".join, zip(_mark(medians, min(medians)), _mark(tails, min(tails))))))


def _markdown(head: list[str], *body: list[str]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (head, ["---"] * len(head), *body))


def _mark(values: Iterable[float], best: float) -> list[str]:
    return [f"**{rounded(value)}**" if rounded(value) == rounded(best) else rounded(value) for value in values]
