"""How a benchmark reports a figure and its target."""

import math


def rounded(value: float) -> str:
    """Three significant digits, with no exponent."""
    value = float(f"{value:.3g}")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def report(finding: str, target: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {finding} ({target})", flush=True)
    return met
