import asyncio
import concurrent.futures
import dataclasses
import errno
import functools
import gc
import itertools
import os
import threading
import time
import tracemalloc

import numpy as np
import pytest

import hotpin
from waiting import TIMEOUT, cached_bytes, summary, until


@pytest.fixture(scope="module")
def echo(cluster):
    return cluster.function(lambda value: value, name="echo")


def test_the_verbs(cluster):
    @cluster.function(min_replicas=2)
    def square(x):
        """Multiplies."""
        return x * x

    assert square(3) == square(x=3) == square.local(3) == cluster.lookup("square")(3) == 9
    assert square.submit(square.submit(3)).result(TIMEOUT) == 81
    assert list(square.map(range(4))) == [0, 1, 4, 9]
    assert (repr(square), square.__doc__) == ("<hotpin.Function square>", "Multiplies.")
    with pytest.raises(hotpin.FunctionNotFound, match='no function "sqare"; did you mean "square"'):
        cluster.lookup("sqare")


def test_values_keep_their_types(echo):
    @dataclasses.dataclass
    class Point:
        x: int

    for value in (None, b"", b"x" * 70_000, bytearray(b"x"), (1, {2: {3}}), 10**5000, float("inf"), "\ud800", Point(1)):
        assert (type(result := echo(value)), result) == (type(value), value)


def test_a_class_that_comes_back_in_a_result_is_left_as_it_is(cluster):
    @dataclasses.dataclass
    class Row:
        x: int
        threshold = 0.5

    @functools.lru_cache
    def model():
        return object()

    remote = cluster.function(lambda: (Row(1), dataclasses.asdict(Row(2)), model() is model()), name="rows")
    Row.threshold = 0.9
    row, there, cached = remote()
    assert (dataclasses.asdict(row), there, Row.threshold, cached) == ({"x": 1}, {"x": 2}, 0.9, True)


def test_a_marked_class_is_still_a_class(cluster):
    @hotpin.function
    class Base:
        LABELS = "ab"

        def __call__(self, i):
            return Base.LABELS[i], isinstance(self, Base)

    @cluster.function
    class Child(Base):
        pass

    assert Child(1) == Child.local(1) == ("b", True)


def test_arrays_are_copied_once_and_arrive_writable(echo, run):
    array = np.random.default_rng(0).random((2048, 2048))
    tracemalloc.start()
    result = echo(array)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes * 1.1
    assert np.array_equal(result, array) and result.flags.writeable and result.flags.aligned
    assert run(lambda a: a.flags.writeable and a.flags.aligned, array)
    assert np.array_equal(echo(array.T[::2]), array.T[::2])


def test_a_misuse_names_the_remedy(cluster, echo):
    lock = threading.Lock()
    for mistake, remedy in {
        lambda: hotpin.function(min_replica=1): "did you mean 'min_replicas'",
        lambda: hotpin.function("name"): "options are keywords",
        lambda: hotpin.function(lambda: 1): "give it one",
        lambda: cluster.function(len, timeout="soon"): "timeout must be seconds",
        lambda: cluster.function(len, max_replicas=-1): "max_replicas must be a whole number",
        lambda: cluster.function(len, memory="lots"): "memory must be a number of bytes",
        lambda: cluster.function(len, memory="1.5 PiB", gpu_memory="3kB"): r"(?s)1688849860263936 bytes.*3000 bytes",
        lambda: cluster.function(len, cpus=1, opportunistic=True): "leave one out",
        lambda: cluster.function(len, min_replicas=2, max_replicas=1): "lower one",
        lambda: cluster.function(lambda: lock, name="locked"): "constructor of a class",
        lambda: cluster.deploy(len): r"cluster.function\(f\)",
        lambda: cluster.lookup("echo").local(1): "its code is not here",
        lambda: echo(lock): "a lock cannot be sent to echo",
        lambda: echo([echo.submit(1)]): r"pass \*futures",
        lambda: echo({"rows": [cluster.put(1)]}): r"pass \*refs",
        lambda: echo.map(): "needs an iterable",
    }.items():
        with pytest.raises(hotpin.Invalid, match=remedy):
            mistake()


def test_an_exception_is_ours_and_its_own(run):
    with pytest.raises(FileNotFoundError) as caught:
        run(lambda: open("no such file"))
    error = caught.value
    assert isinstance(error, hotpin.RemoteError)
    assert (error.errno, error.filename, error.remote_type) == (errno.ENOENT, "no such file", "FileNotFoundError")
    assert "<lambda>" in str(error.__cause__) and "_worker" not in str(error.__cause__)
    with pytest.raises(hotpin.RemoteError, match="SystemExit: 3"):
        run(lambda: exit(3))
    with pytest.raises(hotpin.RemoteError, match="returned a lock that cannot be pickled"):
        run(lambda: threading.Lock())


def test_an_exception_with_a_constructor_of_its_own_keeps_its_class_and_fields(cluster, run):
    class OverQuota(Exception):
        def __init__(self, user, *, limit):
            super().__init__(f"{user} is over {limit}")
            self.limit = limit

    class NoSuchTable(FileNotFoundError):
        __slots__ = ("limit",)

        def __init__(self, name, *, limit):
            super().__init__(errno.ENOENT, "no table", name)
            self.limit = limit

    def fail(kind):
        raise kind("team", limit=5)

    with hotpin.Executor(1) as pool:
        for kind, submit in itertools.product([OverQuota, NoSuchTable], [run.submit, pool.submit]):
            error, at_home = submit(fail, kind).exception(TIMEOUT), kind("team", limit=5)
            assert isinstance(error, kind) and (error.limit, error.args) == (5, at_home.args)
            assert str(at_home) in str(error) and getattr(error, "filename", "team") == "team"


