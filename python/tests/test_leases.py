"""Calls that go straight to a worker on the same machine keep every promise of those that go through a scheduler."""

import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest

import hotpin
from waiting import TIMEOUT, await_replicas, summary, until


def is_leased():
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.endswith("_worker/leases.py"):
        frame = frame.f_back
    return frame is not None


def apply(action=is_leased, *args, **kwargs):
    return action(*args, **kwargs)


def leased(function):
    """Returns the function once its next call will be on a lease."""

    def start_afresh():
        function._find_session()._leases.pop(function.name, None)  # Earlier losses of leases put off the next.
        return any(function() for _ in range(50))

    until(lambda: function() or start_afresh())
    return function


def note(path, then=lambda: None):
    """Records a run, and whether it was leased."""
    with open(path, "a") as runs:
        print(is_leased(), file=runs)
    return then()


def runs(path):
    return [line == "True" for line in path.read_text().split()] if path.exists() else []


def hang_and_note_end(path):
    try:
        note(path, lambda: time.sleep(TIMEOUT))
    finally:
        note(path)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def deploy(cluster, request):
    names = []

    def deploy(target=apply, name="f", **options):
        names.append(f"{name}-{request.node.originalname[:60]}")
        return cluster.function(target, name=names[-1], **{"min_replicas": 1, "max_replicas": 1, **options})

    yield deploy
    for name in set(names):
        cluster.delete(name)


@pytest.fixture(scope="module")
def f(cluster):
    return cluster.function(apply, min_replicas=1, max_replicas=1, retries=1)


def echo(*args, **kwargs):
    return is_leased(), args, kwargs


@pytest.mark.parametrize(
    "value", [None, 2**70, "text\ud800", b"", b"x" * 70_000, b"y" * (3 << 20), {"a": (1, {2})}], ids=type
)
def test_values_arrive_as_they_were(f, value):
    assert leased(f)(echo, value, named=value) == (True, (value,), {"named": value})


@pytest.mark.parametrize("length", [10, 20_000, 300_000])
def test_an_array_is_writable_and_a_result_never_changes(f, length):
    def double(array):
        array *= 2
        return is_leased(), array

    array = numpy.arange(length)
    results = [leased(f)(double, array + n) for n in range(3)]
    for n, (was_leased, result) in enumerate(results):
        result += 1
        assert was_leased and (result == 2 * (array + n) + 1).all()


def test_a_write_to_a_futures_result_does_not_reach_a_call_that_is_given_the_future(f):
    future = leased(f).submit(numpy.zeros, 20_000)
    future.result()[:] = 1
    assert f(numpy.sum, future) == 0


def test_a_function_may_close_its_descriptors(deploy):
    assert leased(deploy(retries=0))(lambda: os.closerange(8, 256) or is_leased())


