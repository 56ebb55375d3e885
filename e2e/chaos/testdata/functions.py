"""The functions that chaos calls. Each notes its runs in $CHAOS_DIR, and takes locks there that show who owns what."""

import fcntl
import functools
import json
import os
import signal
import sys
import time
from pathlib import Path

import hotpin

DIR = os.environ["CHAOS_DIR"]
locks = []


def note(name, text):
    file = os.open(f"{DIR}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{text}\n".encode())
    os.close(file)


@functools.cache
def note_path(module):
    """Notes the worker's module that has made a call, which tells whether that was in a run or on a lease."""
    note("paths", module)


def take_one(what, names):
    """Holds one of these locks until the process ends. There is one for each thing that can be owned."""
    for name in names * 2:  # One that was passed may have been freed as the next was taken.
        file = os.open(f"{DIR}/{os.environ['CHAOS_HOST']}.{name}.lock", os.O_RDWR | os.O_CREAT)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return locks.append(file)
        except BlockingIOError:
            os.close(file)
    who = f"pid {os.getpid()} on {os.environ['CHAOS_HOST']}"
    note("doubled", f"at {time.strftime('%T', time.gmtime())}, {who} was given {what} that another process had")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    while locks:  # If this replica is replaced, its executor adds a thread to stand in for the one that it holds.
        os.close(locks.pop())
    time.sleep(3600)


class Run:
    """One run of a job, whose argument is its number and then what each of its runs is to do."""

    def __init__(self, argument):
        self.number, *script = argument.split()
        self.padding = argument[len(argument.rstrip()):]
        self.act = script[0] if script in (["answer"], ["nest"]) else self.take_turn(script)
        self.note(self.act)

    def take_turn(self, script):
        turns = f"turns-{self.number}"
        note(turns, os.environ["CHAOS_HOST"])
        taken = len(Path(DIR, turns).read_text().split())
        return script[min(taken, len(script)) - 1]

    def note(self, what):
        process = f"{os.environ['CHAOS_HOST']}/{os.getpid()}"
        note("jobs", f"{self.number} {what} {time.time_ns()} {process} {os.environ.get('CHAOS_CODE', '-')}")

    def finish(self, seconds=0):
        try:
            result = self.perform(seconds)
        except Exception:
            self.note("raised")
            raise
        self.note("returned")
        return result + self.padding

    def perform(self, seconds):
        if self.act == "crash":
            die()
        if self.act == "raise":
            raise ValueError(f"job {self.number} raised")
        if self.act == "hang":
            hang()
        time.sleep(seconds)
        if self.act == "nest":
            return f"answer {self.number}, and enqueued {self.nest()}"
        return f"answer {self.number}"

    def nest(self):
        cluster, key = hotpin.current(), f"job/{self.number}/note"
        cluster.kv.set(key, self.number, ttl="5m")
        assert key in cluster.kv.keys(key)
        assert cluster.lookup("narrow")(self.number) == int(self.number)
        return cluster.enqueue("children", f"-{self.number} answer", key=f"-{self.number}")


def fail_if_broken(function):
    """The test breaks a function's constructor with a file, which says how it is to fail."""
    try:
        how = Path(f"{DIR}/{function}.broken").read_text()
    except FileNotFoundError:
        return
    note(f"{function}.failures", how)
    if how == "crash":
        die()
    raise OSError("the model is out of reach")


class Replica:
    def __init__(self):
        fail_if_broken(os.environ.get("CHAOS_FUNCTION"))
        if gpu := os.environ["CUDA_VISIBLE_DEVICES"]:
            take_one("a GPU", [f"gpu-{gpu}"])
        else:
            take_one("a thread", [f"thread-{n}" for n in range(int(os.environ["CHAOS_THREADS"]))])


class Answer(Replica):
    def __call__(self, call):
        if isinstance(call, str):
            return Run(call).finish()
        note("runs", call)
        note_path(Path(sys._getframe(1).f_code.co_filename).stem)
        if call % 500 == 0:
            time.sleep(0.2)  # So that faults find calls under way, and queues ask for replicas.
        return f"answer {call}"


class Courier(Replica):
    """Makes calls one after another, which are leased while their function has a replica on this node."""

    def __call__(self, function, calls):
        return [self.outcome(hotpin.Function(function), call) for call in calls]

    @staticmethod
    def outcome(function, call):
        try:
            return {"result": json.dumps(function(call))}
        except hotpin.Error as error:
            return {"code": type(error).__name__, "message": str(error)}


class Steady(Replica):
    def __call__(self, job):
        return Run(job).finish(0.01)


class Slow(Replica):
    def __call__(self, job):
        return Run(job).finish(0.08)


class Batch(Replica):
    def __call__(self, jobs):
        runs = [Run(job) for job in jobs]
        time.sleep(0.08)
        return [self.outcome(run) for run in runs]

    @staticmethod
    def outcome(run):
        try:
            return run.finish()
        except ValueError as error:
            return error


class Stream(Replica):
    def __call__(self, call):
        note("runs", call)
        for item in range(20):
            yield f"{call}/{item}"
            time.sleep(0.005)


class Widen(Replica):
    def __call__(self, call):
        return json.dumps(call).ljust(100_000).encode()  # Enough to stay on its node.


class Narrow(Replica):
    def __call__(self, wide):
        return json.loads(wide)


class Liar(Replica):
    def __call__(self, call):
        note("runs", call)
        return f"answer {call + 1}"


class Silent(Replica):
    def __call__(self, call):
        note("silent", call)
        time.sleep(3600)
