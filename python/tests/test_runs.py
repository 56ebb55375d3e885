"""A map sends quick calls in runs, and each call still has its own argument, result, error and retries."""

import collections
import itertools
import os
import random
import signal
import sys

import numpy
import pytest

import hotpin
from hotpin import _map_sender
from waiting import summary, until


def is_in_run():
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.endswith("_worker/runs.py"):
        frame = frame.f_back
    return frame is not None


def note(path, text):
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{text}\n".encode())
    os.close(file)


def notes(path):
    return collections.Counter(path.read_text().splitlines() if path.exists() else ())


def act(order, *more):
    """Echoes its arguments, unless it is given a tuple that says what to do."""
    if type(order) is not tuple:
        return (order, *more) if more else order
    what, *details = order
    if what == "path":
        return is_in_run()
    if what == "raise":
        raise ValueError(*details)
    if what == "make":
        return bytes(*details)
    path, name = details
    note(path, name)
    if what == "crash" or (what == "crash once" and not hotpin.context().attempt):
        note(f"{path}.crashes", is_in_run())
        os.kill(os.getpid(), signal.SIGKILL)
    if what == "wait":
        try:
            note(f"{path}.waits", is_in_run())
            until(lambda: os.path.exists(f"{path}.gate"))
        finally:
            note(f"{path}.ends", name)
    return bytes(60_000) if what == "make and note" else name


def quick(function):
    """Returns the function once the first calls of its next map will be in a run."""
    until(lambda: list(function.map(range(5000))) and next(function.map([("path",)] * 40)))
    until(lambda: list(function.map(range(5000))) and function._find_session().run_lengths[function.name] >= 64)
    return function


@pytest.fixture(scope="module")
def f(cluster):
    return cluster.function(act, min_replicas=2, max_replicas=2, retries=1)


def orders(path, count, **special):
    """Returns orders that each note their index. special has the kind of some, by "at" and their index."""
    return [(special.get(f"at{n}", "note"), str(path), n) for n in range(count)]


class Number(int):
    pass


def test_values_and_their_types_arrive_in_order(f):
    draw = random.Random(1)
    kinds = [
        None, True, -1, 2**200, 0.1, float("inf"), "é\ud800", "x" * 5000, b"", b"y" * 3000, bytearray(b"z"), Number(3),
        numpy.float32(2), [1, (2,)], {"a": {1}}, b"w" * 100_000,
    ]
    inputs = draw.choices(kinds, [1000] * 7 + [5] * 9, k=20_000)
    results = list(quick(f).map(inputs))
    assert results == inputs and list(map(type, results)) == list(map(type, inputs))
    assert list(quick(f).map(range(3000), "abc" * 1000)) == list(zip(range(3000), "abc" * 1000))


def test_each_input_is_captured_as_it_is_read(f):
    def refill(buffer):
        for buffer[0] in range(2000):
            yield buffer

    assert list(quick(f).map(refill([0]))) == [[n] for n in range(2000)]


def test_a_call_does_not_wait_for_a_later_input(f, tmp_path):
    def slowly():
        for n, order in enumerate(orders(tmp_path / "runs", 3)):
            yield order
            until(lambda: notes(tmp_path / "runs")[str(n)])

    assert list(quick(f).map(slowly())) == [0, 1, 2]


def test_errors_and_large_results_are_their_own_calls(f):
    inputs = list(range(5000))
    inputs[10], inputs[11], inputs[4999] = ("raise", "first"), ("make", 3 << 20), ("raise", "last")
    inputs[2000:2030] = [("make", 30_000)] * 30  # They overflow the memory in which a run leaves its results.
    results = list(quick(f).map(inputs, return_exceptions=True))
    assert [(n, result.args) for n, result in enumerate(results) if isinstance(result, ValueError)] == [
        (10, ("first",)), (4999, ("last",))
    ]
    assert all(result == (bytes(given[1]) if type(given) is tuple else given)
               for given, result in zip(inputs, results) if not isinstance(result, ValueError))
    results = quick(f).map(inputs)
    assert list(itertools.islice(results, 10)) == inputs[:10]
    with pytest.raises(ValueError, match="first"):
        next(results)


def test_a_crash_runs_only_its_own_call_again(f, tmp_path):
    path = tmp_path / "runs"
    results = list(quick(f).map(orders(path, 40, at5="crash once", at30="crash"), return_exceptions=True))
    assert isinstance(results.pop(30), hotpin.Crashed) and results == [n for n in range(40) if n != 30]
    assert notes(path) == {str(n): 1 + (n in (5, 30)) for n in range(40)}
    assert notes(tmp_path / "runs.crashes")["True"]


