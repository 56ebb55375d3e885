"""A function runs in the same way, whatever wraps it."""

import asyncio
import contextvars
import functools
import sqlite3
import threading

import pytest

import hotpin
from waiting import TIMEOUT, until


def bare(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


def wraps(function):
    return functools.wraps(function)(bare(function))


class Proxy:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


def opaque(function):
    """Nothing but its result shows what it wraps."""
    table = {"only": function}
    return lambda argument: table["only"](argument)


def forgetful(function):
    async def wrapper(*args):
        return function(*args)

    return wrapper


def as_task(function):
    return lambda *args: asyncio.create_task(function(*args))


def blocking(function):
    return functools.wraps(function)(lambda *args: finish(function(*args)))


def finish(coroutine):
    return asyncio.run(coroutine)


def stacked(function):
    return functools.partial(functools.lru_cache(0)(wraps(bare(function))))


@pytest.fixture
def deploy(cluster):
    return functools.partial(cluster.function, name="wrapped", max_replicas=1, min_replicas=1)


@pytest.mark.parametrize("wrap", [bare, wraps, Proxy, opaque, forgetful, as_task, stacked])
def test_wrapped_async_calls_overlap_on_one_loop_and_can_be_cancelled(deploy, tmp_path, wrap):
    waiting = []

    async def meet(parties):
        waiting.append(mine := asyncio.get_running_loop().create_future())
        (tmp_path / f"waits for {parties}").touch()
        while len(waiting) == parties and waiting:
            waiting.pop().set_result(None)
            parties -= 1
        try:
            await mine
        except asyncio.CancelledError:
            (tmp_path / "cancelled").touch()
            raise
        return id(mine.get_loop()), threading.current_thread().name

    function = deploy(wrap(meet), concurrency=8).options(timeout=TIMEOUT)
    [(_, thread)] = set(function.map([8] * 16))
    assert thread == "MainThread"
    alone = function.submit(2)
    until((tmp_path / "waits for 2").exists)
    alone.cancel()
    until((tmp_path / "cancelled").exists)


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"batch_size": 2, "concurrency": 2}])
def test_tasks_of_a_wrapped_async_function_go_on_between_calls(deploy, tmp_path, options):
    tasks = []

    async def watch():
        while not (tmp_path / "answered").exists():
            await asyncio.sleep(0.01)
        (tmp_path / "noticed").touch()
        return "done"

    async def start_or_join(_):
        if tasks:
            result = await tasks.pop()
        else:
            result = tasks.append(asyncio.create_task(watch()))
        return [result] if options else result

    function = deploy(opaque(start_or_join), **options)
    assert function(0) is None
    (tmp_path / "answered").touch()
    until((tmp_path / "noticed").exists)
    assert function(0) == "done"


def test_a_serial_wrapped_call_has_its_context_and_outlives_cancels_and_exits(deploy, tmp_path):
    user = []

    def authenticated(function):
        def wrapper(*args):
            user[:] = user or [contextvars.ContextVar("user")]
            user[0].set("ada")
            return function(*args)

        return wrapper

    @deploy
    @authenticated
    async def act(how):
        if how == "exit":
            raise SystemExit(3)
        if how == "wait":
            (tmp_path / "waiting").touch()
            await asyncio.sleep(600)
        return user[0].get(), hotpin.context().time_left > 0

    with pytest.raises(hotpin.RemoteError, match="SystemExit"):
        act("exit")
    future = act.submit("wait")
    until((tmp_path / "waiting").exists)
    future.cancel()
    assert act.options(timeout=TIMEOUT)("") == ("ada", True)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_wrapper_may_run_a_loop_of_its_own(deploy, concurrency):
    class Model:
        def __init__(self):
            self.base = finish(asyncio.sleep(0, 10))

        @blocking
        async def __call__(self, x):
            return await asyncio.sleep(0, self.base + x)

    assert list(deploy(Model, concurrency=concurrency).map([1, 2])) == [11, 12]

    mixed = deploy(lambda own: finish(asyncio.sleep(0, own)) if own else asyncio.sleep(0, own), concurrency=concurrency)
    assert [mixed(own) for own in (False, True, False)] == [False, True, False]


@pytest.mark.parametrize("wrap, concurrency", [(bare, 1), (wraps, 2)])
def test_a_class_with_a_wrapped_call_is_built_checked_and_shut_down_on_its_loop(
    cluster, deploy, tmp_path, wrap, concurrency
):
    class Model:
        def __init__(self):
            self.loop, self.checked = asyncio.get_running_loop(), asyncio.Event()
            self.database = sqlite3.connect(":memory:")  # It refuses other threads.

        @wrap
        async def __call__(self):
            await self.checked.wait()
            return self.database.execute("select 1").fetchone(), asyncio.get_running_loop() is self.loop

        def check_health(self):
            self.database.execute("select 1")
            self.checked.set()

        async def shutdown(self):
            (tmp_path / str(asyncio.get_running_loop() is self.loop)).touch()

    assert deploy(Model, concurrency=concurrency).options(timeout=TIMEOUT)() == ((1,), True)
    cluster.delete("wrapped")
    until((tmp_path / "True").exists)


def mapped(function):
    return lambda *args: map(int, function(*args))


def drained(function):
    @functools.wraps(function)
    def wrapper(*args):
        loop, items = asyncio.new_event_loop(), function(*args)
        try:
            while True:
                yield loop.run_until_complete(items.__anext__())
        except StopAsyncIteration:
            pass
        finally:
            loop.run_until_complete(items.aclose())

    return wrapper


@pytest.mark.parametrize("wrap, asynchronous, concurrency", [
    (bare, True, 1), (Proxy, True, 2), (forgetful, True, 1), (drained, True, 1),
    (wraps, False, 1), (forgetful, False, 2), (mapped, False, 1),
])
def test_a_wrapped_generator_streams(deploy, tmp_path, wrap, asynchronous, concurrency):
    def count(to):
        try:
            yield from range(to)
        finally:
            (tmp_path / str(to)).touch()

    async def count_later(to):
        for n in count(to):
            yield await asyncio.sleep(0, n)

    counter = deploy(wrap(count_later if asynchronous else count), concurrency=concurrency)
    assert counter(3) == [0, 1, 2] and list(counter.stream(40)) == list(range(40))
    with counter.stream(10**9) as endless:
        assert next(endless) == 0
    until((tmp_path / str(10**9)).exists)


def test_an_iterator_that_can_be_pickled_is_a_result_like_any_other(deploy):
    result = deploy(lambda: iter([1, 2]))()
    assert (next(result), list(result)) == (1, [2])
