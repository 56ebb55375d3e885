"""Samples, reduced to what is reported."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

from .rows import Row


class Figure(NamedTuple):
    median: float
    #: By nearest rank, so of fewer than 100 samples it is the largest.
    p99: float


#: By row, and then by the entrant's name.
Figures = dict[Row, dict[str, Figure]]


def summarize(samples: Sequence[float]) -> Figure:
    return Figure(statistics.median(samples), sorted(samples)[math.ceil(len(samples) * 99 / 100) - 1])
