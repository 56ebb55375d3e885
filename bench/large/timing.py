"""Times tasks side by side."""

from __future__ import annotations

import statistics
import sys
import time
from typing import Any, Callable

import numpy
from peers.verdict import report, rounded

MIB, GIB = 1 << 20, 1 << 30

#: Takes one turn, and returns the seconds that each of its repeats took.
Turn = Callable[[], list[float]]


def noise(size: int, seed: int = 0) -> Any:
    """Returns an array of so many bytes, which nothing can compress."""
    return numpy.random.default_rng(seed).random(size // 8)


def once(task: Callable[[], object], expected: object) -> float:
    start = time.perf_counter()
    result = task()
    took = time.perf_counter() - start
    if result != expected:
        sys.exit("a result was wrong")
    return took


def repeated(task: Callable[[], object], expected: object, seconds: float = 0.4) -> Turn:
    """Returns a turn that repeats a task for some seconds, and at least once."""

    def turn() -> list[float]:
        samples = [once(task, expected)]
        while sum(samples) < seconds:
            samples.append(once(task, expected))
        return samples

    return turn


def medians(*turns: Turn, rounds: int = 5) -> list[float]:
    """Interleaves the turns, after one of each to warm up, so that a change in the machine's speed falls on all."""
    taken = [[turn() for turn in turns] for _ in range(1 + rounds)][1:]
    return [statistics.median(sample for samples in column for sample in samples) for column in zip(*taken)]


def comparison(ours: float, peer: str, theirs: float) -> str:
    return f"{rounded(ours * 1000)} ms, {rounded(ours / theirs)} times the {rounded(theirs * 1000)} of {peer}"


def at_most(ratio: float, what: str, ours: float, peer: str, theirs: float) -> bool:
    return report(f"{what}: {comparison(ours, peer, theirs)}", f"at most {ratio}", ours <= ratio * theirs)
