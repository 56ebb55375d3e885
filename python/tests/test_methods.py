"""A class's marked methods are called as functions are, and share its replicas."""

import asyncio
import pickle
import sys
import threading
import time

import pytest

import hotpin
from conftest import write_files
from hotpin._method import TAKEN_NAMES
from waiting import TIMEOUT, until


def path():
    """Returns the module of the worker that has called the method."""
    return sys._getframe(2).f_globals["__name__"].rpartition(".")[2]


class Base:
    @hotpin.method
    def negate(self, x):
        raise NotImplementedError


@pytest.fixture(scope="module")
def model(cluster):
    @cluster.function(name="model", max_replicas=1, init=10)
    class Model(Base):
        KIND = "linear"

        def __init__(self, bias):
            self.bias = bias

        def negate(self, x):
            return -x

        @hotpin.method
        def add(self, x, key=0):
            return x + self.bias + key

        @hotpin.method
        def set(self, bias):
            self.bias = bias

        @hotpin.method
        def count(self, n):
            yield from map(self.negate, range(n))

        @hotpin.method
        def where(self, _=None):
            return path()

        @hotpin.method
        @staticmethod
        def invert(x):
            return 1 / x

        def unmarked(self):
            return "secret"

    return Model


def test_every_way_of_calling(cluster, model):
    assert (model.add(1), model.add(1, key=100), model.negate(1), model.invert(4)) == (11, 111, -1, 0.25)
    assert model.negate.submit(model.add.submit(1)).result(TIMEOUT) == -11
    assert list(model.add.map(range(3000))) == list(range(10, 3010))
    assert list(model.count.stream(3)) == model.count(3) == [0, -1, -2]
    assert model.add.options(store_as="sum")(1) == model.options(store_as="too").add(1) == 11
    assert (cluster.kv["sum"], cluster.kv["too"], model.add._routing) == (11, 11, {})
    assert cluster.lookup("model").add(1) == cluster.lookup("model/add")(1) == 11
    assert model.KIND == "linear"
    with pytest.raises(ZeroDivisionError):
        model.invert(0)


def test_methods_share_one_instance_there_and_another_here(model):
    model.set(20)
    model.set.local(30)
    assert (model.add(1), model.add.local(1)) == (21, 31)
    model.set(10)


def test_methods_share_a_lease_and_take_runs(model):
    until(lambda: any((model.negate(n), model.where()) == (-n, "leases") for n in range(300)))
    with pytest.raises(hotpin.FunctionNotFound, match="has no __call__; call one of its methods, as in model/add"):
        model(1)
    until(lambda: "runs" in model.where.map(range(3000)))


def test_a_handle_can_be_sent_to_a_function(cluster, model, run):
    assert run(model.add, 1) == run(cluster.lookup("model/add"), 1) == 11
    assert run(lambda found: found.negate(1), cluster.lookup("model")) == -1
    assert pickle.loads(pickle.dumps(cluster.lookup("model").add.options(timeout=5)))._timeout == 5


def test_an_unknown_method(cluster, model):
    for attempt in (
        lambda: model.negat, lambda: cluster.lookup("model").negat, lambda: cluster.lookup("model/negat"),
        lambda: cluster.enqueue("model/negat"), lambda: hotpin.Function("model/negat")(),
    ):
        with pytest.raises(hotpin.FunctionNotFound, match="model has no method .negat.; did you mean .negate."):
            attempt()
    assert not hasattr(model, "negat")
    with pytest.raises(hotpin.FunctionNotFound, match="its methods are add, count"):
        hotpin.Function("model/unmarked")()


def test_a_method_is_a_step(cluster):
    @hotpin.function
    class Words:
        @hotpin.method
        def split(self, text):
            return text.split()

        @hotpin.method
        def join(self, first, second):
            return "-".join(first + second)

    @cluster.dag(colocate=[Words])
    def slug(first, second):
        return Words.join(Words.split(first), Words.split(second))

    assert slug("a b", "c") == slug.local("a b", "c") == cluster.result(cluster.enqueue(slug, "a b", "c")) == "a-b-c"


def test_a_method_is_a_job(cluster, model):
    id = cluster.enqueue(model.negate, 1)
    assert (cluster.result(id, TIMEOUT), cluster.job(id).function, cluster.job(id).method) == (-1, "model", "negate")
    with pytest.warns(UserWarning, match="model/add, which also has a parameter key"):
        cluster.enqueue(model.add, 1, key="k")
    with pytest.raises(hotpin.Invalid, match="pass model, and not model/add"):
        cluster.purge_jobs(model.add)


def test_a_job_whose_method_was_removed_fails_and_can_be_retried(cluster):
    class Old:
        @hotpin.method
        def answer(self):
            return 42

    id = cluster.enqueue(cluster.function(Old, name="changing").answer, delay="1h")
    cluster.cancel(id)
    cluster.function(lambda: "wrong", name="changing")
    cluster.retry_jobs(ids=id)
    with pytest.raises(hotpin.NotFound, match='changing has no method "answer"'):
        cluster.result(id, TIMEOUT)
    cluster.rollback("changing")
    cluster.retry_jobs(ids=id)
    assert cluster.result(id, TIMEOUT) == 42


