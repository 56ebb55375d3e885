"""A cancel ends the programs that its call started, and no others."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import subprocess
import threading
from pathlib import Path

import pytest

from importable import sleep
from waiting import TIMEOUT, until


def sleeper(pid_file):
    """Returns a shell command whose grandchild writes its pid to a file, and sleeps."""
    return f"sh -c 'echo $$ > {pid_file}; exec sleep 600' | cat"


def pid_in(pid_file):
    return int(until(lambda: pid_file.exists() and pid_file.read_text()))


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


LAUNCHERS = {
    "run": lambda pid_file: subprocess.run(sleeper(pid_file), shell=True),
    "system": lambda pid_file: os.system(sleeper(pid_file)),
    "popen": lambda pid_file: os.popen(sleeper(pid_file)).read(),
    "spawn": lambda pid_file: os.waitpid(os.posix_spawnp("sh", ["sh", "-c", sleeper(pid_file)], os.environ), 0),
    "ignores SIGTERM": lambda pid_file: os.system("trap '' TERM; " + sleeper(pid_file)),
    "process": lambda pid_file: join(multiprocessing.get_context("fork").Process(target=sleep, args=[pid_file])),
    "thread": lambda pid_file: join(threading.Thread(target=os.system, args=[sleeper(pid_file)])),
    "thread pool": lambda pid_file: in_pool(concurrent.futures.ThreadPoolExecutor(), os.system, sleeper(pid_file)),
    "process pool": lambda pid_file: in_pool(concurrent.futures.ProcessPoolExecutor(1), sleep, pid_file),
}


@pytest.fixture(scope="module")
def runner(cluster):
    @cluster.function(min_replicas=1, max_replicas=1)
    class Runner:
        def __init__(self):
            self.helpers = [subprocess.Popen(["sleep", "600"])]

        def __call__(self, way=None, pid_file=None):
            if way:
                LAUNCHERS[way](pid_file)
            self.helpers.append(subprocess.Popen(["sleep", "600"]))
            return [helper.poll() for helper in self.helpers]

    return Runner.options(timeout=TIMEOUT)


@pytest.mark.parametrize("way", LAUNCHERS)
def test_a_cancel_ends_the_program_and_spares_earlier_helpers(runner, tmp_path, way):
    before, future = runner.submit(), runner.submit(way, tmp_path / "pid")
    program = pid_in(tmp_path / "pid")
    future.cancel()
    until(lambda: not is_running(program))
    assert runner() == [None] * (len(before.result()) + 1)


@pytest.mark.parametrize("kind", ["threads", "async", "executor"])
def test_a_cancel_spares_the_programs_of_other_calls(cluster, tmp_path, kind):
    def run(pid_file):
        return subprocess.run(sleeper(pid_file), shell=True).returncode

    async def run_later(pid_file):
        return await (await asyncio.create_subprocess_shell(sleeper(pid_file))).wait()

    async def run_in_executor(pid_file):
        return await asyncio.get_running_loop().run_in_executor(None, run, pid_file)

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
    def batched(pid_files):
        script = f"echo $$ > {pid_files[0]}; until [ -e {pid_files[0]}.go ]; do sleep 0.01; done"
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

        def __call__(self, pid_file):
            self.wanted.set()
            self.supervisor.join()
            self.pool.submit(abs, -1).result()
            if pid_file:
                try:
                    LAUNCHERS["ignores SIGTERM"](pid_file)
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
