"""Holds a pool's tasks until there is room for them, and completes their futures."""

from __future__ import annotations

import concurrent.futures
import pickle
import queue
import threading
import time
from collections import deque
from concurrent.futures.process import BrokenProcessPool, _RemoteTraceback
from typing import Any, Callable, Generator, Optional, Sequence, TypeVar

from .._core.request import CLOSED, Request, failure
from .._errors import Crashed, Error, FunctionNotFound, RemoteError, TooLarge, from_report
from .._future import decode_result
from .._session.session import Session
from .deployment import Deployment
from .runner import PartsMissing, Raised
from .window import Window

R = TypeVar("R")

_MAINTENANCE_INTERVAL = 1


class CrashedPool(Crashed, BrokenProcessPool):
    """A task's worker died during each attempt. The pool carries on."""


class Task(concurrent.futures.Future[R]):
    """The standard library's future, except that it can be awaited, and that Ctrl-C during `result` stops it."""

    def __init__(
        self, deployment: Deployment, function: object, pickled: bytes, attachments: Sequence[object],
        keep_alive: object,
    ) -> None:
        super().__init__()
        self._deployment, self._pickled, self._attachments = deployment, pickled, attachments
        self._part_count = len(deployment.snapshot.parts)
        self._keep_alive = keep_alive  # An argument such as a manager's proxy works only while the original lives.
        self._code = getattr(function, "__code__", function)  # Its window treats tasks with the same code alike.
        self._request: Optional[Request] = None

    def result(self, timeout: Optional[float] = None) -> R:
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            self.interrupt()
            raise

    def __await__(self) -> Generator[Any, None, R]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def interrupt(self) -> None:
        """Cancels the task even if it is running."""
        if not self.cancel() and (request := self._request):
            request.cancel(self._deployment.session.link)

    def _release(self) -> None:
        self._request, self._pickled, self._attachments, self._keep_alive, self._code = None, b"", (), None, None


