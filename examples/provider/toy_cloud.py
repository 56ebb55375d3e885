#!/usr/bin/env python3
"""A cloud whose machines are processes here, for the command provider: toy_cloud.py create | list | delete.

To use a real one, have each of the three functions call its CLI. Nothing else needs to change.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

QUOTA = 3
MACHINES = Path(os.environ["HOTPIN_HOME"], "toy-cloud")


def create(request: dict[str, Any]) -> None:
    if len(list_machines(request)) >= QUOTA:
        print(json.dumps({"error": f"the toy cloud has only {QUOTA} machines", "quota": True}))
        sys.exit(1)
    # A real machine would be tagged with the name, the cluster and the pool, and would run this as it boots.
    with open(MACHINES / f"{request['name']}.log", "w") as log:
        command, env = ["hotpin", *request["args"], "--gpus=none"], {**os.environ, **request["env"]}
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    tags = {key: request[key] for key in ("name", "cluster", "pool")}
    (MACHINES / f"{request['name']}.json").write_text(json.dumps({**tags, "pid": process.pid}))


def list_machines(_: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns them all. hotpin passes over those whose cluster or pool is another."""
    machines = [json.loads(path.read_text()) for path in MACHINES.glob("*.json")]
    return [{**machine, "state": "running" if is_running(machine) else "ended"} for machine in machines]


def delete(request: dict[str, Any]) -> None:
    for machine in list_machines(request):
        if machine["name"] == request["name"]:
            while is_running(machine):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(machine["pid"], signal.SIGTERM)
                    os.kill(machine["pid"], signal.SIGINT)
                time.sleep(0.05)
            for suffix in "json", "log":
                (MACHINES / f"{machine['name']}.{suffix}").unlink()


def is_running(machine: dict[str, Any]) -> bool:
    try:
        return f"--name={machine['name']}\0" in Path(f"/proc/{machine['pid']}/cmdline").read_text()
    except OSError:
        return False


if __name__ == "__main__":
    MACHINES.mkdir(exist_ok=True)
    fcntl.flock(os.open(MACHINES, os.O_RDONLY), fcntl.LOCK_EX)  # hotpin runs several of these at once.
    action = {"create": create, "list": list_machines, "delete": delete}[sys.argv[1]]
    print(json.dumps(action(json.load(sys.stdin))))