def test_a_signal_handlers_exception_reaches_the_caller_and_cancels_the_call(f, tmp_path):
    def alarm(*_):
        raise TimeoutError("the caller's own")

    def interrupt():
        until(lambda: runs(tmp_path / "runs"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, alarm)
    try:
        threading.Thread(target=interrupt).start()
        with pytest.raises(TimeoutError, match="the caller's own"):
            leased(f)(hang_and_note_end, tmp_path / "runs")
    finally:
        signal.signal(signal.SIGUSR1, before)
    until(lambda: runs(tmp_path / "runs") == [True, True])


def test_a_cancel_reaches_only_the_requests_of_its_own_call(deploy, f, tmp_path):
    inner, gate = deploy(concurrency=2).options(key="not leased"), tmp_path / "gate"

    def wait_at_gate():
        until(gate.exists)
        (tmp_path / "finished").write_text(str(hotpin.context().cancelled))

    assert leased(f)(lambda: inner.submit(wait_at_gate) and is_leased())
    future = f.submit(lambda: inner(note, tmp_path / "cancelled", lambda: (
        until(lambda: hotpin.context().cancelled), note(tmp_path / "cancelled")
    )))
    until(lambda: runs(tmp_path / "cancelled"))
    future.cancel()
    until(lambda: len(runs(tmp_path / "cancelled")) == 2)
    gate.touch()
    assert until(lambda: runs(tmp_path / "finished")) == [False]


def test_values_that_do_not_fit_a_packet_go_through_the_scheduler(f):
    pieces = [bytes([n]) * 60_000 for n in range(4)]
    assert leased(f)(echo, *pieces) == (False, tuple(pieces), {})
    assert leased(f)(lambda: [numpy.ones(9000) for _ in range(3)] + [b"x" * 90_000])[2].sum() == 9000


def test_a_call_that_needs_more_goes_through_the_scheduler(cluster, f):
    assert not leased(f).options(key="a")()
    assert leased(f)(echo, cluster.put([1])) == (False, ([1],), {})


def test_a_call_needs_neither_scheduler_nor_executor(cluster, f):
    members = [member["pid"] for member in cluster.status()["members"] if member["tier"] in ("scheduler", "executor")]
    leased(f)
    try:
        for pid in members:
            os.kill(pid, signal.SIGSTOP)
        assert f.options(timeout=1)()
    finally:
        for pid in members:
            os.kill(pid, signal.SIGCONT)


def test_an_exception_has_its_traceback_and_no_secret(deploy, tmp_path):
    def fail():
        raise KeyError(os.environ["API_KEY"])

    f = leased(deploy(env={"API_KEY": "hunter2-hunter2"}))
    with pytest.raises(KeyError) as raised:
        f(note, tmp_path / "runs", fail)
    assert "hunter2" not in str(raised.value) and "in fail" in raised.value.remote_traceback
    assert runs(tmp_path / "runs") == [True]


def test_a_crash_spends_a_retry(f, tmp_path):
    assert leased(f)(note, tmp_path / "once", lambda: hotpin.context().attempt or die()) == 1
    assert runs(tmp_path / "once") == [True, False]
    with pytest.raises(hotpin.Crashed, match=r"attempt 2 of 2"):
        leased(f)(note, tmp_path / "always", die)
    assert runs(tmp_path / "always") == [True, False]


def test_with_no_retries_a_crash_says_why_and_a_call_that_did_not_start_is_spared(deploy, tmp_path):
    f = leased(deploy(retries=0))
    with pytest.raises(hotpin.Crashed, match=r"attempt 1 of 1 \(retries is 0\): its worker .*SIGKILL"):
        f(note, tmp_path / "runs", die)
    assert runs(tmp_path / "runs") == [True]

    worker = leased(f)(os.getpid)
    os.kill(worker, signal.SIGSTOP)
    until(lambda: Path(f"/proc/{worker}/stat").read_text().split()[2] == "T")
    unread = f.submit(lambda: hotpin.context().attempt)
    os.kill(worker, signal.SIGKILL)
    assert unread.result(TIMEOUT) == 0


def test_the_functions_timeout_ends_a_call_and_not_a_busy_lease(deploy, tmp_path):
    f = leased(deploy(timeout="500ms"))
    assert len({f(lambda: time.sleep(0.02) or os.getpid()) for _ in range(40)}) == 1
    with pytest.raises(hotpin.TimedOut, match="ran past its timeout"):
        leased(f)(note, tmp_path / "runs", lambda: time.sleep(TIMEOUT))
    assert runs(tmp_path / "runs") == [True]


def test_a_calls_timeout_is_told_to_the_function_and_cancels_it(f, tmp_path):
    assert 50 < leased(f).options(timeout=60)(lambda: is_leased() and hotpin.context().time_left) <= 60
    with pytest.raises(hotpin.TimedOut, match="timeout of 0.5s"):
        leased(f).options(timeout=0.5)(hang_and_note_end, tmp_path / "runs")
    until(lambda: runs(tmp_path / "runs") == [True, True])


def test_a_cancel_reaches_the_function(f, tmp_path):
    future = leased(f).submit(hang_and_note_end, tmp_path / "runs")
    until(lambda: runs(tmp_path / "runs"))
    assert future.cancel()
    until(lambda: runs(tmp_path / "runs") == [True, True])


def test_an_awaited_call_is_leased(f):
    async def ask():
        return any([await f.submit() for _ in range(200)])

    until(lambda: asyncio.run(ask()))


def test_calls_of_one_replica_run_in_the_order_that_they_were_made(f):
    for _ in range(5):
        futures = [leased(f).submit(time.monotonic_ns)] + [f.submit(time.monotonic_ns) for _ in range(20)]
        last = f(time.monotonic_ns)
        times = [future.result() for future in futures] + [last]
        assert times == sorted(times)


def test_a_holder_cannot_keep_the_replica_from_others(cluster, f):
    done = threading.Event()

    def hog():
        while not done.is_set():
            f()

    leased(f)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        hogging = pool.submit(hog)
        try:
            assert [f.options(key="other", timeout=TIMEOUT)(abs, -n) for n in range(20)] == list(range(20))
            assert cluster.result(cluster.enqueue(f, abs, -1)) == 1
        finally:
            done.set()
        hogging.result()


def test_the_first_call_after_a_redeploy_or_a_delete_sees_it(cluster):
    for version in range(4):
        f = cluster.function(lambda action=is_leased, version=version: action() and [version], name="versions")
        assert f(lambda: True) == [version]
        leased(f)
    cluster.delete("versions")
    with pytest.raises(hotpin.FunctionNotFound):
        f()


def test_a_function_leases_another_and_cancels_what_it_has_asked_for(deploy, f, tmp_path):
    def outer(*args):
        return leased(f)(*args)

    caller = deploy(outer, concurrency=2)
    assert caller(echo, 1) == (True, (1,), {})
    future = caller.submit(hang_and_note_end, tmp_path / "runs")
    until(lambda: runs(tmp_path / "runs"))
    future.cancel()
    until(lambda: runs(tmp_path / "runs") == [True, True])


def test_a_forked_child_does_not_use_its_parents_lease(f):
    leased(f)
    if not (child := os.fork()):
        os._exit(0 if f(echo, "child") == (False, ("child",), {}) else 1)
    assert [f(abs, -n) for n in range(200)] == list(range(200))
    assert os.waitpid(child, 0)[1] == 0


def test_a_client_that_shares_nothing_takes_no_lease(deploy, monkeypatch):
    f = deploy()
    monkeypatch.setenv("HOTPIN_SAME_HOST", "0")
    assert not any(f() for _ in range(50))


def test_max_calls_still_counts_each_call(deploy):
    f = deploy(lambda _=None: os.getpid(), max_calls=25)
    pids = [f() for _ in range(30)] + list(f.map(range(45)))
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [25, 25, 25]


def test_leased_calls_are_counted_and_an_idle_holder_lets_the_function_scale_to_zero(up):
    home = up()
    with home.connect() as cluster:
        f = cluster.function(apply, idle_timeout="1s")
        assert sum(f() for _ in range(1000)) > 500
        with pytest.raises(ZeroDivisionError):
            f(lambda: 1 / 0)
        until(lambda: (home.calls("apply", "ok"), home.calls("apply", "raised")) == (1000, 1))
        await_replicas(cluster, "apply", 0)


def test_callers_that_outnumber_the_leases_add_replicas(cluster, deploy):
    f, done = leased(deploy(max_replicas=3)), threading.Event()

    def keep_calling():
        while not done.is_set():
            f(time.sleep, 0.02)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(keep_calling) for _ in range(6)]
        try:
            until(lambda: len(summary(cluster, f.name)["replicas"]) == 3)
        finally:
            done.set()
        assert [caller.result() for caller in callers] == [None] * 6


