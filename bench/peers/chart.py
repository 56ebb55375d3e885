"""The chart: a panel for each row, with dots, since a bar has no zero on a log scale."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.ticker

from .figures import Figure, Figures
from .rows import Row
from .verdict import rounded

# The background is the page's own, so both colours are mid-tones that stand out from white and from black.
_GREY, _BLUE = "#777f89", "#2f7de1"
_STYLE = {
    "font.size": 10, "text.color": _GREY, "axes.edgecolor": _GREY, "xtick.color": _GREY, "ytick.color": _GREY,
    "axes.spines.top": False, "axes.spines.right": False, "axes.spines.left": False,
    "svg.fonttype": "path",  # So that it needs no font.
    "svg.hashsalt": "peers",  # So that the same figures give the same file.
}


def draw(figures: Figures, ours: str, path: Path) -> None:
    rows = math.ceil(len(figures) / 2)
    with matplotlib.rc_context(_STYLE):
        chart = matplotlib.figure.Figure(figsize=(10, 2.1 * rows), constrained_layout=True)
        for place, (row, results) in enumerate(figures.items(), 1):
            _panel(chart.add_subplot(rows, 2, place), row, results, ours)
        chart.supxlabel("Log scales. A dot and its number are the median, and its line ends at the p99.", fontsize=10)
        chart.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _panel(axes: Any, row: Row, results: dict[str, Figure], ours: str) -> None:
    unit = "calls a second, more is better" if row.is_rate else "ms, less is better"
    axes.set_title(row.title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xlabel(unit, color=_GREY, fontsize=9, labelpad=1)
    for place, (name, figure) in enumerate(results.items()):
        colour = _BLUE if name == ours else _GREY
        axes.plot(figure.median, place, "o", color=colour)
        if not row.is_rate:
            axes.plot(figure, (place, place), color=colour)
        axes.annotate(
            rounded(figure.median), (figure.median, place), (-7, 0), textcoords="offset points",
            ha="right", va="center", color=colour,
        )
    low, high = min(each.median for each in results.values()), max(each.p99 for each in results.values())
    margin = max(high / low, 30)  # Room for the leftmost number, and for at least one power of ten.
    axes.set(xscale="log", xlim=(low / margin ** 0.3, high * margin ** 0.1), ylim=(len(results) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(matplotlib.ticker.StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    axes.set_yticks(range(len(results)), list(results))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color=_GREY, alpha=0.2)
