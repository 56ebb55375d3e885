"""A cancel ends the programs that its call started, and no others."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

from waiting import TIMEOUT, until


def sleeper(note):
    """Returns a shell command whose grandchild writes its pid to a file, and sleeps."""
    return f"sh -c 'echo $$ > {note}; exec sleep 600' | cat"


def sleep(note):
    Path(note).write_text(str(os.getpid()))
    time.sleep(600)


def pid_in(note):
    return int(until(lambda: note.exists() and note.read_text()))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def join(worker):
    worker.start()
    worker.join()


def in_pool(pool, *task):
    with pool:
        pool.submit(*task).result()


WAYS = {
    "run": lambda note: subprocess.run(sleeper(note), shell=True),
    "system": lambda note: os.system(sleeper(note)),
    "popen": lambda note: os.popen(sleeper(note)).read(),
    "spawn": lambda note: os.waitpid(os.posix_spawnp("sh", ["sh", "-c", sleeper(note)], os.environ), 0),
    "deaf": lambda note: os.system("trap '' TERM; " + sleeper(note)),
    "process": lambda note: join(multiprocessing.get_context("fork").Process(target=sleep, args=[note])),
    "thread": lambda note: join(threading.Thread(target=os.system, args=[sleeper(note)])),
    "thread pool": lambda note: in_pool(concurrent.futures.ThreadPoolExecutor(), os.system, sleeper(note)),
    "process pool": lambda note: in_pool(concurrent.futures.ProcessPoolExecutor(1), sleep, note),
}


@pytest.fixture(scope="module")
def runner(cluster):
    @cluster.function(min_replicas=1, max_replicas=1)
    class Runner:
        def __init__(self):
            self.helpers = [subprocess.Popen(["sleep", "600"])]

        def __call__(self, way=None, note=None):
            if way:
                WAYS[way](note)
            self.helpers.append(subprocess.Popen(["sleep", "600"]))
            return [helper.poll() for helper in self.helpers]

    return Runner.options(timeout=TIMEOUT)


@pytest.mark.parametrize("way", WAYS)
def test_a_cancel_ends_the_program_and_spares_earlier_helpers(runner, tmp_path, way):
    before, future = runner.submit(), runner.submit(way, tmp_path / "pid")
    program = pid_in(tmp_path / "pid")
    future.cancel()
    until(lambda: not is_running(program))
    assert runner() == [None] * (len(before.result()) + 1)


@pytest.mark.parametrize("kind", ["threads", "async", "executor"])
def test_a_cancel_spares_the_programs_of_other_calls(cluster, tmp_path, kind):
    def run(note):
        return subprocess.run(sleeper(note), shell=True).returncode

    async def run_later(note):
        return await (await asyncio.create_subprocess_shell(sleeper(note))).wait()

    async def run_in_executor(note):
        return await asyncio.get_running_loop().run_in_executor(None, run, note)

    target = {"threads": run, "async": run_later, "executor": run_in_executor}[kind]
    function = cluster.function(target, name="pair", concurrency=2, max_replicas=1)
    futures = [function.submit(tmp_path / name) for name in "ab"]
    cancelled, other = (pid_in(tmp_path / name) for name in "ab")
    futures[0].cancel()
    until(lambda: not is_running(cancelled))
    third = function.submit(tmp_path / "c")  # It has room only once the cancelled call has ended.
    pid_in(tmp_path / "c")
    assert is_running(other)
    os.kill(other, 9)
    assert futures[1].result(TIMEOUT) == 0
    third.cancel()


def test_a_batchs_program_ends_when_all_of_its_calls_are_cancelled(cluster, tmp_path):
    @cluster.function(batch_size=2, batch_wait=TIMEOUT, max_replicas=1)
    def batched(notes):
        script = f"echo $$ > {notes[0]}; until [ -e {notes[0]}.go ]; do sleep 0.01; done"
        return [subprocess.run(["sh", "-c", script]).returncode] * 2

    for name, cancels in ("half", 1), ("all", 2):
        futures = [batched.submit(tmp_path / name) for _ in range(2)]
        program = pid_in(tmp_path / name)
        for future in futures[:cancels]:
            future.cancel()
        if cancels == 1:
            (tmp_path / "half.go").touch()
            assert futures[1].result(TIMEOUT) == 0
        until(lambda: not is_running(program))


def test_a_cancel_spares_what_the_constructors_pool_and_thread_start_during_the_call(cluster, tmp_path):
    @cluster.function(min_replicas=1, max_replicas=1)
    class Service:
        def __init__(self):
            self.pool = concurrent.futures.ProcessPoolExecutor(1)  # It starts its process at the first task.
            self.wanted, self.supervisor = threading.Event(), threading.Thread(target=self.supervise, daemon=True)
            self.supervisor.start()

        def supervise(self):
            self.wanted.wait()
            self.helper = subprocess.Popen(["sleep", "600"])

        def __call__(self, note):
            self.wanted.set()
            self.supervisor.join()
            self.pool.submit(abs, -1).result()
            if note:
                try:
                    WAYS["deaf"](note)
                finally:
                    self.cleaned = subprocess.run(["true"]).returncode
            return self.helper.poll(), self.cleaned, self.pool.submit(abs, -2).result()

    future = Service.submit(tmp_path / "pid")
    program = pid_in(tmp_path / "pid")
    future.cancel()
    until(lambda: not is_running(program))
    assert Service.options(timeout=TIMEOUT)(None) == (None, 0, 2)


def test_os_system_gives_what_it_gives_at_home(cluster):
    def statuses():
        os.putenv("STATUS", "7")
        try:
            return [os.system(command) for command in ("true", "exit $STATUS", "kill -9 $$", b"exit 1", Path("true"))]
        finally:
            os.unsetenv("STATUS")

    assert cluster.function(statuses)() == statuses()
