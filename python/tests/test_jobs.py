"""Jobs: what they take and give, and how they are found and mended."""

import concurrent.futures
import dataclasses
import datetime
import json
import math
import pickle
import threading
import time
import warnings

import numpy as np
import pytest

import hotpin
from hotpin import _jobs
from waiting import TIMEOUT, until


@pytest.fixture(scope="module")
def outcome(cluster):
    return lambda *args, **kwargs: cluster.result(cluster.enqueue(*args, **kwargs), TIMEOUT)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(_jobs, "_PAGE_SIZE", 4)
    monkeypatch.setattr(_jobs, "_MAX_RETRY_IDS", 2)


def test_a_job_takes_what_a_call_takes(cluster, run, outcome):
    assert outcome("run", len, {1, 2}) == 2
    assert outcome(run, dict, target=run.submit(abs, -1), args=cluster.put(2)) == {"target": 1, "args": 2}
    assert outcome(run, lambda **named: list(named), z=1, a=2) == ["z", "a"]
    assert outcome(run.options(store_as="job", key="a"), abs, -7) == cluster.kv["job"] == 7
    with pytest.raises(hotpin.TimedOut):
        outcome(run.options(timeout=0.05), time.sleep, 600)


def test_a_job_of_a_dag_takes_keywords_and_defaults(cluster, run, outcome):
    made = cluster.dag(lambda real, imag=2: run(complex, real, imag), name="made")
    assert outcome(made, real=1) == 1 + 2j


def test_the_order_of_keywords_makes_no_second_job(cluster, run):
    first = cluster.enqueue(run, dict, a=1, b=2, key="once")
    assert cluster.enqueue(run, dict, b=2, a=1, key="once") == first
    assert cluster.enqueue(run, dict, b=2, kwargs={"a": 1}, key="once") == first
    with pytest.raises(hotpin.Conflict):
        cluster.enqueue(run, dict, a=2, b=1, key="once")


