import concurrent.futures
import multiprocessing
import os
import signal
import time

import pytest

import hotpin
from conftest import write_files
from waiting import TIMEOUT, until


@pytest.fixture(scope="module")
def cluster(home):
    with home.connect() as cluster:
        yield cluster


PROGRAM = """
import concurrent.futures, sys
import helper, hotpin

offset = None

def prepare(value):
    global offset
    offset = value

def work(n):
    if n < 0:
        raise ValueError("negative")
    import late
    return helper.triple(n) + offset

if __name__ == "__main__":
    with eval(sys.argv[1])(2, initializer=prepare, initargs=[100]) as pool:
        print(list(pool.map(work, range(5))), list(pool.map(work, range(5), chunksize=2)))
        futures = [pool.submit(work, n=n) for n in (1, -1)]
    print(futures[0].result(), repr(futures[1].exception()), type(futures[1].exception()))
    eval(sys.argv[1])(1).submit(helper.triple, 5).add_done_callback(lambda done: print("at exit", done.result()))
"""


def test_a_program_switches_in_one_line_with_no_cluster_running(tmp_path, empty_home):
    write_files(tmp_path, {"main.py": PROGRAM, "helper.py": "def triple(n): return 3 * n", "late.py": ""})
    theirs, ours = (
        empty_home.python(tmp_path / "main.py", pool).communicate()[0]
        for pool in ("concurrent.futures.ProcessPoolExecutor", "hotpin.Executor")
    )
    assert ours == theirs and "[100, 103, 106, 109, 112]" in ours and "at exit 15" in ours


def test_it_uses_an_open_cluster_and_leaves_nothing_there(cluster):
    with hotpin.Executor() as pool:
        assert pool.submit(lambda: 7).result() == 7 and len(cluster.status()["functions"]) == 1
    assert cluster.status()["functions"] == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(len, "")
    assert list(hotpin.Executor(1).map(abs, [-1, -2, -3])) == [1, 2, 3]
    until(lambda: cluster.status()["functions"] == [])


def test_ctrl_c_stops_running_tasks(cluster, tmp_path):
    def endless():
        (tmp_path / "started").touch()
        time.sleep(600)

    with pytest.raises(KeyboardInterrupt), hotpin.Executor(1) as pool:
        futures = [pool.submit(endless) for _ in range(5)]
        until((tmp_path / "started").exists)
        raise KeyboardInterrupt
    for future in futures:
        with pytest.raises(concurrent.futures.CancelledError):
            future.result(0)


INTERRUPTED = """
import concurrent.futures, time, hotpin
from concurrent.futures import FIRST_EXCEPTION

def endless():
    print("started", flush=True)
    time.sleep(600)

pool = hotpin.Executor(1)
futures = [pool.submit(endless) for _ in range(5)]
try:
    print("waiting", flush=True)
    while True:  # An interrupt that lands as concurrent.futures.wait begins can leave the futures locked.
        time.sleep(0.01)
except KeyboardInterrupt:
    concurrent.futures.wait(futures, return_when=FIRST_EXCEPTION)  # By then, the next task has been sent.
    pool.shutdown(cancel_futures=True)
"""


def test_ctrl_c_reaches_running_tasks_wherever_the_script_waits(home):
    terminal = dict(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), start_new_session=True)
    with home.python("-c", INTERRUPTED, **terminal) as script:
        try:
            assert {script.stdout.readline(), script.stdout.readline()} == {"started\n", "waiting\n"}
            os.killpg(script.pid, signal.SIGINT)
            assert script.wait(TIMEOUT) == 0
        finally:
            script.kill()


LARGE_GLOBAL = """
import os, hotpin

TABLE, model = list(range(100_000)), None

def start():
    global model
    model = "loaded"

def read(n):
    return os.getpid(), TABLE[n]

with hotpin.Executor(1, initializer=start, retries=0) as pool:
    before = [pool.submit(read, n).result() for n in (1, 2)]
    pool.submit(os._exit, 1).exception()
    pid, value = pool.submit(read, 3).result()
    print([value for _, value in before], value, pid != before[0][0])
    for factor in 1, 2:
        print(pool.submit(lambda: (model, factor)).result())

    def later():
        return factor

    print(pool.submit(later).result())
"""


def test_a_new_worker_gets_all_of_the_script_and_new_code_sees_its_changes(home):
    assert home.python("-c", LARGE_GLOBAL).communicate(timeout=TIMEOUT)[0].splitlines() == [
        "[1, 2] 3 True", "('loaded', 1)", "('loaded', 2)", "2",
    ]


def test_a_task_takes_its_arguments_as_they_are_at_submit(cluster):
    with hotpin.Executor(1) as pool:
        items, futures = [], []
        for n in range(20):
            items.append(n)
            futures += pool.submit(len, items), pool.submit(lambda: len(items))
        assert [future.result() for future in futures] == sorted([*range(1, 21)] * 2)
        stored = cluster.put([1, 2])
        assert pool.submit(max, stored, key=pool.submit(lambda: abs)).result() == 2
        assert "pass *refs" in str(pool.submit(len, [stored]).exception())
        assert "pass *futures" in str(pool.submit(len, futures).exception())


def test_what_only_a_child_can_inherit_is_refused_with_the_remedy(cluster):
    with hotpin.Executor(1, initializer=id, initargs=[multiprocessing.Lock()]) as pool:
        assert "use one from multiprocessing.Manager()" in str(pool.submit(abs, 1).exception())
