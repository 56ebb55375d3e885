"""Measures redeploys, batching and methods, and fails on a missed target."""

from __future__ import annotations

import concurrent.futures
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterable

from peers.verdict import report

import hotpin

DIGITS = Path(__file__).parent.parent / "examples/digits"
ROUNDS = 5


def rate(results: Callable[[], Iterable[object]], expected: list[Any]) -> float:
    start = time.perf_counter()
    if list(results()) != expected:
        sys.exit("a result was wrong")
    return len(expected) / (time.perf_counter() - start)


def compare(
    what: str, target: float, ours: Callable[[], float], theirs: Callable[[], float], rounds: int = ROUNDS
) -> bool:
    """Takes the medians of interleaved rounds, after one of each to warm up."""
    rates = [(ours(), theirs()) for _ in range(rounds + 1)][1:]
    fast, slow = (statistics.median(side) for side in zip(*rates))
    finding = f"{what}: {fast:,.0f} against {slow:,.0f} calls a second, {fast / slow:.2f} times"
    return report(finding, f"at least {target}", fast >= target * slow)


def batching(cluster: hotpin.Cluster) -> bool:
    sys.path.insert(0, str(DIGITS))
    from digits import Classifier

    batched = cluster.function(Classifier, max_replicas=1)

    @cluster.function(max_replicas=1)
    def single(image: list[float]) -> Any:
        return batched.local([image])[0]

    images = [json.loads(line) for line in (DIGITS / "samples.jsonl").read_text().splitlines()]
    labels = batched.local(images)
    return compare(
        "the classifier with batching, against without", 5,
        lambda: rate(lambda: batched.map(images * 2000), labels * 2000),
        lambda: rate(lambda: single.map(images * 200), labels * 200),
    )


def methods(cluster: hotpin.Cluster) -> bool:
    """One replica serves both sides, since two would differ by more than the target in where they happen to run."""

    class Model:
        def __call__(self, x: int) -> int:
            return x

        @hotpin.method
        def echo(self, x: int) -> int:
            return x

    model = cluster.function(Model, min_replicas=1, max_replicas=1)
    echo: hotpin.Function[int] = model.echo
    few, many = list(range(2000)), list(range(100_000))
    return all([
        compare(
            "a method, one call at a time, against a plain call", 0.95,
            lambda: rate(lambda: (model.echo(x) for x in few), few),
            lambda: rate(lambda: (model(x) for x in few), few), rounds=41,
        ),
        compare(
            "a method's map, against a plain map", 0.95,
            lambda: rate(lambda: echo.map(many), many),
            lambda: rate(lambda: model.map(many), many), rounds=41,
        ),
    ])


def redeploying(cluster: hotpin.Cluster) -> bool:
    """Eight callers keep four replicas busy. The new version takes a second to load."""

    def deploy(version: int) -> hotpin.Function[Any]:
        class Model:
            def __init__(self) -> None:
                time.sleep(1)

            def __call__(self) -> int:
                time.sleep(0.005)
                return version

        return cluster.function(Model, name="Model", min_replicas=4, max_replicas=4)

    def slowest_call(until: concurrent.futures.Future[None]) -> float:
        slowest = 0.0
        while not until.done():
            start = time.perf_counter()
            model()
            slowest = max(slowest, time.perf_counter() - start)
        return slowest

    def slowest_during(change: Callable[[], None]) -> float:
        with concurrent.futures.ThreadPoolExecutor(9) as pool:
            slowest = max(pool.map(slowest_call, [changed := pool.submit(change)] * 8))
        changed.result()
        return slowest

    def redeploy() -> None:
        for version in range(1, ROUNDS + 1):
            if deploy(version)() != version:
                sys.exit("the old version answered after the deploy")
            time.sleep(1.5)

    model = deploy(0)
    time.sleep(2)
    steady, worst = slowest_during(lambda: time.sleep(5)), slowest_during(redeploy)
    slowest = f"the slowest took {worst * 1000:.0f} ms, or {steady * 1000:.0f} ms without them"
    return report(f"{ROUNDS} redeploys under load: no call failed, and {slowest}", "at most 50 ms", worst <= 0.05)


def main() -> None:
    outcomes = []
    for measure in (batching, methods, redeploying):
        with hotpin.local() as cluster:
            outcomes.append(measure(cluster))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
