"""The functions that chaos calls. Each notes its runs in $CHAOS_DIR, and takes locks there that show who owns what."""

import fcntl
import os
import time

DIR = os.environ["CHAOS_DIR"]


def note(name, text):
    file = os.open(f"{DIR}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{text}\n".encode())
    os.close(file)


def take_one(what, names):
    """Holds one of these locks until the process ends. There is one for each thing that can be owned."""
    for name in names * 2:  # One that was passed may have been freed as the next was taken.
        file = os.open(f"{DIR}/{os.environ['CHAOS_HOST']}.{name}.lock", os.O_RDWR | os.O_CREAT)
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(file)
    note("doubled", f"pid {os.getpid()} on {os.environ['CHAOS_HOST']} was given {what} that another process had")


class Replica:
    def __init__(self):
        if gpu := os.environ["CUDA_VISIBLE_DEVICES"]:
            take_one("a GPU", [f"gpu-{gpu}"])
        else:
            take_one("a thread", [f"thread-{n}" for n in range(int(os.environ["CHAOS_THREADS"]))])


class Answer(Replica):
    def __call__(self, call):
        note("runs", call)
        if call % 500 == 0:
            time.sleep(0.2)  # So that faults find calls under way, and queues ask for replicas.
        return f"answer {call}"


class Stream(Replica):
    def __call__(self, call):
        note("runs", call)
        for item in range(20):
            yield f"{call}/{item}"
            time.sleep(0.005)


class Widen(Replica):
    def __call__(self, call):
        return str(call).ljust(100_000).encode()  # Enough to stay on its node.


class Narrow(Replica):
    def __call__(self, wide):
        return int(wide)


class Liar(Replica):
    def __call__(self, call):
        note("runs", call)
        return f"answer {call + 1}"


class Silent(Replica):
    def __call__(self, call):
        time.sleep(3600)
