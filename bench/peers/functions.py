"""What every system's workers run."""

from __future__ import annotations

import time
from typing import Any, Callable, Sequence

Task = Callable[[Any], Any]


def echo(value: Any) -> Any:
    return value


def increment(number: int) -> int:
    return number + 1


def pause(seconds: float) -> float:
    """Holds a worker but not a core, so that it measures queues, and not the kernel's scheduler."""
    if seconds:
        time.sleep(seconds)
    return seconds


def classify(images: list[list[float]]) -> Any:
    # Imported here so that hotpin's replicas of the other functions do not each load scikit-learn.
    from digits import Classifier

    return Classifier.local(images)  # type: ignore[attr-defined]  # mypy ignores a class's decorator.


def each(task: Task, arguments: Sequence[Any]) -> list[Any]:
    return [task(argument) for argument in arguments]


def run(work: Callable[[], Any]) -> Any:
    return work()


ALL: tuple[Task, ...] = (echo, increment, pause, run)
