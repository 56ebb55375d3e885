"""A replacement for ProcessPoolExecutor. The package _pool does its work."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import itertools
import pickle
import weakref
from types import FunctionType
from typing import Any, Callable, Iterable, Iterator, Optional, TypeVar

from ._cluster import Cluster
from ._errors import Invalid
from ._pool.runner import run_chunk
from ._pool.snapshot import Pickled, Snapshot
from ._session.session import require_client

R = TypeVar("R")


class Executor(concurrent.futures.Executor):
    """Stands in for `ProcessPoolExecutor`, and also takes lambdas and a notebook's functions.

    It uses `cluster`, or else the current one, or else a private one if none is running. The options are a function's.
    mp_context is ignored.
    """

    def __init__(
        self, max_workers: Optional[int] = None, mp_context: object = None,
        initializer: Optional[Callable[..., object]] = None, initargs: Iterable[Any] = (), *,
        max_tasks_per_child: Optional[int] = None, cluster: Optional[Cluster] = None, **options: Any,
    ) -> None:
        require_client("make an Executor")
        from ._pool.pool import Pool

        if max_workers is not None and max_workers <= 0:
            raise Invalid("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None:
            if not isinstance(max_tasks_per_child, int):
                raise TypeError("max_tasks_per_child must be an integer")
            if max_tasks_per_child <= 0:
                raise Invalid("max_tasks_per_child must be >= 1")
        preparation = None if initializer is None else (initializer, tuple(initargs))
        take_snapshot = functools.partial(Snapshot, preparation)
        self._pool = Pool(cluster, max_workers, take_snapshot, {"max_calls": max_tasks_per_child, **options})
        weakref.finalize(self, self._pool.close_when_idle).atexit = False

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[R]:
        if isinstance(fn, _Mapped):
            return self._pool.submit(fn.sent, args, kwargs, fn.original)
        return self._pool.submit(fn, args, kwargs, fn)

    def map(
        self, fn: Callable[..., R], *iterables: Iterable[Any], timeout: Optional[float] = None, chunksize: int = 1,
        **more: Any,
    ) -> Iterator[R]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        mapped: Any = _Mapped(fn, chunked=chunksize > 1)
        if chunksize == 1:
            return super().map(mapped, *iterables, timeout=timeout, **more)
        inputs = zip(*iterables)
        chunks = iter(lambda: list(itertools.islice(inputs, chunksize)), [])
        return _flatten(super().map(mapped, chunks, timeout=timeout, **more))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(wait, cancel_futures)

    def __exit__(self, raised: Optional[type[BaseException]], *_: object) -> None:
        if raised is not None and issubclass(raised, KeyboardInterrupt):  # Ctrl-C stops a process pool's workers too.
            self._pool.shutdown(interrupt=True)
        self.shutdown()


class _Mapped:
    """The function of a map, in the form in which each of its tasks sends it."""

    def __init__(self, function: Any, chunked: bool) -> None:
        self.original = self.sent = function
        if isinstance(function, FunctionType) and "<" in function.__qualname__:
            with contextlib.suppress(Exception):  # Then each task fails with the reason.
                self.sent = Pickled(function)
        if chunked:
            self.sent = functools.partial(run_chunk, self.sent)


def _flatten(chunks: Iterator[list[R]]) -> Iterator[R]:
    """Is a generator, unlike itertools.chain, so that a caller can close it as it can a pool's map."""
    for chunk in chunks:
        yield from chunk


def run(task: bytes, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a task for the Executor of release 0.1.0, whose bundles name this function."""
    return _load_and_initialize(task)(*args, **kwargs)


@functools.lru_cache(maxsize=64)
def _load_and_initialize(task: bytes) -> Any:
    function, initializer, initargs = pickle.loads(task)
    if initializer:
        initializer(*initargs)
    return function
