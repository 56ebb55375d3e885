import asyncio
import concurrent.futures
import os
import time

import numpy as np
import pytest

import hotpin
from waiting import TIMEOUT, await_replicas, cached_bytes, summary, until


def test_the_store_is_one_for_clients_and_functions(cluster, run):
    @cluster.function
    def double(key):
        cluster.kv[key] = cluster.kv[key] * 2
        return list(hotpin.current().kv.keys("n/"))

    cluster.kv["n/a"], cluster.kv["n/ab"] = 1, np.arange(100_000)
    for expected in (2, 4):
        assert double("n/a") == ["n/a", "n/ab"] and cluster.kv["n/a"] == expected
    double("n/ab")
    assert run(np.max, cluster.kv.ref("n/ab")) == 199_998
    del cluster.kv["n/a"], cluster.kv["n/ab"]
    assert "n/a" not in cluster.kv and cluster.kv.get("n/a", 7) == 7
    with pytest.raises(KeyError, match='no key "n/a"'):
        cluster.kv["n/a"]
    with pytest.raises(hotpin.Invalid, match="a key is 1 to 1024 bytes"):
        cluster.kv[""] = 1


def test_an_object_goes_when_dropped_collected_or_expired(cluster, run):
    for free in (lambda refs: refs[0].drop(), list.clear, None):
        refs = [cluster.put(b"x" * 100_000, ttl=None if free else "2s")]
        unowned = hotpin.Ref(refs[0].key)
        assert run(len, refs[0]) == len(unowned.get()) == 100_000
        until(lambda: cached_bytes(cluster) > 0)
        if free:
            free(refs)
        until(lambda: cached_bytes(cluster) == 0 and run.submit(len, unowned).exception())
        with pytest.raises(hotpin.Lost, match="is gone"):
            run(len, unowned)


def test_a_function_may_return_an_object(run):
    ref = run(lambda: hotpin.current().put([1, 2]))
    assert ref.get() == [1, 2]
    ref.drop()


def test_calls_go_to_the_node_that_has_their_references_and_its_cache_is_bounded():
    with hotpin.local(executors=2, threads=1, object_cache="3MiB") as cluster:
        node = cluster.function(lambda _: os.getppid(), name="node", min_replicas=2)
        await_replicas(cluster, "node", 2)
        until(lambda: len(set(node.map(range(2000)))) == 2)
        refs = [cluster.put(bytes([n]) * (1 << 20)) for n in range(12)]
        for ref in refs:
            assert len({node(ref) for _ in range(8)}) == 1
        until(lambda: cached_bytes(cluster) > 0)
        assert max(member["cached_bytes"] for member in cluster.status()["members"]) <= 3 << 20


def test_functions_call_functions(cluster, run):
    square = cluster.function(lambda x: x * x, name="square")
    count = cluster.function(lambda n: (yield from range(n)), name="count")

    def everything(n):
        return square(n), square.submit(square.submit(n)).result(), sum(square.map(count.stream(20 * n)))

    @cluster.function(concurrency=4)
    async def awaiting(n):
        return await asyncio.gather(square.submit(n), cluster.lookup("square").submit(n + 1))

    assert run(everything, 2) == (4, 16, 20540) and awaiting(2) == [4, 9]
    with pytest.raises(TypeError, match="run raised .*square raised TypeError"):
        run(lambda: square(None))
    with pytest.raises(hotpin.RemoteError, match="a function cannot deploy"):
        run(lambda: cluster.function(len))


def test_a_cancel_reaches_the_calls_that_a_function_made(run, tmp_path):
    def inner():
        try:
            (tmp_path / "started").touch()
            time.sleep(600)
        finally:
            (tmp_path / "stopped").touch()

    future = run.submit(lambda: run.submit(inner).result())
    until((tmp_path / "started").exists)
    future.cancel()
    until((tmp_path / "stopped").exists)


def test_a_finished_result_outlives_a_rolling_restart(up):
    home = up("--executors=2", "--schedulers=2")
    with home.connect() as cluster:
        future = cluster.function(lambda: b"x" * 100_000, name="large", max_replicas=1).submit()
        future.exception(TIMEOUT)
        holder = summary(cluster, "large")["replicas"][0]["node"]
        for member in ("scheduler-1", holder):
            home.hotpin("drain", member)
        assert len(future.result()) == 100_000


def test_a_drain_does_not_wait_for_the_rest_of_a_dag_that_has_its_large_result(up, tmp_path):
    def pass_gate(name):
        (tmp_path / f"at {name}").touch()
        while not (tmp_path / name).exists():
            time.sleep(0.01)

    def nodes(function):
        return {replica["node"] for replica in summary(cluster, function).get("replicas", [])}

    home = up("--executors=2", "--drain-timeout=10m")
    with home.connect() as cluster, concurrent.futures.ThreadPoolExecutor() as background:
        make = cluster.function(lambda: pass_gate("make") or b"x" * 2**21, name="make", retries=0)
        linger = cluster.function(lambda data: pass_gate("linger"), name="linger", min_replicas=1)
        measure = cluster.function(lambda data, _: len(data), name="measure")

        @cluster.dag
        def slow():
            data = make()
            return measure(data, linger(data))

        future = slow.submit()
        until((tmp_path / "at make").exists)
        (maker,) = nodes("make")
        drain = background.submit(home.hotpin, "drain", maker)
        try:
            until(lambda: any(m["name"] == maker and m["state"] == "draining" for m in home.status()["members"]))
            until(lambda: maker not in nodes("linger"))
            (tmp_path / "make").touch()
            drain.result(TIMEOUT)
        finally:
            (tmp_path / "linger").touch()
        assert future.result(TIMEOUT) == 2**21


@pytest.fixture(scope="module")
def two_threads():
    with hotpin.local(threads=2) as cluster:
        yield cluster


@pytest.mark.parametrize("concurrency", [1, 2])
def test_callers_that_hold_every_thread_are_told_so(two_threads, tmp_path, concurrency):
    cluster = two_threads
    inner = cluster.function(lambda: "inner", name="inner")

    @cluster.function(name="outer", min_replicas=2, concurrency=concurrency)
    def outer(name):
        (tmp_path / name).touch()
        until(lambda: len(list(tmp_path.iterdir())) >= 2)
        with concurrent.futures.ThreadPoolExecutor() as helper:
            return helper.submit(inner).result()

    await_replicas(cluster, "outer", 2)
    for future in [outer.submit(name) for name in "abcd"[:2 * concurrency]]:
        assert "inner has nowhere to run: every cpu thread" in str(future.exception(TIMEOUT))
    until(lambda: not any(f["queued"] or f["running"] for f in cluster.status()["functions"]))
    cluster.function(outer, min_replicas=0, max_replicas=1)
    assert list(outer.map("ab")) == ["inner"] * 2
    for name in "outer", "inner":
        cluster.delete(name)