class TaskQueue:
    """A queue that any thread may use. Its own thread unpickles results and runs callbacks, as a pool's does."""

    def __init__(
        self, session: Session, window: Window, maintain: Callable[[], None], finish: Callable[[], None]
    ) -> None:
        """maintain is called about once a second, and finish after the last task of a queue that has been closed."""
        self._session, self._window, self._maintain, self._finish = session, window, maintain, finish
        self._sending = threading.Lock()  # It keeps tasks in order when two threads send them.
        self._lock = threading.Lock()  # It guards the fields below, the window, and each deployment's open_tasks.
        self._waiting: deque[Task[Any]] = deque()
        self._running: set[Task[Any]] = set()
        self._is_closed = False
        self._ended: queue.SimpleQueue[Optional[Task[Any]]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="hotpin-pool", daemon=True)
        self._thread.start()

    def add(self, task: Task[Any]) -> None:
        with self._lock:
            task._deployment.open_tasks += 1
            self._waiting.append(task)
        self._send()

    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def cancel_waiting(self) -> None:
        with self._lock:
            waiting = list(self._waiting)
        for task in waiting:
            task.cancel()
        self._send()

    def interrupt_running(self) -> None:
        with self._sending, self._lock:
            running = list(self._running)
        for task in running:
            task.interrupt()

    def close(self) -> None:
        """Ends the queue's thread after the last task. It takes no lock, since a finalizer may call it."""
        self._is_closed = True
        self._ended.put(None)

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _send(self) -> None:
        with self._sending:
            while task := self._next():
                self._start(task)

    def _next(self) -> Optional[Task[Any]]:
        with self._lock:
            while self._waiting:
                task = self._waiting[0]
                if not task.cancelled() and len(self._running) >= self._window.size(task._code):
                    return None
                if self._waiting.popleft().set_running_or_notify_cancel():
                    self._running.add(task)
                    return task
                task._deployment.open_tasks -= 1
                task._release()
            if not self._running:
                self._window.reset()
                if self._is_closed:
                    self._ended.put(None)
        return None

    def _start(self, task: Task[Any], all_parts: bool = False) -> None:
        function, parts = task._deployment.function, task._deployment.parts(task._part_count, all_parts)
        try:
            request = function._request(
                self._session, function._body(), (task._pickled, len(parts), *parts, *task._attachments), {}
            )
        except TooLarge as error:
            request = task._request = Request(function._body(), [])
            request.end(failure("TOO_LARGE", str(error)), [])
            self._ended.put(task)
            return
        task._request, request.on_end = request, lambda _: self._ended.put(task)
        self._session.leases(function.name).submit(request)

    def _run(self) -> None:
        next_maintenance = time.monotonic() + _MAINTENANCE_INTERVAL
        while not self._is_closed or self._has_tasks():
            try:
                if task := self._ended.get(timeout=max(0.0, next_maintenance - time.monotonic())):
                    self._complete(task)
                del task
            except queue.Empty:
                pass
            if time.monotonic() >= next_maintenance:
                self._maintain()
                self._send()
                next_maintenance = time.monotonic() + _MAINTENANCE_INTERVAL
        self._finish()

    def _has_tasks(self) -> bool:
        with self._lock:
            return bool(self._waiting or self._running)

    def _complete(self, task: Task[Any]) -> None:
        request, deployment = task._request, task._deployment
        assert request
        try:
            outcome = _outcome(request, deployment)
        except Error as error:  # The deployment could not be restored.
            outcome = None, error
        if outcome is None:
            self._start(task, all_parts=True)
        else:
            deployment.parts_delivered = max(deployment.parts_delivered, task._part_count)
            self._end(task, *outcome)

    def _end(self, task: Task[Any], result: object, error: Optional[BaseException]) -> None:
        deployment = task._deployment
        with self._lock:
            deployment.open_tasks -= 1
            self._running.remove(task)
            self._window.record_end(task._code)
        task._release()
        self._send()  # The next task is sent first, since the future's callbacks may take long.
        try:
            if error is None:
                task.set_result(result)
            else:
                task.set_exception(error)
        except BaseException:  # A callback called sys.exit, or the caller completed the future itself.
            concurrent.futures._base.LOGGER.exception("a future of %s could not be completed", deployment.function.name)


def _outcome(request: Request, deployment: Deployment) -> Optional[tuple[object, Optional[BaseException]]]:
    """Returns a task's result and its error, or None if the task did not run and is to be sent again."""
    if error := request.error(FunctionNotFound):
        if request.cancelled:
            return None, concurrent.futures.CancelledError()
        if isinstance(error, FunctionNotFound) and deployment.is_closed:
            return None, from_report(CLOSED["error"])
        if isinstance(error, FunctionNotFound) and deployment.may_have_been_deleted() and not deployment.failure:
            deployment.restore()
            return None
        return None, _as_a_pool_raises(error)
    try:
        result = pickle.loads(decode_result(deployment.function.name, request.result))
    except BaseException as cause:
        broken = BrokenProcessPool(f"a task ran, but its result cannot be unpickled: {cause!r}")
        broken.__cause__ = cause
        return None, broken
    if isinstance(result, Raised):
        raised = _with_traceback(result.error, result.traceback)
        return None, deployment.fail(raised) if result.breaks_pool else raised
    if isinstance(result, PartsMissing):
        return (None, concurrent.futures.CancelledError()) if request.cancelled else None
    return result, None


def _with_traceback(error: BaseException, traceback: str) -> BaseException:
    cause = _RemoteTraceback(f'\n"""\n{traceback}"""')  # type: ignore[arg-type]
    object.__setattr__(error, "__cause__", cause)  # A frozen dataclass would refuse an assignment.
    return error


def _as_a_pool_raises(error: BaseException) -> BaseException:
    if isinstance(error, RemoteError) and error.original is not None:
        return _with_traceback(error.original, error.remote_traceback)
    return CrashedPool(*error.args) if isinstance(error, Crashed) else error