def test_a_drain_lets_a_leased_call_end_and_a_lost_executor_spends_a_retry(up, tmp_path):
    home, gate = up("--executors=3"), tmp_path / "gate"
    with home.connect() as cluster:
        f = cluster.function(apply, min_replicas=1, max_replicas=1, retries=1)

        def start_and_find_executor(path):
            future = leased(f).submit(note, path, lambda: until(gate.exists))
            until(lambda: runs(path))
            [node] = [each["node"] for each in summary(cluster, "apply")["replicas"] if each["state"] == "ready"]
            return future, next(member for member in cluster.status()["members"] if member["name"] == node)

        future, executor = start_and_find_executor(tmp_path / "drained")
        os.kill(executor["pid"], signal.SIGTERM)
        until(lambda: any(member["state"] == "draining" for member in cluster.status()["members"]))
        gate.touch()
        assert future.result(TIMEOUT) and runs(tmp_path / "drained") == [True]

        gate.unlink()
        until(lambda: executor["pid"] not in [member["pid"] for member in cluster.status()["members"]])
        future, executor = start_and_find_executor(tmp_path / "lost")
        os.kill(executor["pid"], signal.SIGKILL)
        until(lambda: runs(tmp_path / "lost") == [True, False])
        gate.touch()
        assert future.result(TIMEOUT)