def test_a_parameter_that_is_named_like_a_setting_is_not_lost(cluster, outcome):
    @cluster.function
    class Fetch:
        def __call__(self, key, delay=0):
            return [key, delay]

    with pytest.raises(hotpin.Invalid, match=r"give Fetch its own with kwargs=\{'key': ...\}"):
        cluster.enqueue(Fetch, key="a")
    with pytest.warns(UserWarning, match="does not pass it to Fetch, which also has a parameter delay") as warned:
        assert outcome(Fetch, "a", delay=0.01) == ["a", 0]
    assert warned[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert outcome(Fetch, "a", key="the job's") == ["a", 0]
        assert outcome(Fetch, kwargs={"key": "b", "delay": 3600}, delay=0) == ["b", 3600]
    with pytest.raises(hotpin.Invalid, match="the argument x is given both"):
        cluster.enqueue(Fetch, x=1, kwargs={"x": 2})


def items(*each):
    yield from each


@pytest.mark.parametrize("make, result", [
    (lambda: (1, {2}), [1, [2]]),
    (lambda: {1: datetime.date(2020, 1, 2)}, {"1": "2020-01-02"}),
    (lambda: (np.int64(1), np.float32(2)), [1, 2]),
    (lambda: bytearray(b"a"), b"a"),
    (lambda: iter((1, 2)), [1, 2]),
    (lambda: items(b"a", b"b"), b"ab"),
    # The rest have no form in JSON.
    (lambda: (1j, b"a"), (1j, b"a")),
    (lambda: math.inf, math.inf),
    (lambda: iter((1j,)), [1j]),
    (lambda: items(b"a", 1), [b"a", 1]),
])
def test_a_result_is_a_pickle_only_if_it_cannot_be_json(run, outcome, make, result):
    got = outcome(run, make)
    assert (type(got), got) == (type(result), result)


def test_a_pickled_result_can_be_large_stored_or_one_of_a_batch(cluster, run, outcome):
    assert (outcome(run.options(store_as="large"), np.full, 100_000, 1j) == cluster.kv["large"]).sum() == 100_000
    roots = cluster.function(lambda xs: [(x ** 0.5,) for x in xs], name="roots", batch_size=2, batch_wait=0.1)
    ids = [cluster.enqueue(roots, x) for x in (4, -4)]
    assert [cluster.result(id, TIMEOUT) for id in ids] == [[2], (pytest.approx(2j),)]
    with pytest.raises(hotpin.RemoteError, match="returned a lock that cannot be pickled"):
        outcome(run, lambda: threading.Lock())


def test_python_gets_a_jobs_arrays_back_and_other_readers_get_small_ones_as_json(home):
    with home.connect() as cluster:
        run = cluster.function(lambda f, *args: f(*args), name="run")
        small = cluster.enqueue(run.options(store_as="small"), lambda: {"rows": (np.arange(2, dtype=np.int8),)})
        medium, large = (cluster.enqueue(run, np.ones, size) for size in (300_000, 1_000_001))
        for result in (cluster.result(small, TIMEOUT), cluster.kv["small"]):
            assert repr(result) == "{'rows': (array([0, 1], dtype=int8),)}"
        assert [cluster.result(id, TIMEOUT).sum() for id in (medium, large)] == [300_000, 1_000_001]
        assert json.loads(home.hotpin("result", small).stdout) == {"rows": [[0, 1]]}
        assert json.loads(home.hotpin("result", medium).stdout) == [1] * 300_000
        assert "pickle" in home.refused("result", large)


def test_a_result_with_arrays_is_json_if_its_pickle_cannot_be_made_or_rebuilt(run, outcome):
    class Unbuildable:
        def __init__(self, held):
            self.held = held

        def to_dict(self):
            return {"array": np.arange(2)}

        def __reduce__(self):
            return int, (self.held,)

    assert outcome(run, lambda: Unbuildable(threading.Lock())) == {"array": [0, 1]}
    with pytest.warns(UserWarning, match="lists in place of its arrays.*cannot be rebuilt"):
        assert outcome(run, Unbuildable, "no number") == {"array": [0, 1]}


def test_a_job_keeps_its_objects_though_they_are_dropped(cluster, run):
    dropped = cluster.put(-2)
    id = cluster.enqueue(run, abs, dropped, delay=0.2)
    dropped.drop()
    assert cluster.result(id, TIMEOUT) == 2
    with pytest.raises(hotpin.Error, match="was dropped or has expired; put it again"):
        cluster.enqueue(run, abs, dropped)


def test_large_arguments_are_downloaded_only_when_they_are_read(cluster, run):
    id = cluster.enqueue(run, len, np.ones(1 << 18), delay=600)
    read, unread = cluster.job(id), cluster.job(id)
    assert len(pickle.dumps(read)) < 1000 and dataclasses.asdict(read)["id"] == id
    assert read.args[1].sum() == 1 << 18
    cluster.cancel(id)
    with pytest.raises(hotpin.NotFound, match="has ended since it was read"):
        unread.args


def test_a_failed_job_raises_what_a_call_would(run, outcome):
    with pytest.raises(hotpin.RemoteError) as raised:
        outcome(run, int, "x")
    assert isinstance(raised.value, ValueError) and raised.value.remote_type == "ValueError"


def test_a_wait_for_a_result_can_time_out(cluster, run):
    waiting = cluster.enqueue(run, abs, 1, delay="1h")
    for timeout in 0, -1, "50ms":
        with pytest.raises(concurrent.futures.TimeoutError, match=f"the job {waiting} has not ended"):
            cluster.result(waiting, timeout=timeout)
    cluster.cancel(waiting)
    with pytest.raises(hotpin.Cancelled):
        cluster.result(waiting, timeout=0)


def test_a_functions_own_timeout_error_is_not_taken_for_a_job_that_goes_on(run, outcome):
    with pytest.raises(hotpin.RemoteError) as raised:
        outcome(run, lambda: concurrent.futures.Future().result(0))
    assert not isinstance(raised.value, concurrent.futures.TimeoutError)
    assert isinstance(raised.value.original, concurrent.futures.TimeoutError)


def test_the_failed_jobs_of_a_batch_are_found_and_run_again(cluster, tmp_path, small_pages):
    @cluster.function
    def convert(n, *, scale):
        if n % 2 and not (tmp_path / "mended").exists():
            raise ValueError(f"{n} is odd\nand more")
        return n * scale[0]

    def await_counts(**counts):
        until(lambda: cluster.count_jobs(convert) == hotpin.JobCounts(**counts))

    await_counts()
    began = datetime.datetime.now(datetime.timezone.utc)
    ids = [cluster.enqueue(convert, n, scale=(10,)) for n in range(10)]
    await_counts(succeeded=5, failed=5)
    assert cluster.count_jobs()["convert"].failed == 5
    assert sorted(job.id for job in cluster.jobs("convert", since="7d")) == sorted(ids)
    assert list(cluster.jobs(convert, since="1us")) == []
    failed = list(cluster.jobs(convert, state="failed"))
    assert [job.id for job in failed] == ids[::-2]

    job = cluster.job(failed[3])
    assert (job.function, job.state, job.attempts, job.code) == ("convert", "failed", 1, "raised")
    assert (job.args, job.kwargs) == ((3,), {"scale": (10,)})
    assert "3 is odd\nand more" in job.error and "in convert" in job.traceback
    assert began - datetime.timedelta(seconds=1) < job.submitted <= job.ended < job.expires
    assert repr(failed[0]).startswith(f"<hotpin.Job {ids[9]} of convert, failed: ") and "9 is odd" in repr(failed[0])
    assert dataclasses.asdict(job)["id"] == ids[3]

    (tmp_path / "mended").touch()
    assert cluster.retry_jobs(ids=[*failed[:3], ids[9]]) == hotpin.JobsChanged(changed=3)
    assert cluster.retry_jobs(ids=[]) == hotpin.JobsChanged()
    assert cluster.retry_jobs(convert).changed == 2
    assert [cluster.result(id, TIMEOUT) for id in ids] == list(range(0, 100, 10))


def test_a_purge_and_a_delete_say_how_many_jobs_they_cancel(cluster):
    later = cluster.function(lambda x: x, name="later")
    ref = cluster.put("stored")
    ids = [cluster.enqueue(later, ref, delay="1h") for _ in range(3)]
    assert cluster.job(ids[0]).args[0].get() == "stored"
    assert cluster.purge_jobs(later) == hotpin.JobsChanged(changed=3)
    assert cluster.retry_jobs(later).changed == 0
    assert cluster.retry_jobs(ids=ids[0]).changed == 1
    assert cluster.result(ids[0], TIMEOUT) == "stored"
    cluster.enqueue(later, 1, delay="1h")
    assert cluster.delete("later") == 1
    assert cluster.count_jobs("later") == hotpin.JobCounts(succeeded=1, cancelled=3)


def test_a_misuse_names_the_remedy(cluster, run):
    with pytest.raises(hotpin.Invalid, match="state must be one of waiting, "):
        cluster.jobs(state="dead")
    with pytest.raises(hotpin.Invalid, match="either a function or ids"):
        cluster.retry_jobs(["an id"])
    with pytest.raises(hotpin.Invalid, match="the id that enqueue returned"):
        cluster.result(run.submit(abs, 1))
    with pytest.raises(hotpin.Invalid, match="neither a deployed function nor the name of one"):
        cluster.purge_jobs("")
    with pytest.raises(hotpin.FunctionNotFound):
        cluster.purge_jobs("absent")
    with pytest.raises(hotpin.NotFound):
        cluster.job("0" * 32)


def test_a_function_can_enqueue_and_inspect_jobs(run):
    assert run(lambda: (here := hotpin.current()).result(here.enqueue("run", complex, imag=1), TIMEOUT)) == 1j
    assert run(lambda: (here := hotpin.current()).job(here.enqueue("run", abs, -7, delay="1h")).args) == (abs, -7)


def test_a_key_that_stands_for_a_cancelled_job_warns(cluster, run):
    id = cluster.enqueue(run, abs, -1, key="withdrawn", delay="1h")
    cluster.cancel(id)
    with pytest.warns(UserWarning, match="stands for a cancelled job of run"):
        assert cluster.enqueue(run, abs, -1, key="withdrawn") == id
    assert cluster.retry_jobs(cluster.job(id)).changed == 1
    assert cluster.result(id, TIMEOUT) == 1
