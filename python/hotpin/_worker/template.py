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

from . import imports, wire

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
        os._exit(1)  # A replica that is spawned will meet the same fault, and tell it.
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
        template.send(b"taken")
        template.close()
    requests.close()


def _import_libraries(file: str) -> bool:
    """Returns whether a fork is safe. If not it stops early, since other replicas are waiting to hear."""
    if sys.implementation.name != "cpython":
        return False
    sys.argv = [file]
    folder = os.path.dirname(os.path.abspath(file))
    sys.path.insert(0, folder)
    alone = _holdings()
    for module, names in imports.libraries(file):
        __import__(module, fromlist=names)
        if _holdings() != alone:
            break
    sys.path.remove(folder)
    safe = alone == _holdings() and alone[0] == 1 and not _ran_code_from(folder) and not _has_own_generator()
    if safe:
        gc.freeze()  # A collection in a replica would copy every page that it looked at.
    return safe


def _holdings() -> tuple[int, int, int, bool]:
    """Counts threads and children, which a fork loses, and descriptors and memory, which forks would share."""
    with open("/proc/self/maps", "rb") as maps:
        shared = maps.read().count(b" rw-s ")
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), shared, _has_children()


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _ran_code_from(folder: str) -> bool:
    """Reports whether a library has imported a file of the bundle."""
    return any(
        str(vars(module).get("__file__")).startswith(folder + os.sep) and not name.startswith(imports.SENT_LIBRARY)
        for name, module in list(sys.modules.items()) if type(module) is type(sys)
    )


def _has_own_generator() -> bool:
    """Reports a library's own source of random numbers. It may have been seeded on purpose, so it is not reseeded."""
    kinds: set[type] = set()
    reseeded: list[object] = []
    if random := sys.modules.get("random"):
        kinds |= _family(random.Random) - _family(random.SystemRandom)
        reseeded.append(random.random.__self__)
    if numpy := sys.modules.get("numpy.random"):
        kinds |= _family(numpy.RandomState) | _family(numpy.Generator) | _family(numpy.BitGenerator)
        reseeded += numpy.random.__self__, numpy.random.__self__._bit_generator
    return bool(kinds) and any(type(each) in kinds and each not in reseeded for each in gc.get_objects())


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))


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
    if numpy := sys.modules.get("numpy.random"):  # The random module reseeds itself.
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
