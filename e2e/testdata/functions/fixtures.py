"""Functions for the whole-cluster tests. A gate is a path: they wait for it to exist, and leave notes beside it."""

import asyncio
import os
import signal
import subprocess
import sys
import time


def note(gate, what):
    with open(f"{gate}.{what}", "a") as notes:
        notes.write(f"{os.getpid()}\n")


def echo(value=None):
    return value


def work(task):
    """Returns a number as it is, and waits at a gate."""
    if isinstance(task, str):
        note(task, "started")
        while not os.path.exists(task):
            time.sleep(0.02)
        return os.getpid()
    return task


def needy(gate):
    """Waits at a gate, and then needs its own files, the store, another function and a job."""
    import hotpin

    work(gate)
    os.stat(__file__)
    cluster = hotpin.current()
    cluster.kv["needed"] = 1
    stored, called = cluster.kv["needed"], cluster.lookup("echo")(2)
    return [stored, called, cluster.result(cluster.enqueue("counted", f"{gate}.runs", 3))]


def nap(seconds):
    time.sleep(seconds)
    return os.getpid()


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))


def counted(gate, n):
    with open(gate, "a") as runs:
        runs.write(f"{n}\n")
    return n


def fail(message):
    raise ValueError(message)


def die(how, gate=None):
    if gate:
        note(gate, "started")
    print("last words")
    if how == "segv":
        os.kill(os.getpid(), signal.SIGSEGV)
    os._exit(how)


def die_on(task):
    if task == "die":
        os._exit(9)
    return task


def obey(order):
    import hotpin

    do, gate = order["do"], order["gate"]
    if gate:
        with open(f"{gate}.started", "a") as notes:
            notes.write(f"{order['n']}\n")
    if do == "path":
        caller = os.path.basename(sys._getframe(1).f_code.co_filename)
        return {"runs.py": "run", "leases.py": "lease"}.get(caller, "single")
    if do == "raise":
        raise ValueError("as asked")
    if do == "crash" or (do == "crash once" and not hotpin.context().attempt):
        os._exit(9)
    while do == "wait" and not os.path.exists(gate):
        time.sleep(0.02)
    return order["n"]


def environment(name):
    return os.environ.get(name)


DEVICE_AT_IMPORT = os.environ.get("CUDA_VISIBLE_DEVICES")


def device(gate):
    work(gate)
    return DEVICE_AT_IMPORT


def spawn():
    """Starts a child, a daemon in a session of its own, and one with nothing left to show its origin."""
    plain = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.run(["setsid", "sh", "-c", "sleep 600 >/dev/null & echo $!"], stdout=subprocess.PIPE)
    bare = subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True)
    return [os.getpid(), plain.pid, int(daemon.stdout), bare.pid]


def shout(mebibytes):
    for _ in range(mebibytes * 16):
        os.write(1, os.urandom(32768))
        sys.stderr.write("x" * 32767 + "\n")
    return sys.stdin.read() or "still here"


def fork_and_return(n):
    child = os.fork()
    if child == 0:
        return "from the child"
    os.waitpid(child, 0)
    return n


async def later(value):
    await asyncio.sleep(0)
    return value


class Counter:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return [self.calls, sys.implementation.name]


def steady(n):
    time.sleep(0.002)
    return n
