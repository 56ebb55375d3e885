"""One call of joblib's Parallel."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future
from functools import partial
from typing import Any, Callable, Mapping, Optional

from .._cluster import Cluster
from .._core.callback_thread import CallbackThread
from .._errors import LoadFailed
from . import warm
from .batches import Batches
from .pool import failed
from .queue import Task

Callback = Optional[Callable[["Future[Any]"], object]]


class ParallelCall:
    """Sends a call's batches to warm workers. joblib submits one at a time, but any thread may close the call."""

    def __init__(self, cluster: Cluster, options: Mapping[str, Any]) -> None:
        self._workers = warm.find_workers(cluster, options)
        self._batches = Batches(cluster)
        # joblib's callbacks read the user's inputs, which may be slow or make calls too. The pool must not wait.
        self._callbacks = CallbackThread("hotpin-joblib")
        self._is_closed = False
        self._lock = threading.Lock()  # It guards _open.
        self._open: set[Future[Any]] = set()

    def submit(self, batch: object, callback: Callback) -> Future[Any]:
        """Starts a batch. The callback gets its future when it has ended, unless the call was closed first."""
        try:
            pickled, attachments = self._batches.pickle(batch)
            future = self._workers.pool.add(lambda _: pickled, attachments, type(batch), keep_alive=batch)
        except Exception as error:  # joblib submits from callbacks, where an exception would be lost.
            future = failed(error)
        if future.done() and isinstance(future.exception(), LoadFailed):
            warm.abandon(self._workers)  # The next call tries again, since the cause may have been put right.
        with self._lock:
            self._open.add(future)
        future.add_done_callback(lambda done: self._callbacks.add(partial(self._end, done, callback)))
        if self._is_closed:
            self._stop_batches()
        return future

    def close(self) -> None:
        """Stops the batches that have not ended, and frees the arrays that were stored for them."""
        self._is_closed = True
        self._stop_batches()
        self._batches.close()
        self._callbacks.finish(wait=False)
        self._workers.last_used = time.monotonic()

    def _end(self, future: Future[Any], callback: Callback) -> None:
        with self._lock:
            self._open.remove(future)
        if callback and not self._is_closed:
            callback(future)

    def _stop_batches(self) -> None:
        with self._lock:
            unfinished = [each for each in self._open if isinstance(each, Task) and not each.done()]
        # Waiting batches are cancelled first, or they would start in place of those that are stopped.
        for task in [each for each in unfinished if not each.cancel()]:
            task.interrupt()
            warm.abandon(self._workers)  # A task that is in native code goes on until that code returns.
