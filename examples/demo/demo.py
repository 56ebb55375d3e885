"""Puts real work through a cluster of its own, and shows replicas rise and fall: demo.py PATH/TO/hotpin"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable, Sequence

WORK = Path(__file__).with_name("work.py")
IDLE_TIMEOUT = "3s"
SERVICE_DELAY = 0.25
RECORDS = 900


class Cluster:
    """The hotpin command, on a state folder of its own."""

    def __init__(self, binary: str, home: str) -> None:
        self.binary = binary
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("HOTPIN_")} | {"HOTPIN_HOME": home}
        self.events_shown = 0

    def run(self, *arguments: str, stdin: str = "") -> str:
        return subprocess.run(
            [self.binary, *arguments], env=self.environment, input=stdin, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def type(self, *arguments: str, stdin: str = "") -> str:
        """Runs a command, showing it as a person would type it."""
        print("$ hotpin", *arguments, flush=True)
        return self.run(*arguments, stdin=stdin)

    def replicas(self, function: str) -> int:
        functions = json.loads(self.run("status", "--json"))["functions"]
        return sum(len(f["replicas"]) for f in functions if f["name"] == function)

    def narrate(self, function: str, until: Callable[[], bool]) -> int:
        """Prints the monitor's decisions as they come, and returns the most replicas seen."""
        most, deadline = 0, time.monotonic() + 120
        while time.monotonic() < deadline:
            done = until()
            most = max(most, self.replicas(function))
            events = [json.loads(line) for line in self.run("events", "--json").splitlines()]
            for event in events[self.events_shown:]:
                if event["function"] == function:
                    print(f"    {event['kind']:<6} {event['reason']}", flush=True)
            self.events_shown = len(events)
            if done:
                return most
            time.sleep(0.5)
        raise SystemExit(f"{function} did not settle in two minutes")

    def put_through(self, function: str, inputs: Sequence[object]) -> list[Any]:
        """Deploys a function, maps it over inputs, and watches until its replicas have gone."""
        self.type("deploy", f"{os.path.relpath(WORK)}:{function}", "--idle-timeout", IDLE_TIMEOUT)
        started = time.monotonic()
        with ThreadPoolExecutor() as pool:
            output = pool.submit(self.type, "map", function, "-", stdin="\n".join(map(json.dumps, inputs)))
            most = self.narrate(function, until=output.done)
        print(f"{len(inputs)} calls took {time.monotonic() - started:.0f} s, on up to {most} replicas. Now it cools:")
        self.narrate(function, until=lambda: self.replicas(function) == 0)
        return [json.loads(line) for line in output.result().splitlines()]


class SlowService(BaseHTTPRequestHandler):
    """Stands for a database or an API: record N is N squared, after a delay."""

    def do_GET(self) -> None:
        time.sleep(SERVICE_DELAY)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % int(self.path[1:]) ** 2)

    def log_message(self, format: str, *args: object) -> None:
        pass


def check(claim: str, holds: bool) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"Checked: {claim}.")


def compute(cluster: Cluster) -> None:
    print("\n== A function that computes gets no more replicas than there are CPUs to run them.")
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted([*library.glob("*.py"), *library.glob("[a-r]*/*.py")])[:600]
    results = cluster.put_through("squeeze", [str(file) for file in files])
    contents = [file.read_bytes() for file in files]
    before, after = sum(map(len, contents)), sum(result["packed"] for result in results)
    check(
        f"{len(files)} files of Python's own library went from {before:,} to {after:,} bytes and came back whole",
        [result["sha256"] for result in results] == [hashlib.sha256(content).hexdigest() for content in contents],
    )


def wait(cluster: Cluster) -> None:
    print("\n== A function that waits on I/O grows onto every free thread.")
    ThreadingHTTPServer.request_queue_size = 1024
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowService) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        results = cluster.put_through("look_up", [{"port": service.server_port, "record": n} for n in range(RECORDS)])
        service.shutdown()
    check(
        f"all {RECORDS} records are right and in order; one at a time they would take {RECORDS * SERVICE_DELAY:.0f} s",
        results == [n**2 for n in range(RECORDS)],
    )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="hotpin-demo-") as home:
        cluster = Cluster(sys.argv[1], home)
        try:
            cluster.type("up", "-d", "--port", "0", "--threads", "12")
            compute(cluster)
            wait(cluster)
            print("\n== Both are at zero replicas. A call wakes one.")
            print(cluster.type("call", "squeeze", os.path.abspath(__file__)), end="")
            print(cluster.type("status"))
        finally:
            cluster.type("down")


if __name__ == "__main__":
    main()
