#!/usr/bin/env python3
"""Runs Docker Compose on deploy/compose.yaml, with whichever Compose is installed.

    scripts/compose.py up [OPTION...]     Start the stack, and tell the hotpin command how to reach it.
    scripts/compose.py down [OPTION...]   Stop it. Its functions are kept, unless you add --volumes.
    scripts/compose.py COMMAND...         Any other command of Compose, such as ps or logs.
"""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SECRETS = ROOT / "deploy" / ".env"
CLUSTER_FILE = Path(os.environ.get("HOTPIN_HOME") or Path.home() / ".local/state/hotpin") / "cluster.json"
SCHEDULERS = ["scheduler-1", "scheduler-2"]
READY_WITHIN = 120


def find_compose() -> list[str]:
    if named := os.environ.get("COMPOSE"):
        return shlex.split(named)
    if not shutil.which("docker"):
        sys.exit("Docker is not installed. Install it with Compose, or run `hotpin up -d`, which needs neither.")
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return ["docker", "compose"]
    if not shutil.which("docker-compose"):
        sys.exit("Docker Compose is not installed. Install the `docker compose` plugin, or docker-compose.")
    return ["docker-compose"]


def write_private(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(text)


def read(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def is_ours() -> bool:
    return bool(json.loads(CLUSTER_FILE.read_text()).get("compose"))


def await_health(compose: list[str]) -> None:
    containers = read(*compose, "ps", "--quiet").split()
    deadline = time.monotonic() + READY_WITHIN
    while True:
        states = read("docker", "inspect", "--format={{.Name}} {{.State.Health.Status}}", *containers)
        waiting = [line[1:] for line in states.splitlines() if not line.endswith(" healthy")]
        if not waiting:
            return
        if time.monotonic() > deadline:
            sys.exit(f"Not ready after {READY_WITHIN} s: {', '.join(waiting)}. See `scripts/compose.py logs`.")
        time.sleep(0.5)


def up(compose: list[str], options: list[str]) -> None:
    if CLUSTER_FILE.exists() and not is_ours():
        sys.exit(f"{CLUSTER_FILE} belongs to another cluster. Stop it with `hotpin down`, or set HOTPIN_HOME.")
    subprocess.run([*compose, "up", "--detach", *options], check=True)
    await_health(compose)

    def published(service: str, port: str) -> str:
        return read(*compose, "port", service, port).replace("0.0.0.0", "127.0.0.1")

    endpoints = [{"address": "curve://" + published(s, "7470"), "http": "http://" + published(s, "7471")}
                 for s in SCHEDULERS]
    token = read(*compose, "exec", "-T", SCHEDULERS[0], "printenv", "HOTPIN_TOKEN")
    cluster = {**endpoints[0], "token": token, "schedulers": endpoints, "remote": True, "compose": True}
    write_private(CLUSTER_FILE, json.dumps(cluster, indent=2) + "\n")
    print(f"hotpin is up at {endpoints[0]['address']} and {endpoints[0]['http']}\n"
          f"The hotpin command finds it, and its token, in {CLUSTER_FILE}", file=sys.stderr)


def main(args: list[str]) -> None:
    if not args:
        sys.exit(__doc__)
    os.environ.setdefault("COMPOSE_PROJECT_NAME", "hotpin")  # Otherwise it would be the folder's name.
    compose = [*find_compose(), "--file", str(ROOT / "deploy" / "compose.yaml")]
    if not SECRETS.exists():
        write_private(SECRETS, f"HOTPIN_TOKEN={secrets.token_hex(16)}\nREDIS_PASSWORD={secrets.token_hex(16)}\n")
    if args[0] == "up":
        return up(compose, args[1:])
    subprocess.run([*compose, *args], check=True)
    if args[0] == "down" and CLUSTER_FILE.exists() and is_ours():
        CLUSTER_FILE.unlink()


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)  # It has said why.
    except KeyboardInterrupt:
        sys.exit(130)
