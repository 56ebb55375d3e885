"""Turns a laboratory's measurements into the model's input. The saved model calls this module."""

from __future__ import annotations

MEASUREMENTS = ("alcohol", "flavanoids", "color_intensity", "hue", "proline")


def to_rows(wines: list[dict[str, float]]) -> list[list[float]]:
    return [[wine[name] for name in MEASUREMENTS] for wine in wines]
