import os

import hotpin


@hotpin.function(gpus=0.5)
def echo(value=None):
    return value


@hotpin.function
def double(n):
    print("doubling", n)
    return int(n) * 2


@hotpin.function
def nested(n, password):
    return double(n)


@hotpin.function
def count(n):
    yield from range(n)


@hotpin.function
def crash_once():
    if hotpin.context().attempt == 0:
        os._exit(1)


@hotpin.dag
def pipeline(n):
    return nested(double(n), "a constant")
