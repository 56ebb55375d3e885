"""Puts real work through a cluster of its own, and shows replicas rise and fall: demo.py PATH/TO/hotpin"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Callable, Sequence

WORK = Path(__file__).with_name("work.py")
PROJECT = Path(__file__).resolve().parents[1] / "wine"
IDLE_TIMEOUT = "3s"
SERVICE_DELAY = 0.25
RECORDS = 900
ROUNDS = 8  # How many times each known wine is sent.
PREDICT_AT_HOME = """
import json, wine.model, wine.train
wines, _ = wine.train.known_wines()
print(json.dumps([wines, list(map(wine.model.Cultivar(), wines))]))
"""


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

    def put_through(self, function: str, code: str, inputs: Sequence[object], *flags: str) -> list[Any]:
        """Deploys a function, maps it over inputs, and watches until its replicas have gone."""
        self.type("deploy", code, "--name", function, "--idle-timeout", IDLE_TIMEOUT, *flags)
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


def predict(cluster: Cluster) -> str:
    """Returns one input of the model's, as JSON."""
    print("\n== examples/wine is an ordinary src/ package, which does not import hotpin. First it trains its model.")
    python = python_with_scikit_learn()
    print(f"$ {python} -m wine.train", flush=True)
    subprocess.run([python, "-m", "wine.train"], cwd=PROJECT / "src", check=True)
    wines, at_home = json.loads(subprocess.check_output([python, "-c", PREDICT_AT_HOME], cwd=PROJECT / "src"))

    print("\n== It deploys as it is. A function that computes gets no more replicas than there are CPUs to run them.")
    code = os.path.relpath(PROJECT / "src/wine/model.py") + ":Cultivar"
    results = cluster.put_through("cultivar", code, wines * ROUNDS, "--python", python)
    check(f"all {len(results)} predictions are those that the model gives at home", results == at_home * ROUNDS)
    return json.dumps(wines[0])


def python_with_scikit_learn() -> str:
    for python in "python3", "/usr/bin/python3":
        if shutil.which(python) and not subprocess.run([python, "-c", "import sklearn"], stderr=DEVNULL).returncode:
            return python
    raise SystemExit("The demo needs scikit-learn; install it with `pip install scikit-learn`.")


def wait(cluster: Cluster) -> None:
    print("\n== A function that waits on I/O grows onto every free thread.")
    ThreadingHTTPServer.request_queue_size = 1024
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowService) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        queries = [{"port": service.server_port, "record": n} for n in range(RECORDS)]
        results = cluster.put_through("look_up", f"{os.path.relpath(WORK)}:look_up", queries)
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
            wine = predict(cluster)
            wait(cluster)
            print("\n== Both are at zero replicas. A call wakes one.")
            print(cluster.type("call", "cultivar", wine), end="")
            print(cluster.type("status"))
        finally:
            cluster.type("down")


if __name__ == "__main__":
    main()
