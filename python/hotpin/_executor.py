from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import functools
import itertools
import pickle
import secrets
import threading
import weakref
from types import FunctionType
from typing import Any, Callable, Iterable, Iterator, Optional, TypeVar

from ._cluster import Cluster, local
from ._errors import Error, RemoteError
from ._function import Function
from ._future import Future
from ._pickles import dumps
from ._session import current, open_clusters

R = TypeVar("R")


@functools.lru_cache(maxsize=64)
def _load(task: bytes) -> Any:
    # They are pickled together so that they share their globals, even those of __main__.
    fn, initializer, initargs = pickle.loads(task)
    if initializer:
        initializer(*initargs)
    return fn


def run(task: bytes, /, *args: Any, **kwargs: Any) -> Any:
    """Is the function that an Executor deploys."""
    return _load(task)(*args, **kwargs)


class _PoolFuture(Future[R]):
    """Fails with the task's own exception, as a pool's future does."""

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, RemoteError) and error.original:
            error.original.__cause__, error = error.__cause__, error.original
        super()._fail(error)


class Executor(concurrent.futures.Executor):
    """Stands in for `ProcessPoolExecutor`, and also takes lambdas and a notebook's functions.

    It uses `cluster`, or else the current one, or else a private one if none is running. The options are a function's.
    An initializer runs in each replica before the first call of each function there. mp_context is ignored.
    """

    def __init__(
        self, max_workers: Optional[int] = None, *, initializer: Optional[Callable[..., object]] = None,
        initargs: Iterable[Any] = (), cluster: Optional[Cluster] = None, mp_context: object = None,
        max_tasks_per_child: Optional[int] = None, **options: Any,
    ) -> None:
        Cluster._require_client("make an Executor")
        from ._client.discover import is_configured

        self._closing = contextlib.ExitStack()
        if cluster is None:
            cluster = current() if open_clusters or is_configured() else self._closing.enter_context(local())
        self._cluster = cluster
        self._options = {
            "name": "executor-" + secrets.token_hex(4), "max_replicas": max_workers, "max_calls": max_tasks_per_child,
            **options,
        }
        self._preparation = (initializer, tuple(initargs))
        self._lock = threading.Lock()
        self._runner: Optional[Function[Any]] = None
        self._tasks: weakref.WeakKeyDictionary[FunctionType, bytes] = weakref.WeakKeyDictionary()
        self._open: set[concurrent.futures.Future[Any]] = set()
        self._shut = False
        atexit.register(self.shutdown)  # A pool finishes its tasks before the process ends.
        self._closing.callback(atexit.unregister, self.shutdown)

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[R]:
        if isinstance(fn, functools.partial):  # So that its function is sent, and prepared, once.
            fn, args, kwargs = fn.func, (*fn.args, *args), fn.keywords | kwargs
        with self._lock:
            if self._shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            # Deployed now and not sooner, so that the modules imported meanwhile go with it.
            runner = self._runner = self._runner or self._deploy()
            future: Future[R] = _PoolFuture(self._cluster._session, getattr(fn, "__name__", "the task"))
            runner._submit(future, runner._body(), (self._pickle(fn), *args), kwargs)
            self._open.add(future)
        concurrent.futures.Future.add_done_callback(future, self._open.discard)
        return future

    def map(
        self, fn: Callable[..., R], *iterables: Iterable[Any], timeout: Optional[float] = None, chunksize: int = 1,
        **more: Any,
    ) -> Iterator[R]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **more)
        inputs = zip(*iterables)
        chunks = iter(lambda: list(itertools.islice(inputs, chunksize)), [])
        results = super().map(lambda chunk: [fn(*args) for args in chunk], chunks, timeout=timeout, **more)
        return itertools.chain.from_iterable(results)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Is as a pool's, except that cancel_futures reaches the calls that have started too."""
        with self._lock:
            self._shut = True
        for future in self._open.copy() if cancel_futures else ():
            future.cancel()
        if wait:
            self._finish()
        else:
            threading.Thread(target=self._finish).start()

    def __exit__(self, raised: Optional[type[BaseException]], *_: object) -> None:
        self.shutdown(cancel_futures=raised is KeyboardInterrupt)

    def _finish(self) -> None:
        with self._closing:
            concurrent.futures.wait(self._open.copy())

    def _deploy(self) -> Function[Any]:
        runner = self._cluster.function(run, **self._options)
        removal = contextlib.ExitStack()
        removal.enter_context(contextlib.suppress(Error))  # The cluster may have gone first.
        removal.callback(self._cluster.delete, runner.name)
        self._closing.callback(removal.close)
        self._cluster._before_close.callback(removal.close)
        return runner

    def _pickle(self, fn: object) -> bytes:
        if not isinstance(fn, FunctionType):
            return dumps((fn, *self._preparation))
        if fn not in self._tasks:
            self._tasks[fn] = dumps((fn, *self._preparation))
        return self._tasks[fn]
