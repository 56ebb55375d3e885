"""A process that imports a function's libraries once, and is forked for each of its replicas.

It never runs the function's own code, so replicas share no connection or state that the code makes. Its executor
speaks on a socket of packets: see executor/worker/template.go.
"""

from __future__ import annotations

import _socket
import ctypes
import gc
import json
import os
import signal
import struct
import sys
import threading

from . import fork_safety, load, preload, wire
from .import_profiler import Readings

_REQUESTS = wire.CALLS
_DESCRIPTORS = range(1, wire.SHELF + 1)  # A worker's, from its standard output on.
_FDS = struct.Struct(f"{len(_DESCRIPTORS)}i")
_HEAD_START = 50  # Milliseconds that a fork has to load before the next is made, unless that is asked for.
_PR_SET_PDEATHSIG = _POLLIN = 1
_libc = ctypes.CDLL(None)
_libc.getenv.restype = ctypes.c_void_p


def serve() -> None:
    """Returns only in a process that is to be a replica, and has a worker's descriptors."""
    for reserved in range(_REQUESTS + 1, wire.SHELF + 1):  # Or a library might open a file there.
        os.dup2(_REQUESTS, reserved, inheritable=False)
    os.set_inheritable(_REQUESTS, False)
    requests = _socket.socket(fileno=os.dup(_REQUESTS))
    try:
        forkable = _import_libraries(os.fsdecode(requests.recv(4096)))
    except BaseException:
        os._exit(1)  # A replica that is spawned does without it, or meets the same fault and tells it.
    requests.send(b"forks" if forkable else b"once")
    template = _keep_a_fork_ready() if forkable else None
    mark, rights, _, _ = requests.recvmsg(4096, _socket.CMSG_SPACE(_FDS.size))
    if not mark:
        os._exit(0)
    for fd, place in zip(_FDS.unpack(rights[0][2]), _DESCRIPTORS):
        os.dup2(fd, place)
        os.close(fd)
    if template:
        requests.send(b"%d" % os.getpid())
        _stand_alone(mark)
        try:
            template.send(b"taken")
        except ConnectionError:
            pass  # It has died, and a replica has no more need of it.
        template.close()
    requests.close()


def _import_libraries(file: str) -> bool:
    """Returns whether a fork is safe. If not it stops early, since other replicas are waiting to hear."""
    if sys.implementation.name != "cpython" or len(os.listdir("/proc/self/task")) > 1:
        return False
    bundle = os.getcwd()
    path, cwd = load.prepare(file), os.getcwd()
    watch, readings, hazard = fork_safety.Watch(), Readings(), None
    for module, names in preload.libraries(path):
        readings.import_module(module, names)
        if change := watch.change():
            hazard = f"importing {module} {change}"
            break
    watch.end()
    if os.getcwd() != cwd:
        raise OSError("the function's file can no longer be found")
    if not hazard:
        hazard = f"a library {change}" if (change := fork_safety.left_behind(bundle)) else readings.found()
    if hazard:
        print(f"Each replica will do its own imports, since {hazard}", file=sys.stderr)
    else:
        gc.freeze()  # A collection in a replica would copy every page that it looked at.
    return not hazard


def _keep_a_fork_ready() -> _socket.socket:
    """Forks ahead, since that is most of a start. Returns only in each fork, a socket to ask for the next on."""
    while True:
        ours, theirs = _socket.socketpair()
        if not (between := os.fork()):
            break
        theirs.close()
        os.waitpid(between, 0)
        ours.send(b"!")
        if not ours.recv(16):
            os._exit(0)
        ours.close()
        _libc.poll((ctypes.c_int * 2)(_REQUESTS, _POLLIN), 1, _HEAD_START)  # A sibling may be named select.py.
    if os.fork():
        os._exit(0)  # Which makes the fork a child of the executor.
    ours.close()
    os.setsid()  # Before the executor hears of it, since priorities are given by session.
    # No library has used these generators, or this would be no fork. The random module reseeds itself.
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    _rehearse()
    theirs.recv(1)  # The process in between has gone.
    return theirs


def _rehearse() -> None:
    """Does what every start does, so that the pages which that writes to have been copied by then."""
    json.loads(b'{"a": [1]}')
    exec("import os\ndef f(a=None): return f(a + 1)", {})
    (thread := threading.Thread()).start()
    thread.join()


def _stand_alone(mark: bytes) -> None:
    """Makes a fork as a spawned worker is."""
    # Until the executor has adopted it, and so sent its first frame, only the template's mark keeps it alive.
    control = _socket.socket(fileno=wire.CONTROL)
    control.recv(1, _socket.MSG_PEEK)
    control.detach()
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    name, _, value = mark.partition(b"=")
    ctypes.memmove(_libc.getenv(name), value, len(value))  # In place, since /proc shows only the first environment.
    os.environb[name] = value
