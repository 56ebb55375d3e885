import asyncio
import collections
import os
import time

import pytest

import hotpin
from waiting import TIMEOUT, await_replicas, until


async def read(stream):
    return [item async for item in stream]


def test_async_calls_overlap_up_to_the_concurrency(cluster):
    @cluster.function(concurrency=50, max_replicas=1)
    class Crowd:
        def __init__(self):
            self.inside, self.most, self.full = 0, 0, asyncio.Event()

        async def __call__(self, payload):
            self.inside += 1
            self.most = max(self.most, self.inside)
            if self.inside == 50:
                self.full.set()
            await self.full.wait()
            self.inside -= 1
            return self.most, len(payload)

    sizes = [0, 100_000] * 100
    assert list(Crowd.options(timeout=TIMEOUT).map(b"x" * size for size in sizes)) == [(50, size) for size in sizes]


def test_blocking_calls_overlap_on_threads(cluster):
    @cluster.function(concurrency=4, max_replicas=1, init=4)
    class Meeting:
        def __init__(self, parties):
            import threading

            self.barrier = threading.Barrier(parties)

        def __call__(self, _):
            return self.barrier.wait(TIMEOUT)

    assert sorted(Meeting.map(range(4))) == [0, 1, 2, 3]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_batches(cluster, asynchronous):
    def add(xs, ys):
        return [ValueError("negative") if x < 0 else (x + len(y), len(xs)) for x, y in zip(xs, ys)]

    async def add_later(xs, ys):
        return add(xs, ys)

    batched = cluster.function(add_later if asynchronous else add, batch_size=20, batch_wait=1, max_replicas=1)
    assert list(batched.map(range(25), [b"y" * 30_000] * 25)) == [(30_000 + x, 20 if x < 20 else 5) for x in range(25)]
    good, bad, named, empty = batched.submit(1, ""), batched.submit(-1, ""), batched.submit(1, ys="y"), batched.submit()
    assert (good.result(TIMEOUT), named.result(TIMEOUT)) == ((1, 2), (2, 1))
    assert isinstance(bad.exception(), ValueError) and "needs an argument" in str(empty.exception())


def test_a_batch_needs_one_result_for_each_call(cluster):
    first = cluster.function(lambda results: results[0], name="first", batch_size=2)
    with pytest.raises(hotpin.RemoteError, match="returned 0 results for a batch of 1"):
        first([])
    with pytest.raises(hotpin.RemoteError, match="must return a list"):
        first({"labels": [1]})
    with pytest.raises(hotpin.LoadFailed, match="a generator cannot have a batch_size"):
        cluster.function(lambda xs: (yield), name="short", batch_size=2)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_stream_waits_for_its_reader_and_stops_with_it(cluster, tmp_path, asynchronous, concurrency):
    def count(to):
        try:
            for n in range(to):
                (tmp_path / str(n)).touch()
                yield n
            raise ValueError("after the last")
        finally:
            (tmp_path / "closed").touch()

    async def count_later(to):
        for n in count(to):
            yield n

    counter = cluster.function(count_later if asynchronous else count, concurrency=concurrency)
    with counter.stream(10**9) as stream:
        assert [next(stream) for _ in range(4)] == [0, 1, 2, 3]
        until((tmp_path / "19").exists)
        time.sleep(0.2)
        assert not (tmp_path / "20").exists()
    until((tmp_path / "closed").exists)

    seen = []
    with pytest.raises(ValueError, match="after the last"):
        seen.extend(counter.stream(40))
    assert seen == list(range(40))


def test_streams_and_plain_calls_mix(run):
    def letters(text):
        return (letter for letter in text)

    assert run(letters, "ab") == list(run.stream(letters, "ab")) == ["a", "b"]
    assert asyncio.run(read(run.stream(letters, "ab"))) == ["a", "b"]
    assert run(letters, "") == list(run.stream(letters, "")) == []
    assert list(run.stream(len, "ab")) == [2]


def test_streams_that_wait_do_not_hold_up_others(cluster):
    @cluster.function(concurrency=100, max_replicas=1)
    class Gate:
        def __init__(self):
            self.open = asyncio.Event()

        async def __call__(self, opens):
            if opens:
                for n in range(20):
                    yield n
                self.open.set()
            await self.open.wait()
            yield "through"

    async def read_all(streams):
        return await asyncio.wait_for(asyncio.gather(*map(read, streams)), TIMEOUT)

    # The last stream opens the gate only after its window, so it must be read while all the others wait.
    async def open_last():
        waiting = asyncio.ensure_future(read_all([Gate.stream(False) for _ in range(50)]))
        await asyncio.sleep(0)
        return await asyncio.wait_for(read(Gate.stream(True)), TIMEOUT), await waiting

    assert asyncio.run(open_last()) == ([*range(20), "through"], [["through"]] * 50)

    # A stream that is longer than its window holds its replica until it is read.
    numbers = cluster.function(lambda: (n for n in range(20)), name="numbers", max_replicas=1)
    assert asyncio.run(read_all([numbers.stream() for _ in range(50)][::-1])) == [list(range(20))] * 50


