"""The Markdown table, and its place in a page."""

from __future__ import annotations

import platform
import sys
import textwrap
from pathlib import Path
from typing import Iterable, Sequence

from .figures import Figures
from .systems import WORKERS, System
from .verdict import rounded
from .workloads import ARRIVALS_A_SECOND, LONG_SECONDS, LONG_SHARE

_OPEN, _CLOSE = "<!-- peers -->", "<!-- /peers -->"


def table(figures: Figures, systems: Sequence[System]) -> str:
    names = [system.name for system in systems]
    rows = [["Workload", *names], ["---"] * (len(names) + 1)]
    for workload, row in figures.items():
        medians, tails = zip(*(row[name] for name in names))
        if workload.is_rate:
            rows.append([f"{workload.title}, calls a second", *_mark(medians, max(medians))])
        else:
            pairs = zip(_mark(medians, min(medians)), _mark(tails, min(tails)))
            rows.append([f"{workload.title}, ms", *map(" / ".join, pairs)])
    versions = ", ".join(f"{system.name} {system.version}" for system in systems if system.version)
    notes = (
        "Times are median / p99, and with fewer than 100 samples, as for 100 MiB, the p99 is the slowest. "
        f"The best of each row is in bold. Each system has {WORKERS} workers, which for hotpin are each function's "
        "replicas. Bare ZeroMQ is the floor, with no scheduler. Only hotpin batches the classifier; the others score "
        "one image a call. No map is split into chunks. "
        f"Short calls are timed from when they were due, at {ARRIVALS_A_SECOND} calls a second of which "
        f"{LONG_SHARE:.0%} sleep for {LONG_SECONDS * 1000:.0f} ms. "
        f"Versions: Python {platform.python_version()}, {versions}."
    )
    return "".join(f"| {' | '.join(cells)} |\n" for cells in rows) + "\n" + textwrap.fill(notes, 120)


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


def _mark(values: Iterable[float], best: float) -> list[str]:
    return [f"**{rounded(value)}**" if rounded(value) == rounded(best) else rounded(value) for value in values]
