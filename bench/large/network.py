"""1 GiB between two network namespaces. Run as a module, it is either of their ends."""

from __future__ import annotations

import contextlib
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy
from peers.processes import TIMEOUT
from peers.verdict import report, rounded

import hotpin

from .command import Command
from .functions import apply, ones, total
from .timing import GIB, MIB, medians, repeated

_NEAR, _FAR = "192.0.2.1", "192.0.2.2"  # They exist only in the two namespaces, which have no other link.
_IN_FAR = "ip", "netns", "exec", "far"
_LINK = f"""
ip link set lo up
ip netns add far
ip link add name near type veth peer name far netns far
ip address add {_NEAR}/30 dev near
ip link set near up
ip -n far link set lo up
ip -n far address add {_FAR}/30 dev far
ip -n far link set far up
"""
_TOTAL = struct.Struct("d")
_SEND, _RECEIVE = b"s", b"r"  # What the far end of the bare connection is told to do.


def in_namespaces(_: contextlib.ExitStack) -> bool:
    isolate = Path(__file__).parents[2] / "scripts/in-namespaces"
    return subprocess.run([isolate, sys.executable, "-m", __name__]).returncode == 0


def _measure(stack: contextlib.ExitStack) -> bool:
    subprocess.run(["sh", "-ec", _LINK], check=True)
    details = Command(stack, "--bind", _FAR, through=_IN_FAR).details()
    cluster = stack.enter_context(hotpin.connect(details["address"], token=details["token"]))
    remote = cluster.function(apply, python=sys.executable, min_replicas=1, max_replicas=1)
    bare, array = _connect(stack), ones(GIB)

    def send() -> Any:
        bare.sendall(_RECEIVE)
        bare.sendall(array)
        return _TOTAL.unpack(bare.recv(_TOTAL.size, socket.MSG_WAITALL))[0]

    def receive() -> float:
        bare.sendall(_SEND)
        return total(_read_array(bare))

    met = []
    for what, tasks in {
        "argument": (lambda: remote(total, array), send),
        "result": (lambda: total(remote(ones, GIB)), receive),
    }.items():
        ours, theirs = medians(*(repeated(task, total(array), 0) for task in tasks), rounds=3)
        finding = (
            f"A 1 GiB {what} between two network namespaces: {rounded(GIB / MIB / ours)} MiB a second, "
            f"{theirs / ours:.0%} of the {rounded(GIB / MIB / theirs)} of a bare TCP copy"
        )
        met.append(report(finding, "at least 70%", theirs / ours >= 0.7))
    return all(met)


def _connect(stack: contextlib.ExitStack) -> socket.socket:
    """Returns a plain connection to a process in the far namespace, which ends with the connection."""
    with socket.create_server((_NEAR, 0)) as server:
        server.settimeout(TIMEOUT)
        port = str(server.getsockname()[1])
        stack.enter_context(subprocess.Popen([*_IN_FAR, sys.executable, "-m", "large.network", port]))
        return stack.enter_context(server.accept()[0])


def _read_array(connection: socket.socket) -> Any:
    array = numpy.empty(GIB // 8)
    unread = memoryview(array).cast("B")
    while unread:
        if not (count := connection.recv_into(unread, 0, socket.MSG_WAITALL)):
            sys.exit("the bare connection was closed")
        unread = unread[count:]
    return array


def _serve(port: int) -> None:
    with socket.create_connection((_NEAR, port)) as connection:
        while order := connection.recv(1):
            connection.sendall(ones(GIB) if order == _SEND else _TOTAL.pack(total(_read_array(connection))))


if __name__ == "__main__":
    if sys.argv[1:]:
        _serve(int(sys.argv[1]))
    else:
        with contextlib.ExitStack() as processes:
            sys.exit(0 if _measure(processes) else 1)
