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
from typing import Container

from .._script import handoff

_STREAMS = ("stdout", "stderr")
_REPLICA_TIMEOUT = 30


class HandoffServer:
    """Gives replicas the process state that was captured when their function was deployed. Any thread may use it."""

    def __init__(self) -> None:
        self.address = "hotpin-" + os.urandom(16).hex()
        self._states: dict[str, tuple[list[str], dict[str, bytes]]] = {}  # Each state and its functions, by its key.
        self._keys: dict[str, dict[str, str]] = {}  # Each function's keys, by the digest of the bundle that has each.
        self._pipes: dict[str, tuple[int, int]] = {}
        self._exits = threading.Condition()  # It guards the next field.
        self._replicas: dict[socket.socket, list[str]] = {}  # The functions that each connected replica may serve.
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("\0" + self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="hotpin-handoff", daemon=True)
        self._thread.start()

    def publish(self, functions: list[str], state: dict[str, bytes]) -> str:
        """Returns the key by which replicas of these functions ask for a state. `commit` must follow."""
        key = os.urandom(16).hex()
        self._states[key] = functions, state
        for name in _STREAMS:  # What the script has printed comes before what its replicas will.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                getattr(sys, name).flush()
        return key

    def commit(self, key: str, digest: str, deployed: list[str]) -> None:
        """Records which functions were deployed with a key, and in which bundle. With none, it drops the state."""
        for name in deployed:
            self._keys.setdefault(name, {})[digest] = key
        self._drop_unused({key})

    def count_states(self, function: str) -> int:
        return len(self._keys.get(function, ()))

    def forget(self, function: str, but: Container[str] = ()) -> None:
        """Drops the states of a function's versions, except those in some bundles."""
        keys = self._keys.pop(function, {})
        if kept := {digest: key for digest, key in keys.items() if digest in but}:
            self._keys[function] = kept
        self._drop_unused(set(keys.values()))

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
        for key in keys.difference(*(list(each.values()) for each in list(self._keys.values()))):
            self._states.pop(key, None)

    def _run(self) -> None:
        while not self._closing:
            for ready, _ in self._selector.select():
                ready.data()
        self._selector.unregister(self._listener)
        for ready, _ in self._selector.select(0):
            ready.data()

    def _accept(self) -> None:
        with contextlib.suppress(OSError), self._listener.accept()[0] as replica:  # The replica may be killed.
            replica.settimeout(_REPLICA_TIMEOUT)
            if handoff.is_same_user(replica):
                key, _, part = replica.recv(256).decode(errors="replace").partition("/")
                functions, state = self._states.get(key, ([], {}))
                if data := state.get(part):
                    if part == "state":
                        self._watch_for_exit(replica.dup(), functions)
                    handoff.answer(replica, data, (self._descriptor("stdout"), self._descriptor("stderr")))

    def _watch_for_exit(self, replica: socket.socket, functions: list[str]) -> None:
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
