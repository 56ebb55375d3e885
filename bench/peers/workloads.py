"""What is measured. Each function here takes one turn on one system, checks each result, and returns its samples."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import itertools
import json
import random
import threading
import time
from pathlib import Path
from typing import Any

import digits
import numpy

from .distant import NUMBERS
from .functions import classify, echo, pause
from .systems import System
from .timing import check, rate, repeat

FAN_OUT = 100
ARRIVALS_A_SECOND, LONG_SHARE, LONG_SECONDS = 100, 0.05, 0.05
_CALLERS = 16


def no_op(system: System, seconds: float) -> list[float]:
    return repeat(seconds, lambda n: system.call(echo, n), lambda n, result: result == n)


def awaited(system: Any, seconds: float) -> list[float]:
    """The system must have the method `submit`."""

    async def calls() -> list[float]:
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not samples:
            result = await system.submit(echo, number := len(samples))
            samples.append((time.perf_counter() - start) * 1000)
            check(result == number)
        return samples

    return asyncio.run(calls())


def dependent_calls(system: System, seconds: float) -> list[float]:
    return repeat(seconds, system.increment_thrice, lambda n, result: result == n + 3)


def chain(system: System, seconds: float) -> list[float]:
    return repeat(seconds, system.chain, lambda n, result: result == n + 3)


def fan_out(system: System, seconds: float) -> list[float]:
    return repeat(
        seconds, lambda n: system.map(echo, range(n, n + FAN_OUT)),
        lambda n, results: results == list(range(n, n + FAN_OUT)),
    )


def array_echo(mebibytes: int, system: System, seconds: float) -> list[float]:
    array = numpy.random.default_rng(0).random((mebibytes << 20) // 8)  # Random, so that compression gains nothing.

    def echo_and_read(_: int) -> Any:
        (result := system.call(echo, array)).sum()  # A result that is only mapped has yet to pay for its pages.
        return result

    return repeat(seconds, echo_and_read, lambda _, result: numpy.array_equal(result, array))


def map_of_no_ops(system: System, seconds: float) -> list[float]:
    return rate(seconds, functools.partial(system.map, echo), NUMBERS, NUMBERS, system.tidy)


def classifier(system: System, seconds: float) -> list[float]:
    lines = Path(digits.__file__).with_name("samples.jsonl").read_text().splitlines()
    images = [json.loads(line) for line in lines]
    return rate(seconds, system.classify, images, classify(images), system.tidy)


def mixed(system: System, seconds: float) -> list[float]:
    """An open loop: calls are due at Poisson times, and each is timed from then, however late it was sent."""
    everyone = threading.Barrier(_CALLERS, timeout=10)

    def connect(_: int) -> None:
        everyone.wait()  # So that each thread makes one call, and opens whatever it keeps for itself.
        system.call(pause, 0)

    def call(due: float, length: float) -> float:
        result = system.call(pause, length)
        late = time.perf_counter() - due
        check(result == length)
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
