import os
import signal

import pytest

import hotpin
from importable import late, together
from waiting import TIMEOUT, await_replicas, cached_bytes, summary, until


def test_arguments_come_in_declared_order_and_whole(cluster):
    @cluster.dag(store_as="latest")
    def diamond(a, b=(1, 2)):
        first = late(a)
        return together(late(first, 0.3), late(b), first, {"constant"}, named=late([b"x"]))

    expected = (([1], (1, 2), [1], {"constant"}), {"named": [b"x"]})
    assert diamond([1]) == diamond(a=[1]) == diamond.local([1]) == cluster.kv["latest"] == expected
    assert diamond.options(store_as="mine").submit(late.submit([1])).result(TIMEOUT) == cluster.kv["mine"] == expected
    with pytest.raises(hotpin.Invalid, match="takes 2 arguments, and was given 1; .* default applies only"):
        cluster.lookup("diamond")(1)


def test_branches_run_at_once_and_each_step_scales_on_its_own(cluster, tmp_path):
    @hotpin.function
    def meet(name):
        (tmp_path / name).touch()
        return until(lambda: len(list(tmp_path.iterdir())) == 3) and os.getpid()

    # With an idle_timeout, one call brings no spare replica.
    gather = hotpin.function(lambda *replicas: len(set(replicas)), name="gather", idle_timeout="1h")
    assert cluster.dag(lambda: gather(*map(meet, "abc")), name="fan")() == 3
    assert len(summary(cluster, "gather")["replicas"]) == 1


def test_registration_is_all_or_nothing(cluster):
    good = hotpin.function(lambda x: x, name="good")

    @hotpin.function
    class Broken:
        def __init__(self):
            raise OSError("no weights")

    with pytest.raises(hotpin.LoadFailed, match="no weights"):
        cluster.dag(lambda x: Broken(good(x)), name="half")
    for name in ("good", "half"):
        with pytest.raises(hotpin.FunctionNotFound):
            cluster.lookup(name)


def test_a_body_that_computes_is_refused(cluster):
    for body, remedy in {
        lambda x: late(x + 1): "passed whole", lambda x: late(x) if x else None: "passed whole",
        lambda x: late([late(x)]): "passed whole", lambda x: late(f"{x}"): "passed whole",
        lambda x, k=None: late(x, 0 if k is None else k): "passed whole",
        lambda x: (late(x), late(x)): "add a step that takes them", lambda x: late.submit(x): r"write late\(",
    }.items():
        with pytest.raises(hotpin.Invalid, match=remedy):
            cluster.dag(body, name="computing")


def test_a_ref_or_a_future_is_resolved_as_an_argument_and_refused_in_a_constant(cluster):
    ref, future = cluster.put("kept"), cluster.function(len).submit("ab")
    for constant in ref, [ref], {"key": (ref,)}, future, [future]:
        with pytest.raises(hotpin.Invalid, match="pass it as an argument of the DAG"):
            cluster.dag(lambda x: together(x, constant), name="constant")
    assert cluster.dag(lambda x, y=ref: together(x, y), name="constant")(future) == ((2, "kept"), {})


def test_the_last_step_may_stream(cluster):
    letters = hotpin.function(lambda text: (letter for letter in text), name="letters")
    assert list(cluster.dag(lambda text: letters(late(text)), name="spell").stream("x" * 40)) == ["x"] * 40


@pytest.fixture(scope="module")
def two_nodes():
    with hotpin.local(executors=2, threads=3) as cluster:
        yield cluster


def test_colocated_steps_share_a_node(two_nodes):
    one, two = (
        hotpin.function(lambda *nodes: [*nodes, os.getppid()], name=name, min_replicas=2, max_replicas=2, target_wait=5)
        for name in ("one", "two")
    )
    pair = two_nodes.dag(lambda _: two(one()), name="pair", colocate=True)
    for name in ("one", "two"):
        await_replicas(two_nodes, name, 2)
    assert all(first == [second] for first, second in pair.map(range(50), window=4))
    for name in ("pair", "one", "two"):
        two_nodes.delete(name)


def test_a_large_result_on_an_edge_is_freed_and_made_again_if_its_node_goes(two_nodes, tmp_path):
    @hotpin.function
    def make():
        with open(tmp_path / "nodes", "a") as nodes:
            print(os.getppid(), file=nodes)
        return b"\1" * (8 << 20)

    wait = hotpin.function(lambda _: until((tmp_path / "open").exists), name="wait", retries=3)
    total = hotpin.function(lambda data, _: data.count(1), name="total")
    future = two_nodes.dag(lambda: total(make(), wait(0)), name="edge").submit()
    until(lambda: cached_bytes(two_nodes) > 0)
    os.kill(int((tmp_path / "nodes").read_text()), signal.SIGKILL)
    (tmp_path / "open").touch()
    assert future.result(TIMEOUT) == 8 << 20
    assert len((tmp_path / "nodes").read_text().split()) == 2
    until(lambda: cached_bytes(two_nodes) == 0)


@pytest.mark.parametrize("retries", [0, 3])
def test_each_step_of_a_job_keeps_to_its_own_retries(cluster, tmp_path, retries):
    def note(letter):
        with open(tmp_path / "runs", "a") as runs:
            runs.write(letter)

    charge = hotpin.function(lambda: note("c"), name="charge", retries=0)
    boom = hotpin.function(lambda _: note("b") or os._exit(1), name="boom", retries=retries)
    with pytest.raises(hotpin.Crashed, match='at step "boom"'):
        cluster.result(cluster.enqueue(cluster.dag(lambda: boom(charge()), name="order")))
    assert (tmp_path / "runs").read_text() == "c" + "b" * (retries + 1)


def test_a_job_of_a_dag_outlasts_a_want_of_threads():
    with hotpin.local(threads=1) as cluster:
        pipeline = cluster.dag(lambda x: late(x), name="pipeline")
        cluster.function(len, min_replicas=1)
        first = cluster.enqueue(pipeline, 1)
        with pytest.raises(hotpin.NoCapacity):
            pipeline(0)
        second = cluster.enqueue(pipeline, 2)
        cluster.delete("len")
        assert (cluster.result(first), cluster.result(second)) == (1, 2)
