import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time

import joblib
import numpy
import pytest
from joblib import Parallel, delayed

import hotpin
import hotpin.joblib
from waiting import TIMEOUT, until

LARGE = 1 << 17  # So many floats are 1 MiB.


@pytest.fixture(scope="module")
def cluster(home):
    with home.connect() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def backend(cluster):
    with joblib.parallel_backend("hotpin", n_jobs=2):
        yield


@pytest.fixture
def puts(monkeypatch):
    """The sizes of the values that are stored during a test."""
    sizes, put = [], hotpin.Cluster.put

    def record(cluster, array, **settings):
        sizes.append(array.size)
        return put(cluster, array, **settings)

    monkeypatch.setattr(hotpin.Cluster, "put", record)
    return sizes


def each(function, inputs, **settings):
    return Parallel(**settings)(delayed(function)(item) for item in inputs)


def test_tasks_run_in_order_on_workers_that_stay_warm():
    assert each(abs, range(0, -300, -1)) == list(range(300))
    pids = {pid for _ in range(5) for pid in each(lambda _: os.getpid(), range(4))}
    assert len(pids) <= 2 and os.getpid() not in pids


def test_workers_that_stay_idle_are_deleted(cluster, monkeypatch):
    def is_deployed():
        return any(function["name"].startswith("brief-") for function in cluster.status()["functions"])

    def inputs():
        yield from (0, 0)
        assert is_deployed()

    monkeypatch.setattr("hotpin._pool.warm._IDLE_TIMEOUT", 0.1)
    with joblib.parallel_backend("hotpin", n_jobs=2, name="brief", min_replicas=1):
        each(abs, inputs(), pre_dispatch="all")
    until(lambda: not is_deployed())


def test_n_jobs_counts_the_clusters_cpus(cluster):
    [cpus] = [member["resources"]["cpus"] for member in cluster.status()["members"] if member["tier"] == "executor"]
    assert [joblib.effective_n_jobs(n) for n in (-1, -2, 7)] == [max(cpus, 2), max(cpus - 1, 1), 7]
    assert each(lambda _: os.getpid(), [0], n_jobs=1) == [os.getpid()]
    with pytest.raises(ValueError, match="n_jobs cannot be 0"):
        each(abs, [0], n_jobs=0)


def test_a_large_array_is_stored_once_for_each_call_and_then_freed(cluster, puts):
    table = numpy.ones((LARGE, 2))
    arguments = {"strided": table[:, 0], "whole": table}
    with Parallel(batch_size=1) as parallel:
        for value in 1, 2:
            table[:] = value
            sums = parallel(delayed(lambda held: [a.sum() for a in held.values()])(arguments) for _ in range(6))
            assert sums == [[value * LARGE, value * LARGE * 2]] * 6
    assert puts == [LARGE, 2 * LARGE] * 2
    until(lambda: not list(cluster.kv.keys("hotpin/object/")))


def test_an_array_of_one_task_is_neither_stored_nor_taken_for_another(puts):
    assert each(numpy.mean, (numpy.full(LARGE, n) for n in range(12)), batch_size=1) == list(range(12))
    assert puts == [LARGE]  # The first batch cannot tell.


