"""What the workers run, here apart so that they import none of the benchmarks' libraries."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path
from typing import Any, Callable

import numpy


def apply(function: Callable[[Any], Any], argument: Any) -> Any:
    return function(argument)


def total(*arrays: Any) -> float:
    return float(sum(array.sum() for array in arrays))


def total_and_hold(array: Any, folder: Path) -> float:
    """Reads the array, says so with a file in the folder, and holds the array until that file is removed."""
    result, mark = total(array), folder / str(os.getpid())
    mark.touch()
    while mark.exists():
        time.sleep(0.05)
    return result


@functools.cache
def ones(size: int) -> Any:
    return numpy.ones(size // 8)
