"""Marked functions that a worker imports by name. They are apart from their tests, which are slow to import."""

import time

import hotpin


@hotpin.function
def late(value: object, seconds: float = 0) -> object:
    time.sleep(seconds)
    return value


@hotpin.function
def together(*args: object, **kwargs: object) -> object:
    return args, kwargs
