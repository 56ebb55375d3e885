"""The floor: pickles over one ZeroMQ hop, with no scheduler, retries or errors. Run as a module, it is a worker."""

from __future__ import annotations

import contextlib
import pickle
import queue
import sys
from typing import Any, Sequence

import zmq

from ..functions import Task
from ..processes import HOST, TIMEOUT, child, free_port
from . import WORKERS, System

_WINDOW = 512


class ZeroMQ(System):
    name = "Bare ZeroMQ"
    version = zmq.zmq_version()

    def __init__(self, stack: contextlib.ExitStack) -> None:
        context: zmq.Context[Any] = zmq.Context()
        stack.callback(context.destroy, linger=0)
        self._sockets = [context.socket(zmq.DEALER) for _ in range(WORKERS)]
        # A call takes a socket from here, so it has a free worker, and threads never share a socket.
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for socket in self._sockets:
            port = free_port()
            address = f"tcp://{HOST}:{port}"
            stack.enter_context(child(sys.executable, "-m", __name__, address, port=port))
            socket.rcvtimeo = TIMEOUT * 1000
            socket.connect(address)
            self._free.put(socket)

    def call(self, task: Task, argument: Any) -> Any:
        socket = self._free.get()
        try:
            _send(socket, (task, argument))
            return _receive(socket)
        finally:
            self._free.put(socket)

    def call_each(self, task: Task, arguments: Sequence[Any]) -> list[Any]:
        """Deals the calls in turn. Each worker answers in order, so reading in the same turns keeps the order."""
        results = []
        for turn in range(len(arguments) + _WINDOW):
            if turn < len(arguments):
                _send(self._sockets[turn % WORKERS], (task, arguments[turn]))
            if turn >= _WINDOW:
                results.append(_receive(self._sockets[(turn - _WINDOW) % WORKERS]))
        return results

    map = call_each  # With chunks it would no longer be an echo of each call.


def _send(socket: Any, value: object) -> None:
    """Sends an array's memory as a frame of its own, uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    if buffers:
        socket.send_multipart([head, *buffers], copy=False)
    else:
        socket.send(head)


def _receive(socket: Any) -> Any:
    frames = [socket.recv(copy=False)]
    while frames[-1].more:
        frames.append(socket.recv(copy=False))
    return pickle.loads(frames[0], buffers=frames[1:])


def _serve(address: str) -> None:
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.bind(address)
    while True:
        task, argument = _receive(socket)
        _send(socket, task(argument))


if __name__ == "__main__":
    _serve(sys.argv[1])
