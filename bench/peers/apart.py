"""Turns that are taken in another process, which has its own environment and may have another version of hotpin."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Callable, Mapping

RELEASE = "release 0.1.0"


def release_variables() -> dict[str, str]:
    """Returns the environment variables that give a process the release's binary and its Python package."""
    tree = Path(os.environ["HOTPIN_RELEASE"]).absolute()
    return {"HOTPIN_BINARY": str(tree / "hotpin"), "PYTHONPATH": f"{tree}/python:{Path(__file__).parents[1]}"}


def start(stack: contextlib.ExitStack, module: str, variables: Mapping[str, str]) -> Callable[..., list[float]]:
    """Runs a module that calls `serve`, and returns a function that has it take one turn."""
    process = stack.enter_context(subprocess.Popen(
        [sys.executable, "-m", module], env={**os.environ, **variables}, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        bufsize=0,
    ))

    def turn(*args: object) -> list[float]:
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps(args).encode() + b"\n")
        if not (samples := process.stdout.readline()):
            sys.exit(f"{module} ended during its turn, with the error above")
        return list(json.loads(samples))

    return turn


def serve(turn: Callable[..., list[float]]) -> None:
    """Takes a turn each time that the parent process asks for one."""
    for line in sys.stdin:
        print(json.dumps(turn(*json.loads(line))), flush=True)
