"""The result of a call that is under way."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import json
import threading
import weakref
from typing import TYPE_CHECKING, Any, Callable, Generator, Optional, TypeVar, cast

from ._core import payloads
from ._core.request import TIMED_OUT, Request
from ._errors import Error, FunctionNotFound, Lost, NotFound, TooLarge, from_report
from ._session.session import Session
from ._store import Ref

if TYPE_CHECKING:
    from ._core.payloads import Value

R = TypeVar("R", covariant=True)

_UNREAD = object()


class Future(concurrent.futures.Future[R]):  # type: ignore[type-var]
    """A call under way. It can be waited for, awaited, or passed as an argument of another call.

    A large result stays on its node until `result` asks for it. `cancel` works on a call that has started too, and
    Ctrl-C during `result` cancels. Callbacks run on one thread of their own.
    """

    _condition: threading.Condition

    def __init__(self, session: Session, function: str) -> None:
        super().__init__()
        self._session, self._function = session, function
        self._request: Optional[Request] = None
        self._read_lock = threading.Lock()  # It guards fetching and decoding the result, which each happen once.
        self._encoded: list[Value] = []
        self._kept: Optional[Ref] = None  # It is set if the result is large, and so was kept on its node.
        self._fetch_error: Optional[Error] = None  # Why the kept result could not be fetched.
        self._decoded: object = None

    def result(self, timeout: Optional[float] = None) -> R:
        try:
            self._wait_for_success(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        return cast(R, self._result)

    @property
    def _result(self) -> object:
        """The attribute in which the standard library and asyncio look for the result. It is decoded on demand."""
        if not self._encoded and not self._kept:
            return self._decoded
        encoded = self._encoded_result()
        with self._read_lock:
            if self._decoded is _UNREAD:
                self._decoded = decode_result(self._function, encoded if self._kept else payloads.unshared(encoded))
        return self._decoded

    @_result.setter
    def _result(self, result: object) -> None:
        self._decoded = result

    def cancel(self) -> bool:
        with self._condition:
            if self.done():
                return self.cancelled()
            super().cancel()
            self.set_running_or_notify_cancel()  # Otherwise wait() and as_completed() would not see the cancel.
        if self._request:
            self._request.cancel(self._session.link)
        return True

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[R]], object]) -> None:
        if self.done():
            super().add_done_callback(fn)
        else:
            self._when_done(self._session.callbacks.add, functools.partial(fn, self))

    def __await__(self) -> Generator[Any, None, R]:
        return self._wait().__await__()

    def __repr__(self) -> str:
        ending = "cancelled" if self.cancelled() else "failed" if self.done() and self.exception() else "done"
        return f"<hotpin.Future of {self._function}, {ending if self.done() else 'pending'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(
            "a future can be an argument, but not part of one or of a result; pass *futures, or its result()"
        )

    async def _wait(self) -> R:
        import asyncio

        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(callback: Callable[[], object]) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(callback)

        self._when_done(wake, ended.set)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return await asyncio.to_thread(self.result) if self._kept else self.result()

    def _when_done(self, schedule: Callable[[Callable[[], object]], None], action: Callable[[], object]) -> None:
        """Once the call has ended, passes action to a function that has another thread run it."""
        pending = [action]  # A future keeps its callbacks, which must not keep what they refer to.
        super().add_done_callback(lambda _: schedule(pending.pop()))

    def _start_after(self, awaited: list[Future[Any]], start: Callable[[], None]) -> None:
        """Calls start once all the awaited futures are done, unless this future has ended by then."""
        while awaited and awaited[-1].done():
            awaited.pop()
        if awaited:
            awaited[-1]._when_done(self._session.background.add, functools.partial(self._start_after, awaited, start))
        elif not self.done():
            try:
                start()
            except Exception as error:  # The call that makes one of the arguments may have failed.
                self._fail(error)

    def _expire_unstarted(self, deadline: float) -> None:
        """Fails the call if it is still waiting for its arguments at the deadline."""
        weak = weakref.ref(self)

        def expire() -> None:
            if (future := weak()) and not future._request:
                future._fail(from_report(TIMED_OUT["error"]))

        self._session.timers.at(deadline, expire)

    def _start(self, request: Request, may_lease: bool) -> None:
        request.on_end, self._request = self._end, request
        request.cancelled = request.cancelled or self.done()
        if may_lease:
            self._session.leases(self._function).submit(request)
        else:
            self._session.backlog(self._function).start(request)

    def _wait_for_success(self, timeout: Optional[float] = None) -> None:
        if (error := self.exception(timeout)) is not None:
            try:
                raise error
            finally:
                del self, error  # The error's traceback holds this frame, which must not hold the error.

    def _end(self, request: Request) -> None:
        if error := request.error(FunctionNotFound):
            self._fail(error)
            return
        codec, data = request.result[0]
        if codec == payloads.REFERENCE:
            self._kept = Ref(**json.loads(bytes(data)))._own(self._session)
            self._session.dependents.add(self)
        else:
            self._encoded = request.result
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # It was cancelled.
            self.set_result(_UNREAD)  # type: ignore[arg-type]

    def _fail(self, error: BaseException) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self.set_exception(error)

    def _on_session_close(self, results_wanted: bool) -> None:
        """Fetches a result that is still on its node, since the scheduler frees it when the connection ends."""
        if results_wanted:
            with contextlib.suppress(Lost, NotFound):  # The future raises this error again when it is read.
                self._encoded_result()

    def _encoded_result(self) -> list[Value]:
        with self._read_lock:
            if self._kept and not self._encoded:
                if self._fetch_error:
                    raise self._fetch_error
                try:
                    self._encoded = self._kept._fetch()
                except (Lost, NotFound) as error:
                    self._fetch_error = error
                    raise
                self._session.dependents.discard(self)
        return self._encoded

    def _as_argument(self, accept: int) -> list[Value]:
        """Waits for the call, and returns its result in a form that the next function can read."""
        self._wait_for_success()
        if self._kept and accept != payloads.AS_JSON:
            self._session.dependents.discard(self)
            return self._kept._as_argument()
        return self._encoded if accept == payloads.AS_PICKLE else payloads.encode(self.result(), accept)


def decode_result(function: str, values: list[Value]) -> Any:
    try:
        return payloads.decode(values)
    except TooLarge as error:
        raise TooLarge(f"{function} ran, but its result has no room here: {error}") from None
    except Exception as cause:
        raise Error(
            f"{function} ran, but its result cannot be rebuilt here ({type(cause).__name__}: {cause}); "
            "make its class importable by the caller, or return plain data"
        ) from cause
