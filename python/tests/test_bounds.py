"""Memory does not follow the size of values, and a value that has no room fails once."""

import itertools
import os
import resource
import time
import tracemalloc

import numpy as np
import pytest

import hotpin
from conftest import write_files
from hotpin import _map_sender
from hotpin._core import payloads, room
from waiting import until

MIB = 1 << 20


@pytest.fixture(scope="module")
def cluster():
    with hotpin.local(max_payload="128MiB") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def run(cluster):
    return cluster.function(lambda f, *args: f(*args), name="run", min_replicas=1, max_replicas=1)


def untouched(size):
    """Returns an array that takes no memory until it is copied."""
    return np.zeros(size, np.uint8)


def noted(log, value):
    with open(log, "a") as file:
        file.write(".")
    return value


def times(log):
    return len(log.read_text()) if log.exists() else 0


@pytest.mark.parametrize("files, mebibytes", [
    ({}, 3),
    ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/memory.max": "max", "sys/fs/cgroup/a/memory.max": f"{4 * MIB}",
      "sys/fs/cgroup/a/memory.current": f"{4 * MIB}", "sys/fs/cgroup/a/memory.stat": f"active_file {MIB}"}, 1),
    ({"proc/self/cgroup": "4:memory:/docker/c\n3:cpu:/", "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{3 * MIB}",
      "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{MIB}"}, 2),
], ids=["a machine with swap", "a parent cgroup", "a container in version 1"])
def test_the_room_is_the_least_that_any_limit_leaves(tmp_path, files, mebibytes):
    write_files(tmp_path, {"proc/meminfo": "MemAvailable: 2048 kB\nSwapFree: 1024 kB", **files})
    assert room.measure(f"{tmp_path}/") == mebibytes * MIB


@pytest.mark.parametrize("make", [untouched, lambda size: [bytes(size)]], ids=["an array", "within a pickle"])
@pytest.mark.parametrize("size, free, message", [(129, 999, "raise --max-payload"), (64, 60, "are free")])
def test_a_client_refuses_a_value_before_it_copies_it(cluster, run, monkeypatch, make, size, free, message):
    value = make(size * MIB)
    monkeypatch.setattr(room, "measure", lambda: free * MIB)
    monkeypatch.setattr(os, "pwrite", None)
    tracemalloc.start()
    try:
        for send in (lambda: run(len, value), lambda: cluster.put(value), lambda: cluster.enqueue(run, len, value)):
            with pytest.raises(hotpin.TooLarge, match=message):
                send()
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()


def test_a_client_refuses_a_result_that_it_has_no_room_for(run, monkeypatch):
    monkeypatch.setattr(room, "measure", lambda: MIB)
    with pytest.raises(hotpin.TooLarge, match="run ran, but its result has no room"):
        run(bytes, room.MIN_SIZE)


@pytest.mark.parametrize("make", [untouched, bytes])
def test_a_worker_refuses_a_result_over_the_limit(run, make):
    with pytest.raises(hotpin.TooLarge, match="in run, the result cannot be sent.*raise --max-payload"):
        run(make, 129 * MIB)


def test_a_worker_with_little_memory_refuses_what_would_kill_it(cluster):
    small = cluster.function(lambda f, *args: f(*args), name="small", memory="96MiB", max_replicas=1)
    worker = small(os.getpid)
    with pytest.raises(hotpin.TooLarge, match="did not run.*raise the function's memory"):
        small(len, bytes(100 * MIB))
    with pytest.raises(hotpin.TooLarge, match="the result cannot be sent.*raise the function's memory"):
        small(lambda: [bytes(100 * MIB)])
    with pytest.raises(hotpin.TooLarge, match="no memory for more; stream the call"):
        small(lambda: (b"x" * MIB for _ in itertools.count()))
    assert small(os.getpid) == worker


