import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import hotpin
from hotpin._client import connection, dial, socket_link
from waiting import TIMEOUT, until


def scheduler_pids(cluster):
    return [member["pid"] for member in cluster.status()["members"] if member["tier"] == "scheduler"]


def has_stopped(pid):
    """The other threads go on serving until the one that takes a SIGSTOP has had a CPU."""
    try:
        return all("(stopped)" in status.read_text() for status in Path(f"/proc/{pid}/task").glob("*/status"))
    except OSError:  # A thread has just ended.
        return False


def test_connecting_says_what_is_wrong(home):
    with pytest.raises(hotpin.Unavailable, match="no cluster is running"):
        hotpin.connect()
    with pytest.raises(hotpin.Invalid, match="use curve://"):
        hotpin.connect("tcp://head.invalid:7470", token="t")
    endpoint = home.cluster_file()
    with pytest.raises(hotpin.Unauthorized, match="refused the token"):
        hotpin.connect(endpoint["address"], token="wrong")
    with pytest.raises(hotpin.Error, match="scheduler"):
        hotpin.connect(endpoint["monitors"][0], token=endpoint["token"])
    hotpin.connect(endpoint["address"].removeprefix("tcp://"), token=endpoint["token"]).close()
    with pytest.raises(hotpin.Unavailable, match="unknown flag: --thread"):
        hotpin.local(thread=1)


def test_curve(up):
    documented = "22d2a867aa6a5a039016742e1f424ea1f1ab054c3ffef2b0f56e1042b1fc9bfe"
    assert connection.derive("example-token", "hotpin curve client").hex() == documented
    home = up("--bind=0.0.0.0", "--advertise=127.0.0.1")
    endpoint = home.cluster_file()
    assert endpoint["address"].startswith("curve://")
    with home.connect() as cluster:
        assert cluster.function(len)("abc") == 3
    with pytest.raises(hotpin.Error, match="check the token"):
        hotpin.connect(endpoint["address"], token="wrong")


def test_calls_move_to_another_scheduler(up):
    with up("--schedulers=4").connect() as cluster:
        nap = cluster.function(lambda n: time.sleep(0.002) or n, name="nap", max_replicas=2)
        for sent in signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP:
            address = str(cluster._session.link._connections[-1].address)
            [pid] = until(lambda: [m["pid"] for m in cluster.status()["members"] if m["address"] == address])
            for n, result in enumerate(nap.map(range(800))):
                assert result == n
                if n == 100:
                    os.kill(pid, sent)


def test_a_dead_cluster_fails_every_kind_of_wait(up, monkeypatch):
    home = up()
    endpoint = home.cluster_file()
    monkeypatch.setattr(socket_link, "_OUTAGE_TIMEOUT", 0.1)
    with home.connect() as cluster:
        sleep = cluster.function(time.sleep, max_replicas=1, max_queue=1)
        futures, stream = [sleep.submit(600) for _ in range(20)], sleep.stream(600)
        home.hotpin("down", "--timeout=0s")
        for future in futures:
            assert isinstance(future.exception(TIMEOUT), hotpin.Unavailable)
        with pytest.raises(hotpin.Error):
            next(stream)
        with pytest.raises(hotpin.Unavailable, match="nothing answers"):
            sleep(0)
    with pytest.raises(hotpin.Unavailable, match="nothing answers"):
        hotpin.connect(endpoint["address"], token=endpoint["token"])


def test_a_frozen_scheduler_is_not_waited_for(up, monkeypatch):
    home = up("--heartbeat-timeout=10m")  # So that nothing replaces it.
    monkeypatch.setattr(connection, "_HEARTBEAT_TIMEOUT", 2_000)
    with home.connect() as cluster:
        size, [scheduler] = cluster.function(len), scheduler_pids(cluster)
        os.kill(scheduler, signal.SIGSTOP)
        try:
            until(lambda: has_stopped(scheduler))
            monkeypatch.setattr(dial, "_TIMEOUT", 0.1)
            monkeypatch.setattr(socket_link, "_OUTAGE_TIMEOUT", 0.1)
            assert "may or may not have been carried out" in str(size.submit("").exception(TIMEOUT))
        finally:
            monkeypatch.undo()
            os.kill(scheduler, signal.SIGCONT)
        assert size("ab") == 2


def test_closing_ends_what_is_pending_and_keeps_what_is_done():
    with hotpin.local() as cluster:
        run = cluster.function(lambda f, argument: f(argument), name="run")
        large = [run.submit(bytes, 100_000) for _ in range(12)]
        assert [future.exception(TIMEOUT) for future in large] == [None] * 12
        for lost in large[:6]:
            lost._kept.key += "-lost"
        undeletable = [cluster.put(n) for n in range(12)]
        for ref in undeletable:
            ref.key = ""
        pending = run.submit(time.sleep, 600)
        dependent, members = run.submit(abs, pending), [member["pid"] for member in cluster.status()["members"]]
    assert [len(future.result()) for future in large[6:]] == [100_000] * 6
    with pytest.raises(hotpin.NotFound, match="-lost"):
        large[0].result()
    assert all("is closed" in str(future.exception(TIMEOUT)) for future in (pending, dependent, run.submit(abs, 0)))
    assert not any(os.path.exists(f"/proc/{pid}") for pid in members)


NOTEBOOK = """
import pathlib, sys, time, hotpin
marks = pathlib.Path(sys.argv[1])
cluster = hotpin.connect()

@cluster.function
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)

@cluster.function
def endless(_):
    try:
        (marks / "started").touch()
        time.sleep(600)
    finally:
        (marks / "stopped").touch()

for wait in (endless, lambda x: endless.submit(x).result(),
             lambda x: [*endless.map(x)], lambda x: [*endless.stream(x)]):
    try:
        wait([0])
    except KeyboardInterrupt:
        print(fib(3), flush=True)
        input()
"""


def test_ctrl_c_cancels_and_the_connection_carries_on(home, tmp_path):
    interruptible = dict(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), stdin=subprocess.PIPE)
    with home.python("-c", NOTEBOOK, tmp_path, **interruptible) as notebook:
        for _ in range(4):
            until((tmp_path / "started").exists)
            notebook.send_signal(signal.SIGINT)
            assert notebook.stdout.readline() == "2\n"
            until((tmp_path / "stopped").exists)
            for mark in ("started", "stopped"):
                (tmp_path / mark).unlink()
            print(file=notebook.stdin, flush=True)
    assert notebook.returncode == 0


def test_closing_ends_every_call_that_a_full_queue_has_held_back():
    with hotpin.local() as cluster:
        f = cluster.function(time.sleep, name="sleep", max_replicas=1, max_queue=1)
        futures = [f.submit(TIMEOUT) for _ in range(3000)]
        until(lambda: len(f._find_session().backlog("sleep")._waiting) > 2000)
    assert all(isinstance(future.exception(TIMEOUT), hotpin.Unavailable) for future in futures)
