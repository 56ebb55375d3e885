"""Values of 1 MiB and more, which pass in shared memory on one machine and in parts between machines."""

import os
import resource
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hotpin
from hotpin._client.same_host import SameHost
from hotpin._core import mappings, payloads, shared
from hotpin._core.spares import Spares
from hotpin._worker import kinds
from hotpin.v1.bulk_pb2 import Handle
from waiting import until

MIB = 1 << 20


def filled(number, size=2 * MIB):
    return np.full(size, number, np.uint8)


def backing_file(array):
    """Returns the inode and the name of what the array's memory is mapped from."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, _, _, inode, *name = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= array.ctypes.data < end:
            return int(inode), " ".join(name)


def segments_of(pid):
    """Counts the segments that a process has open or mapped."""
    opened = [path.resolve().name for path in Path(f"/proc/{pid}/fd").iterdir()]
    return "".join([*opened, Path(f"/proc/{pid}/maps").read_text()]).count("memfd:hotpin-value")


@pytest.fixture(scope="module", params=["on one machine", "over the network"])
def client(request, home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTPIN_SAME_HOST", str(int(request.param == "on one machine")))
        with home.connect() as client:
            yield client


@pytest.fixture(scope="module")
def run(client):
    return client.function(lambda f, *args: f(*args), name="run", min_replicas=1, max_replicas=1)


@pytest.mark.parametrize("size", [MIB - 200, MIB, 19 * MIB + 1])
def test_each_kind_of_value_comes_back_the_same(run, size):
    noise = np.random.default_rng(1).integers(0, 256, size, np.uint8)
    frozen = noise.copy()
    frozen.flags.writeable = False
    for value in (noise.tobytes(), "é" * (size // 2), bytearray(noise)):
        assert run(lambda x: x, value) == value
    sent = {"many": np.array_split(noise, 9), "columns": np.ones((size // 800, 100), order="F"), "frozen": frozen}
    back = run(lambda x: x, sent)
    assert np.array_equal(np.concatenate(back["many"]), noise) and back["many"][0].flags.writeable
    assert np.array_equal(back["columns"], sent["columns"]) and back["columns"].flags.f_contiguous
    assert np.array_equal(back["frozen"], noise) and not back["frozen"].flags.writeable


def test_the_function_maps_the_callers_memory_only_on_one_machine(run):
    [(codec, data)] = values = payloads.encode(filled(1), payloads.AS_PICKLE)
    done = hotpin.Future(run._session, "run")
    done._encoded = values
    done.set_result(None)
    inode, name = run(backing_file, done)
    assert "hotpin-value" in name
    assert (inode == os.fstat(data.fd).st_ino) == (os.environ["HOTPIN_SAME_HOST"] == "1")


def test_a_value_that_is_held_never_changes(run):
    def keep(array):
        import builtins
        kept = vars(builtins).setdefault("kept", [])
        kept.append(array[5:9])
        return [int(each[0]) for each in kept]

    results = [run(filled, number) for number in range(8)]
    for number in range(8):
        kept = run(keep, filled(number))
    run(lambda: vars(__import__("builtins")).pop("kept").clear())
    assert kept == [int(result[-1]) for result in results] == list(range(8))


@pytest.mark.parametrize("size", [MIB // 16, 2 * MIB])
def test_a_write_reaches_no_other_call_and_not_the_caller(client, run, size):
    def scribble(array):
        before = int(array.sum())
        array[len(array) // 2] = 7
        return before

    array = filled(0, size)
    stored = client.put(array)
    for argument in (array, stored):
        assert [run(scribble, argument) for _ in range(5)] == [0] * 5
    assert not array.any() and not stored.get().any()


@pytest.mark.parametrize("count, size", [(8, 2 * MIB), (200, MIB // 16), (4, MIB // 16)])
def test_a_stored_value_is_one_file_for_all_the_replicas_of_a_node(client, run, count, size):
    stored = client.put([filled(n, size) for n in range(count)])
    other = client.function(lambda arrays: backing_file(arrays[3]), name="other")
    assert other(stored) == run(lambda arrays: backing_file(arrays[3]), stored) != (0, "")


def test_streams_nested_calls_and_jobs_carry_them(client, run):
    items = run.stream(lambda: (filled(n, MIB * (n % 3)) for n in range(20)))
    assert [(len(item), int(item.sum())) for item in items] == [(MIB * (n % 3), n * MIB * (n % 3)) for n in range(20)]
    outer = client.function(lambda array: hotpin.current().lookup("run")(np.negative, array) + 3, name="outer")
    assert np.array_equal(outer(filled(1)), filled(2))
    assert np.array_equal(client.result(client.enqueue(run, np.invert, filled(0))), filled(255))


def test_more_values_can_be_held_than_files_can_be_open(client):
    def first_of_each(*arrays):
        return [int(array[0]) for array in arrays]

    run = client.function(lambda f, *args: f(*args), name="few-files", max_replicas=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    run(resource.setrlimit, resource.RLIMIT_NOFILE, (40, limits[1]))
    assert run(first_of_each, *(filled(n, MIB) for n in range(60))) == list(range(60))
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 50, limits[1]))
        futures = [run.submit(filled, n, MIB) for n in range(60)]
        assert first_of_each(*(future.result() for future in futures)) == list(range(60))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_function_with_a_memory_limit_is_not_charged_for_results_that_its_caller_holds(client):
    limited = client.function(lambda array: (backing_file(array)[1], array), name="limited", memory="200MiB")
    name, back = limited(filled(4))
    assert "hotpin-value" not in name and np.array_equal(back, filled(4))


def test_a_forked_child_keeps_its_value_when_the_parent_drops_it():
    array = payloads.decode(payloads.encode(filled(1), payloads.AS_PICKLE))
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.closerange(writer, 4096)
        os.read(reader, 1)
        os._exit(int(array[-1]))
    del array
    later = [payloads.encode(filled(2), payloads.AS_PICKLE) for _ in range(3)]
    os.close(writer)
    os.close(reader)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1 and later


def test_values_are_copied_once_too_many_are_mapped(monkeypatch):
    monkeypatch.setattr(mappings, "_MAX_MAPPINGS", len(mappings._Mapping.addresses) + 4)
    held = [payloads.decode(payloads.encode(filled(n), payloads.AS_PICKLE)) for n in range(8)]
    assert [int(array[-1]) for array in held] == list(range(8))
    assert "hotpin-value" in backing_file(held[0])[1] and "hotpin-value" not in backing_file(held[-1])[1]


def test_a_segment_is_used_again_only_once_nothing_refers_to_it():
    def inode(data):
        return os.fstat(data.fd).st_ino

    first = shared.write([b"1" * 5 * MIB])
    used, view = inode(first), first.view()[:1]
    del first
    second = shared.write([b"2" * 5 * MIB])
    assert inode(second) != used and view == b"1"
    del view
    assert inode(shared.write([b"3" * 5 * MIB])) == used


def test_the_oldest_spare_goes_first_though_all_have_been_tried():
    class Spare:
        size = 200 * MIB

    spares, (oldest, middle, newest) = Spares(), (Spare(), Spare(), Spare())
    spares.add(oldest)
    spares.add(middle)
    assert not spares.take(lambda spare: False)
    spares.add(newest)
    assert [spares.take(bool) for _ in range(3)] == [newest, middle, None]


@pytest.mark.parametrize("fault", ["the file is too short", "there is no memory for a copy"])
def test_a_descriptor_that_cannot_be_used_is_left_for_the_network(monkeypatch, fault):
    monkeypatch.setenv("HOTPIN_SAME_HOST", "1")
    sender, reader = SameHost(), SameHost()
    handle = Handle(size=MIB + (fault == "the file is too short"), same_host=sender.offer(shared.write([bytes(MIB)])))
    if fault == "there is no memory for a copy":
        monkeypatch.setattr(shared, "_has_files_to_spare", lambda: False)
        monkeypatch.setattr(shared, "allocate", lambda size: bytearray(1 << 60))
    sender.socket.setblocking(True)
    (serving := threading.Thread(target=sender.serve)).start()
    assert reader.fetch(handle) is None
    serving.join()
    sender.close()
    reader.close()


@pytest.mark.parametrize("size", [8, 2 * MIB])
def test_an_iterator_is_read_for_a_caller_that_prefers_json_whatever_its_size(monkeypatch, size):
    monkeypatch.setattr("hotpin._worker.calls.settings", {"max_payload": 8 * MIB, "max_buffered": 8 * MIB})
    assert kinds.encode_whole(SimpleNamespace(flags=payloads.AS_JSON_IF_POSSIBLE), iter([filled(1, size)])) is None


def test_nothing_is_left_after_calls_that_end_in_every_way(home):
    with home.connect() as client:
        run = client.function(lambda f, *args: f(*args), name="ends", retries=0, max_replicas=1)
        with pytest.raises(hotpin.Crashed):
            run(lambda array: os.kill(os.getpid(), signal.SIGKILL), filled(1))
        with pytest.raises(hotpin.TimedOut):
            run.options(timeout=0.3)(lambda array: time.sleep(60), filled(1))
        kept = run.submit(np.invert, filled(0))
        assert run(lambda array: int(array[0]), kept) == 255
        next(run.stream(lambda: (filled(n) for n in range(99))))
        worker = run(os.getpid)
        del kept
        members = [member["pid"] for member in home.status()["members"]]
        until(lambda: not any(map(segments_of, [worker, *members])))
