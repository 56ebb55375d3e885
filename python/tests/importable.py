"""Functions that workers import by name. Those in the files of tests go by value: see conftest.py."""

import os
import time
from pathlib import Path

import hotpin


@hotpin.function
def late(value: object, seconds: float = 0) -> object:
    time.sleep(seconds)
    return value


@hotpin.function
def together(*args: object, **kwargs: object) -> object:
    return args, kwargs


def sleep(pid_file: Path) -> None:
    pid_file.write_text(str(os.getpid()))
    time.sleep(600)
