"""Times calls and maps, and checks their results."""

from __future__ import annotations

import itertools
import time
from typing import Any, Callable, Sequence

#: Takes about how many seconds to spend, and returns its samples.
Turn = Callable[[float], list[float]]


class WrongResult(Exception):
    pass


def check(right: object) -> None:
    if not right:
        raise WrongResult


def repeat(seconds: float, call: Callable[[int], Any], is_right: Callable[[int, Any], object]) -> list[float]:
    """Times numbered calls one after another, and at least one, in milliseconds. The check is not timed."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        number, start = len(samples), time.perf_counter()
        result = call(number)
        samples.append((time.perf_counter() - start) * 1000)
        check(is_right(number, result))
    return samples


def rate(
    seconds: float, map_over: Callable[[list[Any]], list[Any]], arguments: Sequence[Any], results: Sequence[Any],
    tidy: Callable[[], None] = lambda: None,
) -> list[float]:
    """Returns one map's calls a second. Systems differ widely, so shorter maps first find a length to fill the time."""

    def timed(calls: int) -> float:
        inputs, expected = (list(itertools.islice(itertools.cycle(items), calls)) for items in (arguments, results))
        start = time.perf_counter()
        outputs = map_over(inputs)
        took = time.perf_counter() - start
        check(outputs == expected)
        tidy()
        return took

    calls = 512
    while (took := timed(calls)) < seconds / 2:
        calls = round(calls * min(seconds / took, 30))
    return [calls / took]
