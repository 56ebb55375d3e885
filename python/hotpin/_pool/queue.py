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

from .._errors import Crashed, Error, FunctionNotFound, RemoteError
from .._future import decode_result
from .._link import Request
from .._session import Session
from .deployment import Deployment
from .tasks import LargeError
from .window import Window

R = TypeVar("R")

_UPKEEP_INTERVAL = 1


class CrashedPool(Crashed, BrokenProcessPool):
    """A task's worker died during each attempt. The pool carries on."""


class Task(concurrent.futures.Future[R]):
    """Is the standard library's future, except that it can be awaited, and that Ctrl-C during `result` stops it."""

    def __init__(self, deployment: Deployment, function: object, arguments: Sequence[object], held: object) -> None:
        super().__init__()
        self._deployment, self._arguments = deployment, arguments
        self._held = held  # The caller's arguments, since one such as a manager's proxy works only while it lives.
        self._code = getattr(function, "__code__", function)  # Its window treats tasks with the same code alike.
        self._request: Optional[Request] = None
        self._session = deployment._cluster._session

    def result(self, timeout: Optional[float] = None) -> R:
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            self._interrupt()
            raise

    def __await__(self) -> Generator[Any, None, R]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _release(self) -> None:
        self._request, self._arguments, self._held, self._code = None, (), None, None

    def _interrupt(self) -> None:
        if not self.cancel() and (request := self._request):
            self._session.link.cancel(request)


class TaskQueue:
    """Is safe from any thread. Its own thread unpickles results and runs the futures' callbacks, as a pool's does."""

    def __init__(
        self, session: Session, window: Window, upkeep: Callable[[], None], finish: Callable[[], None]
    ) -> None:
        """upkeep is called about once a second, and finish after the last task of a queue that has been closed."""
        self._session, self._window, self._upkeep, self._finish = session, window, upkeep, finish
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

    def cancel(self, running_too: bool) -> None:
        with self._lock:
            waiting, running = list(self._waiting), list(self._running)
        for task in waiting:
            task.cancel()
        for task in (*waiting, *running) if running_too else ():
            task._interrupt()
        self._send()

    def close(self) -> None:
        """Takes no lock, since a finalizer may call it."""
        self._is_closed = True
        self._ended.put(None)

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _send(self) -> None:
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

    def _start(self, task: Task[Any]) -> None:
        function = task._deployment.function
        request = task._request = function._request(self._session, function._body(), task._arguments, {})
        request.on_end = lambda _: self._ended.put(task)
        self._session.backlog(function.name).start(request)

    def _run(self) -> None:
        next_upkeep = time.monotonic() + _UPKEEP_INTERVAL
        while not self._is_closed or self._has_tasks():
            try:
                if task := self._ended.get(timeout=max(0.0, next_upkeep - time.monotonic())):
                    self._complete(task)
                del task
            except queue.Empty:
                pass
            if time.monotonic() >= next_upkeep:
                self._upkeep()
                self._send()
                next_upkeep = time.monotonic() + _UPKEEP_INTERVAL
        self._finish()

    def _has_tasks(self) -> bool:
        with self._lock:
            return bool(self._waiting or self._running)

    def _complete(self, task: Task[Any]) -> None:
        request, deployment, result = task._request, task._deployment, None
        assert request
        error: Optional[BaseException] = request.error(FunctionNotFound)
        try:
            if isinstance(error, FunctionNotFound) and deployment.may_have_lapsed() and not deployment.failure:
                deployment.restore()
                self._start(task)
                return
            result = None if error else pickle.loads(decode_result(deployment.function.name, request.result))
            if isinstance(result, LargeError):
                error = _with_traceback(result.error, result.traceback)
        except Error as failure:
            error = failure
        except BaseException as cause:
            error = BrokenProcessPool(f"a task ran, but its result cannot be unpickled: {cause!r}")
            error.__cause__ = cause
        with self._lock:
            deployment.open_tasks -= 1
            self._running.remove(task)
            self._window.note_end(task._code)
        task._release()
        self._send()
        try:
            if error is None:
                task.set_result(result)
            elif request.cancelled:
                task.set_exception(concurrent.futures.CancelledError())
            else:
                task.set_exception(_as_a_pool_raises(error))
        except BaseException:  # A callback called sys.exit, or the caller completed the future itself.
            concurrent.futures._base.LOGGER.exception("a future of %s could not be completed", deployment.function.name)


def _with_traceback(error: BaseException, traceback: str) -> BaseException:
    cause = _RemoteTraceback(f'\n"""\n{traceback}"""')  # type: ignore[arg-type]
    object.__setattr__(error, "__cause__", cause)  # A frozen dataclass would refuse an assignment.
    return error


def _as_a_pool_raises(error: BaseException) -> BaseException:
    if isinstance(error, RemoteError) and error.original is not None:
        return _with_traceback(error.original, error.remote_traceback)
    return CrashedPool(*error.args) if isinstance(error, Crashed) else error
