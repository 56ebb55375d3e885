"""What is measured. A workload takes one turn on one system, checks each result, and returns its samples."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import json
import random
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

import digits
import numpy

from .functions import Task, classify, echo, pause
from .systems import System

FAN_OUT = 100
ARRIVALS_A_SECOND, LONG_SHARE, LONG_SECONDS = 100, 0.05, 0.05
_CALLERS = 16


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Workload:
    title: str
    #: Takes a system and about how many seconds to spend.
    turn: Callable[[System, float], list[float]]
    seconds: float = 0.6
    rounds: int = 5
    warm_up: bool = True
    #: Its samples are calls a second, and not milliseconds.
    is_rate: bool = False


def _check(right: object) -> None:
    if not right:
        raise WrongResult


def _repeat(seconds: float, call: Callable[[int], Any], is_right: Callable[[int, Any], object]) -> list[float]:
    """Times numbered calls one after another, and at least one. The check is not timed."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while not samples or time.perf_counter() < end:
        number, start = len(samples), time.perf_counter()
        result = call(number)
        samples.append((time.perf_counter() - start) * 1000)
        _check(is_right(number, result))
    return samples


def _no_op(system: System, seconds: float) -> list[float]:
    return _repeat(seconds, lambda n: system.call(echo, n), lambda n, result: result == n)


def _chain(system: System, seconds: float) -> list[float]:
    return _repeat(seconds, system.chain, lambda n, result: result == n + 3)


def _fan_out(system: System, seconds: float) -> list[float]:
    return _repeat(
        seconds, lambda n: system.map(echo, range(n, n + FAN_OUT)),
        lambda n, results: results == list(range(n, n + FAN_OUT)),
    )


def _array(mebibytes: int, system: System, seconds: float) -> list[float]:
    array = numpy.random.default_rng(0).random((mebibytes << 20) // 8)  # Random, so that compression gains nothing.

    def echo_and_read(_: int) -> Any:
        (result := system.call(echo, array)).sum()  # A result that is only mapped has yet to pay for its pages.
        return result

    return _repeat(seconds, echo_and_read, lambda _, result: numpy.array_equal(result, array))


def _rate(system: System, seconds: float, task: Task, arguments: Sequence[Any], results: Sequence[Any]) -> list[float]:
    """Times one map. Systems differ a hundredfold, so shorter maps first find the length that fills the time."""

    def timed(calls: int) -> float:
        inputs, expected = (list(itertools.islice(itertools.cycle(items), calls)) for items in (arguments, results))
        start = time.perf_counter()
        outputs = system.map(task, inputs)
        took = time.perf_counter() - start
        _check(outputs == expected)
        system.tidy()
        return took

    calls = 64
    while (took := timed(calls)) < seconds / 2:
        calls = round(calls * min(seconds / took, 30))
    return [calls / took]


def _map(system: System, seconds: float) -> list[float]:
    return _rate(system, seconds, echo, range(1 << 20), range(1 << 20))


def _classifier(system: System, seconds: float) -> list[float]:
    lines = Path(digits.__file__).with_name("samples.jsonl").read_text().splitlines()
    images = [json.loads(line) for line in lines]
    return _rate(system, seconds, classify, images, [classify(image) for image in images])


def _mixed(system: System, seconds: float) -> list[float]:
    """An open loop: calls are due at Poisson times, and each is timed from then, however late it was sent."""
    everyone = threading.Barrier(_CALLERS, timeout=10)

    def connect(_: int) -> None:
        everyone.wait()  # So that each thread makes one call, and opens whatever it keeps for itself.
        system.call(pause, 0)

    def call(due: float, length: float) -> float:
        result = system.call(pause, length)
        late = time.perf_counter() - due
        _check(result == length)
        return late * 1000

    draw = random.Random(next(_turns_taken(system)))  # In each round, the same for every system.
    calls = []
    with concurrent.futures.ThreadPoolExecutor(_CALLERS) as callers:
        list(callers.map(connect, range(_CALLERS)))
        due = time.perf_counter()
        for _ in range(round(seconds * ARRIVALS_A_SECOND)):
            due += draw.expovariate(ARRIVALS_A_SECOND)
            length = LONG_SECONDS if draw.random() < LONG_SHARE else 0
            time.sleep(max(0, due - time.perf_counter()))
            calls.append((length, callers.submit(call, due, length)))
    latencies = [(length, future.result()) for length, future in calls]
    return [latency for length, latency in latencies if not length]


@functools.cache
def _turns_taken(system: System) -> itertools.count[int]:
    return itertools.count()


NO_OP = Workload("No-op round trip", _no_op)
SMALL_ARRAY = Workload("1 MiB array echo", functools.partial(_array, 1))
MAP = Workload("Map of no-ops", _map, is_rate=True)
WORKLOADS = (
    NO_OP,
    Workload("Three-step chain", _chain),
    Workload(f"Fan-out of {FAN_OUT}", _fan_out),
    SMALL_ARRAY,
    # One call takes some systems many seconds, and the median of three is not moved by a cold one.
    Workload("100 MiB array echo", functools.partial(_array, 100), seconds=0, rounds=3, warm_up=False),
    Workload("Short calls among long ones", _mixed, seconds=2),
    MAP,
    Workload("Digit classifier", _classifier, is_rate=True),
)