@pytest.mark.parametrize("make", [
    lambda: untouched(40 * MIB), lambda: {"rows": [untouched(MIB // 8)] * 320}, lambda: [[0.5] * 1000] * 20_000,
    lambda: [[["text" * 100] * 100] * 100] * 10, lambda: "x" * 40 * MIB, lambda: range(10 ** 7),
], ids=["an array", "small arrays", "numbers", "repeated parts", "text", "a range"])
def test_json_that_has_no_room_is_refused_before_it_is_made(monkeypatch, make):
    value = make()
    monkeypatch.setattr(room, "measure", lambda: 40 * MIB - tracemalloc.get_traced_memory()[0])
    tracemalloc.start()
    try:
        with pytest.raises(hotpin.TooLarge, match="are free"):
            payloads.encode(value, payloads.AS_JSON)
        assert tracemalloc.get_traced_memory()[1] < 24 * MIB
    finally:
        tracemalloc.stop()


def test_long_text_and_json_are_checked_against_the_limit_and_the_room(monkeypatch):
    for value, accept in [(untouched(MIB), payloads.AS_JSON), ([0.5] * MIB, payloads.AS_JSON_IF_POSSIBLE)]:
        with pytest.raises(hotpin.TooLarge, match="the least that .* raise --max-payload"):
            payloads.encode(value, accept, limit=MIB)
    monkeypatch.setattr(room, "measure", lambda: MIB)
    with pytest.raises(hotpin.TooLarge, match="are free"):
        payloads.encode("x" * 20 * MIB, payloads.AS_PICKLE)


def test_a_worker_uses_the_memory_of_one_call_for_the_next(cluster):
    @cluster.function(max_replicas=1)
    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        [bytearray(MIB) for _ in range(8)]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert min(page_faults() for _ in range(5)) < 100


def test_an_endless_generator_that_is_not_streamed_is_stopped_and_closed(run, tmp_path):
    def plain(make):
        try:
            for _ in range(1000):
                yield make()
        finally:
            noted(tmp_path / "closed", None)

    async def asynchronous(make):
        for item in plain(make):
            yield item

    class Frame:
        def __init__(self):
            self.pixels = untouched(4 * MIB)

    for generator, make in (plain, lambda: bytes(MIB)), (plain, Frame), (asynchronous, lambda: [untouched(MIB)]):
        with pytest.raises(hotpin.TooLarge, match="over 256 MiB.*stream the call"):
            run(generator, make)
    until(lambda: times(tmp_path / "closed") == 3)


def test_data_that_a_generators_items_share_counts_once(run):
    items = run(lambda: ({"table": table} for table in [untouched(MIB)] * 1000))
    assert len(items) == 1000 and items[0]["table"] is items[-1]["table"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_of_large_items_runs_less_far_ahead(run, tmp_path, is_async):
    def plain():
        from hotpin._worker import generators
        generators._WINDOW_BYTES = 2000
        for _ in range(20):
            yield noted(tmp_path / "made", bytes(1001))

    async def asynchronous():
        for item in plain():
            yield item

    with run.stream(asynchronous if is_async else plain) as stream:
        until(lambda: times(tmp_path / "made") >= 2)
        next(stream)
        until(lambda: times(tmp_path / "made") >= 3)
    run(int)  # The one replica has ended the stream.
    assert times(tmp_path / "made") == 3


@pytest.mark.parametrize("size", [MIB // 4, MIB], ids=["in messages", "as handles"])
def test_a_map_that_is_not_read_stops_running_calls(cluster, tmp_path, monkeypatch, size):
    monkeypatch.setattr(_map_sender, "_MAX_UNREAD", 4 * size)
    log = tmp_path / "ran"

    def make(number):
        time.sleep(0.003)  # A replica takes a quicker function's calls many at a time.
        return noted(log, bytes([number]) * size)

    function = cluster.function(make, name=f"make-{size}", max_replicas=1)
    results = function.map(range(60))
    for number in range(60):
        assert next(results)[-1] == number
        if number % 20 == 0:
            function.options(timeout=30)(0)  # It is queued behind every call that the map has sent.
            assert times(log) < number + 20
    assert times(log) == 60 + 3


def test_a_functions_own_map_is_paused_and_goes_on(cluster, run):
    def total():
        from hotpin import _map_sender
        _map_sender._MAX_UNREAD = 10_000
        return sum(map(len, hotpin.current().lookup("zeros").map(range(500, 900))))

    cluster.deploy(cluster.function(lambda size: bytes(size), name="zeros", max_replicas=1))
    assert run(total) == sum(range(500, 900))
