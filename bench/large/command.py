"""A cluster that is run with the hotpin command."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Sequence


class Command:
    def __init__(self, stack: contextlib.ExitStack, *flags: str, through: Sequence[str] = ()) -> None:
        """Starts the cluster with the flags of `up`. Each command is run through another, if that is given."""
        self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="large-")))
        self._program = [*through, os.path.abspath(os.environ["HOTPIN_BINARY"])]
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith("HOTPIN_")}
        self._variables |= {"HOTPIN_HOME": str(self._home), "PYTHONPATH": ""}
        stack.callback(self.run, "down", "--timeout=0s")
        self.run("up", "-d", "--port=0", *flags)

    def run(self, *args: str) -> str:
        done = subprocess.run([*self._program, *args], env=self._variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"`hotpin {' '.join(args)}` failed: {done.stderr}")
        return done.stdout

    def details(self) -> Any:
        """Returns the cluster's address and token, among other things."""
        return json.loads((self._home / "cluster.json").read_text())
