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
from .import_profiler import ImportProfiler

_REQUESTS = wire.CALLS
_DESCRIPTORS = range(1, wire.DESCRIPTORS + 1)  # A worker's descriptors, from its standard output on.
_FDS = struct.Struct(f"{len(_DESCRIPTORS)}i")
_FORK_DELAY = 50  # Milliseconds that a fork has to load before the next is made, unless that is asked for.
_PR_SET_PDEATHSIG = _POLLIN = 1
_libc = ctypes.CDLL(None)
_libc.getenv.restype = ctypes.c_void_p


def serve() -> None:
    """Returns only in a process that is to be a replica, and has a worker's descriptors."""
    for reserved in range(_REQUESTS + 1, wire.DESCRIPTORS + 1):  # A library must not get these descriptors.
        os.dup2(_REQUESTS, reserved, inheritable=False)
    os.set_inheritable(_REQUESTS, False)
    requests = _socket.socket(fileno=os.dup(_REQUESTS))
    try:
        forkable = _import_libraries(os.fsdecode(requests.recv(4096)))
    except BaseException:
        os._exit(1)  # Replicas are then spawned. If the fault is the function's, they report it.
    requests.send(b"forks" if forkable else b"once")
    template = _keep_a_fork_ready() if forkable else None
    marker, rights, _, _ = requests.recvmsg(4096, _socket.CMSG_SPACE(_FDS.size))
    if not marker:
        os._exit(0)
    for fd, place in zip(_FDS.unpack(rights[0][2]), _DESCRIPTORS):
        os.dup2(fd, place)
        os.close(fd)
    if template:
        requests.send(b"%d" % os.getpid())
        _detach_from_template(marker)
        try:
            template.send(b"taken")
        except ConnectionError:
            pass  # The template has died, and this replica no longer needs it.
        template.close()
    requests.close()


def _import_libraries(file: str) -> bool:
    """Imports the libraries, and returns whether forking is safe. If not it stops early, since replicas are waiting."""
    if sys.implementation.name != "cpython" or len(os.listdir("/proc/self/task")) > 1:
        return False
    bundle = os.getcwd()
    path, cwd = load.prepare(file), os.getcwd()
    watch, profiler, reason = fork_safety.ProcessWatch(), ImportProfiler(), None
    for module, names in preload.libraries(path):
        profiler.import_module(module, names)
        if change := watch.change():
            reason = f"importing {module} {change}"
            break
    watch.end()
    if os.getcwd() != cwd:
        raise OSError("the function's file can no longer be found")
    if not reason:
        change = fork_safety.find_shared_state(bundle)
        reason = f"a library {change}" if change else profiler.find_effect()
    if reason:
        print(f"Each replica will do its own imports, since {reason}", file=sys.stderr)
    else:
        gc.freeze()  # A collection in a replica would copy every page that it looked at.
    return not reason


def _keep_a_fork_ready() -> _socket.socket:
    """Forks ahead of need, to make starts quick. It returns only in each fork, with a socket to the template."""
    while True:
        ours, theirs = _socket.socketpair()
        if not (intermediate := os.fork()):
            break
        theirs.close()
        os.waitpid(intermediate, 0)
        ours.send(b"!")
        if not ours.recv(16):
            os._exit(0)
        ours.close()
        _libc.poll((ctypes.c_int * 2)(_REQUESTS, _POLLIN), 1, _FORK_DELAY)  # The user may have a select.py.
    if os.fork():
        os._exit(0)  # This makes the fork a child of the executor, which is a subreaper.
    ours.close()
    os.setsid()  # The executor gives priorities by session, so this comes before it learns of the fork.
    # No library has used these generators, or this would be no fork. The random module reseeds itself.
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    _touch_pages()
    theirs.recv(1)  # The template writes once the intermediate process has exited.
    return theirs


def _touch_pages() -> None:
    """Does what every start does, so that the pages which that writes to have been copied by then."""
    json.loads(b'{"a": [1]}')
    exec("import os\ndef f(a=None): return f(a + 1)", {})
    (thread := threading.Thread()).start()
    thread.join()


def _detach_from_template(marker: bytes) -> None:
    """Gives a fork what a spawned worker has: a death signal, and its own marker in the environment."""
    # Until the executor has adopted it, and so sent its first frame, only the template's marker keeps it alive.
    control = _socket.socket(fileno=wire.CONTROL)
    control.recv(1, _socket.MSG_PEEK)
    control.detach()
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    name, _, value = marker.partition(b"=")
    ctypes.memmove(_libc.getenv(name), value, len(value))  # /proc shows only the original environment's memory.
    os.environb[name] = value