def test_tasks_share_a_stream_and_cancelling_one_closes_it(run, tmp_path):
    def ticks(count, then_wait):
        try:
            yield from range(count)
            time.sleep(then_wait)
        finally:
            (tmp_path / str(count)).touch()

    async def main():
        shared = run.stream(ticks, 40, 0)
        first, second = await asyncio.wait_for(asyncio.gather(read(shared), read(shared)), TIMEOUT)
        assert sorted(first + second) == list(range(40))

        stalled = run.stream(ticks, 1, 600)
        assert await stalled.__anext__() == 0
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(read(stalled), 0.01)
        until((tmp_path / "1").exists)

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["serial", "threads", "async"])
def test_cancels_and_deadlines_reach_the_function(cluster, tmp_path, kind):
    def note(what):
        (tmp_path / what).write_text(str(os.getpid()))

    def serial(wait):
        try:
            note("started")
            time.sleep(wait)
            return os.getpid(), hotpin.context().time_left
        finally:
            note("stopped")

    def threads(wait):
        note("started")
        until(lambda: not wait or hotpin.context().cancelled)
        return serial(0)

    async def later(wait):
        try:
            note("started")
            await asyncio.sleep(wait)
        finally:
            result = serial(0)
        return result

    target = {"serial": serial, "threads": threads, "async": later}[kind]
    function = cluster.function(target, name="stoppable", max_replicas=1, concurrency=1 if kind == "serial" else 2)

    def cancel():
        future = function.submit(600)
        until((tmp_path / "started").exists)
        future.cancel()

    def time_out():
        with pytest.raises(hotpin.TimedOut, match="did not end within"):
            function.options(timeout="1s")(600)

    for stop in cancel, time_out:
        stop()
        replica = int(until(lambda: (tmp_path / "stopped").exists() and (tmp_path / "stopped").read_text()))
        assert function(0) == (replica, None)
        assert 0 < function.options(timeout=TIMEOUT)(0)[1] <= TIMEOUT
        (tmp_path / "stopped").unlink()


def test_a_routing_key_stays_with_a_replica_until_that_is_overloaded(cluster, tmp_path):
    @cluster.function(min_replicas=3, max_replicas=3, target_wait="2s")
    def where(hold=False):
        if hold:
            (tmp_path / "held").touch()
            time.sleep(600)
        return os.getpid()

    await_replicas(cluster, "where", 3)
    homes = {key: {where.options(key=key)() for _ in range(10)} for key in "abcdefghijklmnopqrst"}
    assert all(len(replicas) == 1 for replicas in homes.values()) and len(set.union(*homes.values())) > 1
    holding = where.options(key="a").submit(True)
    until((tmp_path / "held").exists)
    assert where.options(key="a", timeout=TIMEOUT)() not in homes["a"]
    holding.cancel()


@pytest.mark.parametrize("concurrency", [1, 3])
def test_max_calls_recycles_between_calls(cluster, concurrency):
    @cluster.function(max_calls=5, max_replicas=1, concurrency=concurrency)
    def worker(_):
        return os.getpid()

    assert list(collections.Counter(worker.map(range(20))).values()) == [5] * 4


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_unhealthy_replica_is_shut_down_and_replaced(cluster, tmp_path, asynchronous):
    class Model:
        broken = False

        def __call__(self, breaks):
            self.broken = breaks
            return os.getpid()

        def check_health(self):
            if self.broken:
                raise ConnectionError("the database went away")

        def shutdown(self):
            (tmp_path / str(os.getpid())).touch()

    class AsyncModel(Model):
        async def __call__(self, breaks):
            return Model.__call__(self, breaks)

        async def check_health(self):
            Model.check_health(self)

        async def shutdown(self):
            Model.shutdown(self)

    model = cluster.function(AsyncModel if asynchronous else Model, max_replicas=1)
    first = model(True)
    until((tmp_path / str(first)).exists)
    second = model(False)
    assert second != first
    cluster.delete(model.name)
    until((tmp_path / str(second)).exists)


def test_max_calls_keeps_to_max_replicas(cluster):
    @cluster.function(max_calls=1, max_replicas=1)
    def alone(_):
        start = time.monotonic()
        time.sleep(0.3)
        return start, time.monotonic()

    times = [moment for span in sorted(alone.map(range(4))) for moment in span]
    assert times == sorted(times)


def test_no_call_waits_behind_a_slow_batch(cluster):
    @cluster.function(batch_size=4)
    def countdown(numbers):
        return [n and hotpin.current().lookup("countdown")(n - 1) + 1 for n in numbers]

    assert countdown.options(timeout=TIMEOUT)(3) == 3
