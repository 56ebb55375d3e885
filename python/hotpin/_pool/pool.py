"""The state of an `Executor`, which is kept apart so that a pool that its script drops can finish and clean up."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import os
import threading
from functools import partial
from typing import Any, Callable, Mapping, Optional, Sequence

from .._client.discover import is_configured
from .._cluster import Cluster, current, start_private
from .._core.options import check_names, encode_options
from .._errors import Error, Invalid
from .._session.session import open_sessions
from .._store import Ref, pickled_refs, refuse_nested
from .deployment import Deployment
from .interrupts import InterruptWatch
from .queue import Task, TaskQueue
from .snapshot import Attached, Outdated, Snapshot
from .window import Window

_FOR_EVER = "87600h"


class Pool:
    def __init__(
        self, cluster: Optional[Cluster], max_workers: Optional[int], take_snapshot: Callable[[], Snapshot],
        options: Mapping[str, Any],
    ) -> None:
        _check(options)
        #: It is true if closing the pool waits for its workers to exit.
        self.awaits_exit = True
        self._closing = contextlib.ExitStack()
        # Replicas are not removed for being idle, because a pool's workers keep their state.
        self._options: dict[str, Any] = {"max_replicas": max_workers, "idle_timeout": _FOR_EVER}
        if cluster is None and not has_cluster():
            threads = {"threads": 2 * max_workers} if max_workers and max_workers > 4 else {}
            cluster = self._closing.enter_context(start_private(threads))
            self._options["min_replicas"] = max_workers
        self._cluster = cluster or current()
        self._options |= options
        self._take_snapshot, self._pid = take_snapshot, os.getpid()
        self._lock = threading.RLock()  # It guards the deployments, and _is_shut_down.
        self._deployments: list[Deployment] = []  # The last takes new tasks.
        self._is_shut_down = False
        self._was_interrupted = False  # It is true if Ctrl-C was pressed since the last task was submitted.
        self._window = Window(self._count_workers())
        self._queue = TaskQueue(self._cluster._session, self._window, self._maintain, self._finish)
        self._closing.callback(InterruptWatch(self._interrupt).close)
        atexit.register(self.shutdown)  # A pool finishes its tasks before the process ends.
        self._closing.callback(atexit.unregister, self.shutdown)
        self._cluster._session.before_close.add(self._close_all)
        self._closing.callback(self._cluster._session.before_close.discard, self._close_all)

    def submit(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], original: object
    ) -> concurrent.futures.Future[Any]:
        """Queues a task. original is the caller's own function, and function is that or a wrapper of it."""
        if os.getpid() != self._pid:
            raise RuntimeError("a pool does not survive a fork; make another Executor in the child")
        refs: list[Ref] = []

        def as_sent(argument: object) -> object:
            if isinstance(argument, Ref):
                refs.append(argument)
                return Attached(len(refs) - 1)
            return argument.result() if isinstance(argument, concurrent.futures.Future) else argument

        sent = list(map(as_sent, args)), {keyword: as_sent(argument) for keyword, argument in kwargs.items()}
        return self.add(partial(_pickle, function, *sent), refs, original, keep_alive=(function, args, kwargs))

    def add(
        self, pickle_task: Callable[[Snapshot], bytes], attachments: Sequence[object], kind: object, keep_alive: object
    ) -> concurrent.futures.Future[Any]:
        """Queues the task that pickle_task returns. Tasks of one kind are expected to take about equally long."""
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._deployments and self._deployments[-1].failure and not self._deployments[-1].is_outdated():
                raise self._deployments[-1].failure
            try:
                deployment, pickled = self._prepare(pickle_task)
            except Exception as error:
                return failed(error)
            if deployment.failure:
                return failed(deployment.failure)
            task: Task[Any] = Task(deployment, kind, pickled, attachments, keep_alive)
            self._was_interrupted = False
            self._queue.add(task)
        return task

    def shutdown(self, wait: bool = True, cancel_waiting: bool = False, interrupt: bool = False) -> None:
        if os.getpid() != self._pid:  # A forked child leaves the pool to its parent.
            return
        with self._lock:
            self._is_shut_down = True
        if cancel_waiting or interrupt:
            self._queue.cancel_waiting()
        # After Ctrl-C, waiting tasks have started in place of those that it stopped. The script means to cancel them.
        if interrupt or (cancel_waiting and self._was_interrupted):
            self._interrupt()
        self._queue.close()
        try:
            if wait:
                self._queue.join()
        except KeyboardInterrupt:
            self.shutdown(wait=False, interrupt=True)
            raise

    def close_when_idle(self) -> None:
        """Lets the tasks finish, and then cleans up. It takes no lock, since a finalizer calls it."""
        self._queue.close()

    def _interrupt(self) -> None:
        self._was_interrupted = True
        self._queue.interrupt_running()

    def _prepare(self, pickle_task: Callable[[Snapshot], bytes]) -> tuple[Deployment, bytes]:
        """Returns a pickled task and where it runs. Nothing is deployed before that, so earlier imports go with it."""
        if self._deployments and not self._deployments[-1].is_outdated():
            with contextlib.suppress(Outdated):
                return self._deployments[-1], pickle_task(self._deployments[-1].snapshot)
        snapshot = self._take_snapshot()
        pickled = pickle_task(snapshot)
        options = {"name": "executor", **self._options}
        if "name" not in self._options or self._deployments:
            options["name"] += "-" + os.urandom(4).hex()
        deployment = Deployment(self._cluster, options, snapshot, pickled)
        self._close_idle(self._deployments)  # Their threads may be needed.
        deployment.deploy()
        self._deployments.append(deployment)
        return deployment, pickled

    def _close_idle(self, deployments: list[Deployment]) -> None:
        for deployment in [each for each in deployments if not each.open_tasks]:
            self._deployments.remove(deployment)
            deployment.close()

    def _count_workers(self) -> int:
        """Returns how many tasks may run at once. With no max_workers it exceeds the threads, so nodes are added."""
        workers = self._options.get("max_replicas")
        if not workers:
            workers = 2 * max(1, sum(len(member["threads"]) for member in self._cluster.status()["members"]))
        return int(workers * (self._options.get("concurrency") or 1))

    def _maintain(self) -> None:
        with self._lock, contextlib.suppress(Error):  # If the cluster cannot be reached, the tasks report that.
            self._close_idle(self._deployments[:-1])
            for deployment in self._deployments:
                deployment.hold()
            if self._queue.has_waiting():
                self._window.workers = self._count_workers()

    def _finish(self) -> None:
        with self._closing:
            # A task that Ctrl-C cancelled may be slow to stop.
            self._close_all(wait=self.awaits_exit and not self._was_interrupted)

    def _close_all(self, wait: bool = False) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                while self._deployments:
                    self._deployments.pop().close(wait)


def has_cluster() -> bool:
    """Reports whether `current` has a cluster to return."""
    return bool(open_sessions) or is_configured()


def _check(options: Mapping[str, Any]) -> None:
    """Raises the error of a wrong option now, where it would otherwise fail every task."""
    if options.get("batch_size") or "init" in options:
        raise Invalid("a pool's tasks are separate calls of any function, so it takes no batch_size or init")
    known = {name: value for name, value in options.items() if name != "name"}
    check_names(known)
    encode_options(known)


def _pickle(function: object, args: list[Any], kwargs: dict[str, Any], snapshot: Snapshot) -> bytes:
    with pickled_refs() as refs:
        pickled = snapshot.pickle_task(function, args, kwargs)
        if refs:
            refuse_nested("a task", (args, kwargs))
    return pickled


def failed(error: BaseException) -> concurrent.futures.Future[Any]:
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_exception(error)
    return future