@pytest.mark.parametrize("size", [LARGE, LARGE // 4])
def test_a_task_may_write_to_its_array_and_no_other_batch_sees_that(size, puts):
    def increment(array):
        array += 1
        return array.max()

    array = numpy.zeros(size)
    assert each(increment, [array] * 8, batch_size=1) == [1] * 8
    array[0], array.flags.writeable = 5, False
    assert each(increment, [array] * 8, batch_size=1) == [6] * 8
    assert puts == [size] * 2


def test_tasks_write_to_a_mapped_file(tmp_path):
    output = numpy.memmap(tmp_path / "output", float, "w+", shape=(4, 2))
    each(lambda n: output.__setitem__((n, 0), n), range(4))
    Parallel()(delayed(lambda cell, n: (cell.fill(-n), cell.flush()))(output[n, 1:], n) for n in range(4))
    assert output.tolist() == [[n, -n] for n in range(4)]


def test_a_ref_reaches_a_task_as_its_value(cluster):
    assert each(sum, [cluster.put([1, 2])] * 3) == [3] * 3


def test_a_failure_reaches_the_caller_and_the_next_call_works():
    with Parallel() as parallel:
        with pytest.raises(ZeroDivisionError) as raised:
            parallel(delayed(lambda n: 1 / n)(n) for n in (1, 0))
        assert "1 / n" in str(raised.value.__cause__)
        assert parallel(delayed(abs)(-n) for n in range(3)) == [0, 1, 2]
    for sound in 0, 20:  # After the first few, joblib submits from another thread.
        with pytest.raises(TypeError, match="cannot pickle"):
            each(id, [0] * sound + [threading.Lock()] * 5000)
    with pytest.raises(hotpin.Invalid, match="did you mean 'retries'"), joblib.parallel_backend("hotpin", retrys=1):
        each(abs, [0])


def test_workers_that_did_not_start_are_tried_again_by_the_next_call(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    with joblib.parallel_backend("hotpin", n_jobs=2, python=python):
        with pytest.raises(hotpin.LoadFailed):
            each(abs, [-1])
        python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        assert each(abs, [-1]) == [1]


def test_a_timeout_stops_the_tasks_and_one_that_will_not_stop_holds_up_nothing(tmp_path):
    def stubborn(n):
        try:
            (tmp_path / f"started-{n}").touch()
            time.sleep(600)
        finally:
            (tmp_path / f"told-{n}").touch()
            while not (tmp_path / "released").exists():
                time.sleep(0.01)

    def once_started():
        yield from range(2)
        until(lambda: len(list(tmp_path.glob("started-*"))) == 2)

    try:
        with pytest.raises(multiprocessing.TimeoutError):
            each(stubborn, once_started(), timeout=0.05)
        until(lambda: len(list(tmp_path.glob("told-*"))) == 2)
        assert each(abs, [-1, -2], timeout=TIMEOUT) == [1, 2]
    finally:
        (tmp_path / "released").touch()


def test_a_failed_call_leaves_one_that_overlaps_it_alone():
    def inputs():
        yield from (0.1, 0.1)
        with pytest.raises(TypeError):
            each(abs, ["text"])

    assert each(time.sleep, inputs(), pre_dispatch="all", timeout=TIMEOUT) == [None, None]


def test_a_nested_call_uses_threads_of_its_worker():
    def nested(backend):
        import hotpin.joblib  # noqa: F401

        with joblib.parallel_backend(backend) if backend else contextlib.nullcontext():
            assert joblib.effective_n_jobs(-1) == joblib.cpu_count()
            return set(each(lambda _: os.getpid(), range(3), n_jobs=-1)) == {os.getpid()}

    assert each(nested, [None, "hotpin"]) == [True, True]


def test_it_hands_each_outcome_to_a_callback_as_newer_joblibs_require():
    backend, ended = hotpin.joblib.Backend(), queue.SimpleQueue()
    backend.configure(2)
    backend.start_call()

    def outcome(argument):
        backend.submit(joblib.parallel.BatchedCalls([(abs, [argument], {})], "threading"), callback=ended.put)
        return backend.retrieve_result_callback(ended.get(timeout=TIMEOUT))

    assert outcome(-1) == [1]
    for argument, message in ("text", "bad operand"), (threading.Lock(), "cannot pickle"):
        with pytest.raises(TypeError, match=message):
            outcome(argument)
    backend.stop_call()


def test_options_and_the_limit_on_inner_threads_reach_the_workers():
    assert each(os.getenv, ["OPENBLAS_NUM_THREADS"]) == ["1"]
    with joblib.parallel_backend("hotpin", n_jobs=2, inner_max_num_threads=3, env={"COLOUR": "red"}):
        assert each(os.getenv, ["OPENBLAS_NUM_THREADS", "COLOUR"]) == ["3", "red"]


NOTEBOOK = """
import os, joblib, numpy, hotpin.joblib

def each(function, inputs):
    return joblib.Parallel(n_jobs=2, backend="hotpin")(joblib.delayed(function)(item) for item in inputs)

numpy.random.seed(0)
rate, table, pids = 1, numpy.zeros(1 << 17), set()

def work(n):
    return n * rate + int(table[0])

print(each(work, [1, 2]))
rate = 10
print(each(work, [1, 2]))
table[0] = 5
print(each(work, [1, 2]))

kept = []
for version in "ab":
    exec(f"class Model:\\n def name(self): return {version!r}")
    kept.append(Model())
    print(each(lambda model: model.name(), kept), [type(m) for m in each(lambda m: m, kept)] == list(map(type, kept)))
    pids.update(each(lambda _: os.getpid(), range(4)))
print(len(pids) <= 2, each(lambda _: numpy.random.random(), [0]) != [numpy.random.random()])
"""


def test_with_no_cluster_running_each_call_sees_the_script_as_it_is_then(empty_home):
    assert empty_home.python("-c", NOTEBOOK).communicate(timeout=2 * TIMEOUT)[0].splitlines() == [
        "[1, 2]", "[10, 20]", "[15, 25]", "['a'] True", "['a', 'b'] True", "True True",
    ]


INTERRUPTED = """
import time, joblib, hotpin.joblib

def endless():
    print("started", flush=True)
    time.sleep(600)

with joblib.parallel_backend("hotpin", n_jobs=2):
    try:
        joblib.Parallel()(joblib.delayed(endless)() for _ in range(100))
    except KeyboardInterrupt:
        print("then", joblib.Parallel()([joblib.delayed(abs)(-1)]))
"""


def test_ctrl_c_ends_a_call(home):
    terminal = dict(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), start_new_session=True)
    with home.python("-c", INTERRUPTED, **terminal) as script:
        try:
            assert script.stdout.readline().startswith("started")
            os.killpg(script.pid, signal.SIGINT)
            assert "then [1]" in script.communicate(timeout=TIMEOUT)[0] and script.returncode == 0
        finally:
            script.kill()


SCIKIT_LEARN = """
import joblib, hotpin.joblib
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score

class Forest(RandomForestClassifier):
    pass

def scorer(model, X, y):
    return model.predict_proba(X)[range(len(y)), y].mean()

def study():
    X, y = load_iris(return_X_y=True)
    forest = Forest(4, random_state=0, n_jobs=2)
    search = GridSearchCV(forest, {"max_depth": [1, 3]}, scoring=scorer, cv=2).fit(X, y)
    scores = *search.cv_results_["mean_test_score"], *cross_val_score(search, X, y, cv=2), scorer(search, X, y)
    return [round(score, 9) for score in scores]

alone = study()
with joblib.parallel_backend("hotpin"):
    print(study() == alone, len(hotpin.current().status()["functions"]) > 0)
"""


@pytest.mark.slow
def test_scikit_learn_gives_what_it_gives_alone(home):
    assert home.python("-c", SCIKIT_LEARN).communicate(timeout=4 * TIMEOUT)[0] == "True True\n"