def test_an_exception_that_cannot_travel_is_still_reported(cluster):
    class Unpicklable(Exception):
        def __init__(self, message, detail):
            super().__init__(message)
            self.lock = threading.Lock()

    class Unbuildable(Exception):
        def __init__(self, message, detail):
            super().__init__(message)

        def __reduce__(self):
            return type(self), ()

    kinds = {"Unpicklable": Unpicklable, "Unbuildable": Unbuildable}

    @cluster.function(max_replicas=1)
    def risky(kind):
        if kind:
            raise kinds[kind]("the message", 7)
        return os.getpid()

    @cluster.dag
    def pipeline(kind):
        return risky(kind)

    replica = risky(None)
    for kind, (call, step) in itertools.product(kinds, [(risky, None), (pipeline, "risky")]):
        with pytest.raises(hotpin.RemoteError, match=f"{kind}: the message") as caught:
            call(kind)
        raised = caught.value
        assert (raised.remote_message, raised.step, raised.original) == ("the message", step, None)
        assert raised.remote_type.endswith(kind) and "in risky" in raised.remote_traceback
        assert call(None) == replica


def test_map_is_lazy_ordered_and_bounded(cluster, echo, run):
    read = itertools.count()
    results = echo.map(read, window=8)
    assert list(itertools.islice(results, 20)) == list(range(20))
    assert next(read) <= 28
    results.close()
    assert list(run.map(itertools.repeat(lambda n: time.sleep(n / 100) or n), [9, 0, 5, 1])) == [9, 0, 5, 1]

    inverses = [lambda n: 1 / n] * 3, [1, 0, 2]
    assert [type(result).__name__ for result in run.map(*inverses, return_exceptions=True)] == [
        "float", "RemoteError[ZeroDivisionError]", "float",
    ]
    results = run.map(*inverses)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_maps_and_futures_are_held_back_from_a_full_queue(cluster, tmp_path):
    @cluster.function(max_queue=2, max_replicas=1)
    def narrow(n):
        return until((tmp_path / "open").exists) and n

    futures = [narrow.submit(n) for n in range(300)]
    until(lambda: summary(cluster, "narrow")["running"] and summary(cluster, "narrow")["queued"] == 2)
    with pytest.raises(hotpin.QueueFull):
        narrow(0)
    assert futures.pop().cancel()
    hasty = narrow.options(timeout=0.05)
    for late in hasty.submit(0), hasty.submit(futures[0]):
        assert isinstance(late.exception(TIMEOUT), hotpin.TimedOut)
    for wait in lambda: hasty(futures[0]), lambda: list(hasty.map([0])):
        with pytest.raises(hotpin.TimedOut):
            wait()
    (tmp_path / "open").touch()
    assert [future.result(TIMEOUT) for future in futures] == list(narrow.map(range(299))) == list(range(299))


def test_a_large_result_stays_in_the_cluster_until_its_future_goes(cluster, run):
    size = 8 << 20
    made = run.submit(np.ones, size, dtype="u1")
    assert run(np.sum, made) == run.submit(np.sum, a=made).result(TIMEOUT) == size
    assert made._encoded == []
    until(lambda: cached_bytes(cluster) >= size)
    assert made.result().sum() == size
    gc.disable()
    try:
        del made
        until(lambda: cached_bytes(cluster) == 0)
    finally:
        gc.enable()


def test_a_failure_passes_down_a_long_chain_of_futures(echo, run):
    future = run.submit(lambda: time.sleep(0.2) or 1 / 0)
    for _ in range(3000):
        future = echo.submit(future)
    assert isinstance(future.exception(TIMEOUT), ZeroDivisionError)


def test_futures_are_the_standard_librarys(echo, run):
    endless, quick = run.submit(time.sleep, 600), echo.submit(1)
    assert concurrent.futures.wait([endless, quick], TIMEOUT, "FIRST_COMPLETED").done == {quick}
    with pytest.raises(concurrent.futures.TimeoutError):
        endless.result(0.01)
    after = concurrent.futures.Future()
    endless.add_done_callback(lambda _: after.set_result(echo("a callback may call")))
    assert endless.cancel() and not quick.cancel()
    assert set(concurrent.futures.as_completed([endless, quick], TIMEOUT)) == {endless, quick}
    assert after.result(TIMEOUT) == "a callback may call"


def test_a_future_holds_its_result_where_asyncio_looks(echo):
    for value in 1, b"x" * 100_000:
        future = echo.submit(value)
        assert future.exception(TIMEOUT) is None and future._result == value


def test_a_call_that_waits_for_a_future_has_its_other_arguments_as_they_were(run, tmp_path):
    first, items = run.submit(lambda: until((tmp_path / "open").exists)), [1]
    second = run.submit(lambda _, items: items, first, items=items)
    items.append(2)
    (tmp_path / "open").touch()
    assert second.result(TIMEOUT) == [1]


def test_await(echo, run):
    async def main():
        endless = run.submit(time.sleep, 600)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(endless, 0.05)
        assert endless.cancelled()
        return await asyncio.gather(echo.submit(1), echo.submit(b"x" * 100_000))

    assert asyncio.run(main()) == [1, b"x" * 100_000]
