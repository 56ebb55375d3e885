"""Functions for the tests of CPUs, memory and GPUs."""

import os
import subprocess
import sys
import threading
import time

AT_IMPORT = {"cpus": sorted(os.sched_getaffinity(0)), "env": dict(os.environ), "nice": os.nice(0)}
held = []


def at_import():
    return {**AT_IMPORT, "pid": os.getpid()}


def family():
    """Starts a thread, a child and a daemon, and returns their ids with its own."""
    thread = threading.Thread(target=time.sleep, args=(600,), daemon=True)
    thread.start()
    child = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.run(["setsid", "sh", "-c", "sleep 600 >/dev/null & echo $!"], stdout=subprocess.PIPE)
    return [os.getpid(), thread.native_id, child.pid, int(daemon.stdout)]


def leak(mebibytes):
    held.append(b"x" * (mebibytes << 20))
    return os.getpid()


def spike(mebibytes):
    return len(b"x" * (mebibytes << 20))


def delegate(mebibytes):
    subprocess.run([sys.executable, "-c", f"import time; held = b'x' * ({mebibytes} << 20); time.sleep(600)"])


class Heavy:
    def __init__(self, mebibytes):
        leak(mebibytes)

    def __call__(self):
        return os.getpid()


def fail(message=None):
    if message:
        raise RuntimeError(message)
    return os.getpid()


def needs_torch():
    import torch

    return torch.zeros(1)