def test_with_no_retries_a_crash_fails_only_its_own_call_and_says_why(cluster, tmp_path):
    f, path = cluster.function(act, name="once", min_replicas=1, max_replicas=1, retries=0), tmp_path / "runs"
    results = list(quick(f).map(orders(path, 40, at5="crash"), return_exceptions=True))
    assert "SIGKILL" in str(results.pop(5)) and results == [n for n in range(40) if n != 5]
    assert notes(path) == {str(n): 1 for n in range(40)}


def test_a_slow_call_holds_up_neither_the_results_before_it_nor_the_calls_after_it(f, tmp_path):
    path = tmp_path / "runs"
    results = quick(f).map(orders(path, 40, at5="wait"))
    assert list(itertools.islice(results, 5)) == list(range(5))
    until(lambda: len(notes(path)) == 40)
    (tmp_path / "runs.gate").touch()
    assert list(results) == list(range(5, 40))
    assert notes(path) == {str(n): 1 for n in range(40)}


def test_a_timeout_ends_only_its_own_call(cluster, tmp_path):
    f, path = cluster.function(act, name="timed", min_replicas=1, max_replicas=1, timeout="500ms"), tmp_path / "runs"
    results = list(quick(f).map(orders(path, 40, at5="wait"), return_exceptions=True))
    assert isinstance(results.pop(5), hotpin.TimedOut) and results == [n for n in range(40) if n != 5]
    assert notes(path) == {str(n): 1 for n in range(40)}


def test_closing_a_map_cancels_the_call_that_is_running(f, tmp_path):
    results = quick(f).map(orders(tmp_path / "runs", 40, at5="wait"))
    next(results)
    until(lambda: notes(tmp_path / "runs.waits"))
    results.close()
    until(lambda: notes(tmp_path / "runs.ends"))


def test_a_cancel_spares_the_requests_of_the_runs_finished_calls(cluster, tmp_path):
    def wait_at_gate():
        until((tmp_path / "gate").exists)
        note(tmp_path / "cancelled", hotpin.context().cancelled)

    inner = cluster.function(lambda action: action(), name="inner", concurrency=2)

    def outer(order):
        return inner.submit(wait_at_gate) and is_in_run() if order == "start" else act(order)

    f = cluster.function(outer, min_replicas=1, max_replicas=1)
    results = quick(f).map(["start", ("wait", str(tmp_path / "runs"), 1)])
    assert next(results)
    until(lambda: notes(tmp_path / "runs.waits"))
    results.close()
    until(lambda: notes(tmp_path / "runs.ends"))
    (tmp_path / "gate").touch()
    assert until(lambda: notes(tmp_path / "cancelled")) == {"False": 1}


def test_a_map_whose_results_turn_large_stops_while_it_is_not_read(cluster, f, tmp_path, monkeypatch):
    monkeypatch.setattr(_map_sender, "_MAX_UNREAD", 1 << 20)
    quick_calls, path = 20_000, tmp_path / "runs"
    results = quick(f).map([0] * quick_calls + [("make and note", str(path), n) for n in range(10_000)])
    assert len(list(itertools.islice(results, quick_calls + 1))) == quick_calls + 1
    until(lambda: not summary(cluster, "act")["running"] and not summary(cluster, "act")["queued"])
    assert len(notes(path)) < 1000
    results.close()


def test_a_window_bounds_the_inputs_that_are_read(f):
    inputs = itertools.count()
    for taken, _ in zip(range(1, 500), quick(f).map(inputs, window=40)):
        assert int(repr(inputs)[6:-1]) <= taken + 40


def test_a_map_goes_on_when_its_function_stops_taking_runs(cluster):
    f = quick(cluster.function(act, name="changing"))
    cluster.function(act, name="changing", concurrency=2)
    assert list(f.map(range(3000))) == list(range(3000))
    assert not any(f.map([("path",)] * 100))


def test_a_function_maps_in_runs(run, f):
    def inner():
        return any(quick(f).map([("path",)] * 100)), sum(f.map(range(10_000)))

    assert run(inner) == (True, sum(range(10_000)))


def test_each_call_of_a_run_is_counted(up, monkeypatch):
    home = up()
    monkeypatch.setenv("HOTPIN_SAME_HOST", "0")
    with home.connect() as cluster:
        results = list(cluster.function(act).map([("path",)] * 20_000 + [("raise",)], return_exceptions=True))
        assert results.count(True) > 10_000
        until(lambda: (home.calls("act", "ok"), home.calls("act", "raised")) == (20_000, 1))