@pytest.mark.parametrize("plain", [True, False], ids=["mixed", "all async"])
def test_each_method_has_its_own_batches(cluster, plain):
    class Async:
        @hotpin.method(batch_size=2, batch_wait=TIMEOUT)
        async def pairs(self, xs):
            return [xs] * len(xs)

        @hotpin.method(batch_size=3, batch_wait=TIMEOUT)
        async def triples(self, xs):
            return [xs] * len(xs)

        @hotpin.method
        async def count(self, n):
            for each in range(n):
                yield each

    class Mixed(Async):
        def triples(self, xs):
            return [xs] * len(xs)

    model = cluster.function(Mixed if plain else Async, name="batches", concurrency=3, max_replicas=1)
    first = [model.triples.submit(0), model.pairs.submit(1), model.triples.submit(2)]
    assert list(model.count.stream(2)) == [0, 1]
    rest = [model.pairs.submit(3), model.triples.submit(4)]
    assert [each.result(TIMEOUT) for each in first + rest] == [[0, 2, 4], [1, 3], [0, 2, 4], [1, 3], [0, 2, 4]]


def test_plain_and_async_methods_take_turns_and_can_be_cancelled(cluster):
    @cluster.function(max_replicas=1, batch_size=4)
    class Turns:
        def __init__(self):
            self.loop = asyncio.get_running_loop()

        def __call__(self, xs):
            return [2 * x for x in xs]

        @hotpin.method
        async def wait(self, seconds):
            await asyncio.sleep(seconds)
            return self.loop is asyncio.get_running_loop()

        @hotpin.method
        def block(self, seconds):
            time.sleep(seconds)
            return threading.current_thread().name

    for method in (Turns.wait, Turns.block):
        with pytest.raises(hotpin.TimedOut):
            method.options(timeout=0.1)(10 * TIMEOUT)
    patient = Turns.options(timeout=TIMEOUT)
    with pytest.raises(TypeError, match="cannot take these arguments"):
        patient.wait(1, 2)
    assert (patient(2), patient.wait(0), patient.block(0)) == (4, True, "MainThread")


def test_the_taken_names_are_all_that_a_handle_has():
    assert {name for name in dir(hotpin.Function("f")) if name[0] != "_"} <= TAKEN_NAMES.keys()


@pytest.mark.parametrize("name, method, options, complaint", [
    ("map", hotpin.method(lambda self: 1), {}, "map is an attribute of every hotpin.Function; rename it"),
    ("shutdown", hotpin.method(lambda self: 1), {}, "shutdown is a hook"),
    ("_hidden", hotpin.method(lambda self: 1), {}, "its name is private"),
    ("__call__", hotpin.method(lambda self: 1), {}, "__call__ needs no @hotpin.method"),
    ("f", hotpin.method(batch_wait=1)(lambda self: 1), {}, "batch_wait of its method f needs a batch_size"),
    ("f", hotpin.method(batch_size=2)(lambda self: (yield)), {}, "the generator f cannot have a batch_size"),
    ("f", hotpin.method(lambda self: 1), {"batch_size": 2}, "its batch_size is for __call__, which it lacks"),
])
def test_a_deploy_refuses(cluster, name, method, options, complaint):
    with pytest.raises(hotpin.Error, match=complaint):
        cluster.function(type("Refused", (), {name: method}), name="refused", **options)


def test_a_method_has_no_other_options():
    with pytest.raises(hotpin.Invalid, match="a method has no option 'gpus'"):
        hotpin.method(gpus=1)


def test_methods_are_read_from_a_file_that_does_not_run_here(home, tmp_path):
    write_files(tmp_path, {
        "base.py": """
            import os

            from hotpin import method

            if "HOTPIN_ASSIGNED" in os.environ:  # It stands for a library that only the replicas have.
                from functools import cache
                from string import Formatter

            class Base(Formatter):
                @method(batch_size=8)
                def predict(self, xs):
                    return [x + 1 for x in xs]

                @method
                @cache
                def explain(self, x):
                    return self.format("because {}", x)
        """,
        "model.py": "from base import Base\n\nclass Model(Base): pass\n",
        "clash.py": "import hotpin\n\nclass Model:\n    @hotpin.method\n    def submit(self): pass\n",
        "differs.py": """
            import os

            import hotpin

            class Model:
                def __call__(self): pass

                if "HOTPIN_ASSIGNED" in os.environ:
                    @hotpin.method
                    def extra(self): pass
        """,
    })
    assert "with the methods explain and predict" in home.deploy(tmp_path / "model.py:Model", "--name=model")
    assert (home.call("model/predict", 1), home.call("model/explain", 1)) == (2, "because 1")
    assert home.hotpin("map", "model/predict", "-", input=b"1\n2\n").stdout == b"2\n3\n"
    assert home.hotpin("result", home.hotpin("submit", "model/predict", 5).stdout.decode().strip()).stdout == b"6\n"
    assert 'did you mean "predict"?' in home.refused("call", "model/predcit", 1)
    assert "the method submit cannot be marked" in home.refused("deploy", tmp_path / "clash.py:Model")
    assert "its methods are extra here, but were none where" in home.refused("deploy", tmp_path / "differs.py:Model")
