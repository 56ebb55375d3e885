"""Functions that some inputs kill or hang, and one that loads only at times."""

import asyncio
import os
import time


def check(n: int) -> int:
    """Kills the worker if n is negative."""
    if n < 0:
        os._exit(7)
    return n


def threaded(n: int) -> int:
    time.sleep(0.002)
    return check(n)


async def awaited(n: int) -> int:
    await asyncio.sleep(0.002)
    return check(n)


def batched(ns: list[int]) -> list[int]:
    return [check(n) for n in ns]


async def blocking(n: int) -> int:
    """Blocks the event loop for ever if n is negative."""
    await asyncio.sleep(0.2)
    while n < 0:
        time.sleep(1)
    return n


class Fragile:
    """Fails to load while a file exists."""

    def __init__(self, broken: str) -> None:
        if os.path.exists(broken):
            raise RuntimeError("no weights")

    def __call__(self, n: int) -> int:
        return n
