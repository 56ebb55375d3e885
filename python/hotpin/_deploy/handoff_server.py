"""The script's end of the socket that `_script/handoff.py` describes."""

from __future__ import annotations

import codecs
import contextlib
import os
import selectors
import socket
import sys
import threading
from functools import partial

from .._script import handoff

_STREAMS = ("stdout", "stderr")
_VERSIONS_KEPT = 2  # A rollback goes back by one.
_REPLICA_TIMEOUT = 30


class Server:
    """Hands replicas the context that was captured when their function was deployed. It is safe from any thread."""

    def __init__(self) -> None:
        self.address = "hotpin-" + os.urandom(16).hex()
        self._contexts: dict[str, tuple[list[str], dict[str, bytes]]] = {}
        self._keys: dict[str, list[str]] = {}  # For each function, oldest first.
        self._pipes: dict[str, tuple[int, int]] = {}
        self._exits = threading.Condition()  # It guards the next field.
        self._replicas: dict[socket.socket, list[str]] = {}  # For each, the functions that it may be a replica of.
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="hotpin-handoff", daemon=True)
        self._thread.start()

    def offer(self, functions: list[str], context: dict[str, bytes]) -> str:
        """Returns the key by which replicas of these functions ask for a context. `settle` must follow."""
        key = os.urandom(16).hex()
        self._contexts[key] = functions, context
        for name in _STREAMS:  # What the script has printed comes before what its replicas will.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                getattr(sys, name).flush()
        return key

    def settle(self, key: str, deployed: list[str]) -> None:
        """Notes which functions were deployed with a context, and drops those that no version can ask for."""
        replaced = {key}
        for name in deployed:
            replaced.update(self._keys.get(name, ()))
            self._keys[name] = [*self._keys.get(name, ()), key][-_VERSIONS_KEPT:]
        self._drop_unused(replaced)

    def forget(self, function: str) -> None:
        self._drop_unused(set(self._keys.pop(function, ())))

    def await_exit(self, function: str) -> None:
        with self._exits:
            replicas = self._replicas.values()
            self._exits.wait_for(lambda: all(function not in each for each in replicas), _REPLICA_TIMEOUT)

    def close(self) -> None:
        """Returns once all that the replicas have printed so far has been passed on."""
        self._closing = True
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._selector.close()
        for each in self._listener, *self._replicas:
            each.close()
        for pipe in self._pipes.values():
            for end in pipe:
                os.close(end)

    def _drop_unused(self, keys: set[str]) -> None:
        for key in keys.difference(*list(self._keys.values())):
            self._contexts.pop(key, None)

    def _run(self) -> None:
        while not self._closing:
            for ready, _ in self._selector.select():
                ready.data()
        self._selector.unregister(self._listener)
        for ready, _ in self._selector.select(0):
            ready.data()

    def _accept(self) -> None:
        with contextlib.suppress(OSError), self._listener.accept()[0] as replica:  # It may be killed meanwhile.
            replica.settimeout(_REPLICA_TIMEOUT)
            if handoff.is_same_user(replica):
                key, _, part = replica.recv(256).decode(errors="replace").partition("/")
                functions, context = self._contexts.get(key, ([], {}))
                if data := context.get(part):
                    if part == "state":
                        self._follow(replica.dup(), functions)
                    handoff.answer(replica, data, (self._descriptor("stdout"), self._descriptor("stderr")))

    def _follow(self, replica: socket.socket, functions: list[str]) -> None:
        """A replica keeps its connection open until it exits."""
        def exited() -> None:
            self._selector.unregister(replica)
            replica.close()
            with self._exits:
                del self._replicas[replica]
                self._exits.notify_all()

        with self._exits:
            self._replicas[replica] = functions
        self._selector.register(replica, selectors.EVENT_READ, exited)

    def _descriptor(self, name: str) -> int:
        """Returns what a replica prints to. It is a pipe if the stream has been replaced, as in a notebook."""
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not stream.closed:
            return int(stream.fileno())
        if name not in self._pipes:
            self._pipes[name] = reading, _ = os.pipe()
            decoder = codecs.getincrementaldecoder(getattr(sys.stdout, "encoding", None) or "utf-8")("replace")
            self._selector.register(reading, selectors.EVENT_READ, partial(_relay, reading, decoder, name))
        return self._pipes[name][1]


def _relay(pipe: int, decoder: codecs.IncrementalDecoder, name: str) -> None:
    text = decoder.decode(os.read(pipe, 1 << 16))
    with contextlib.suppress(AttributeError, OSError, ValueError):  # The script has closed the stream.
        print(text, end="", file=getattr(sys, name), flush=True)
