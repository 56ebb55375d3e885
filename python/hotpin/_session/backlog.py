from __future__ import annotations

import threading
import time
from collections import OrderedDict
from functools import partial

from .._core.request import TIMED_OUT, Link, Request, Response, failure
from .timers import Timers

_PAUSE = 0.02  # Seconds between tries to find more room.
_LARGEST_TRY = 1024
_CANCELLED = failure("CANCELLED", "the call was cancelled before it started")


class Backlog:
    """Holds back the calls of one function that its queue has no room for.

    Each call that ends makes room for another. Room that appears otherwise is found by trying, with
    twice as many calls each time that none was refused.
    """

    def __init__(self, link: Link, timers: Timers) -> None:
        self._link, self._timers = link, timers
        self._lock = threading.Lock()
        self._held: OrderedDict[Request, None] = OrderedDict()
        self._next_try = 0  # How many calls; zero while none is due.

    def start(self, request: Request) -> None:
        request.intercept = self._intercept
        with self._lock:
            if self._held:
                self._hold(request)
                return
        self._link.start(request)

    def _intercept(self, request: Request, response: Response) -> bool:
        if "error" in response and response["error"]["code"] == "ERROR_CODE_QUEUE_FULL":
            with self._lock:
                self._hold(request)
                self._held.move_to_end(request, last=False)
                if not self._next_try:
                    self._try_later()
                self._next_try = 1
            return True
        if self._held:
            self._release(1)
        return False

    def _hold(self, request: Request) -> None:
        self._held[request] = None
        if request.deadline is not None and not request.has_timer:
            self._timers.at(request.deadline, partial(self._expire, request))
        request.has_timer = True

    def _expire(self, request: Request) -> None:
        """Ends a call whose timeout has passed while it is held. The cluster ends one that it has."""
        with self._lock:
            if request not in self._held:
                request.has_timer = False  # If it comes back, it expires at once.
                return
            del self._held[request]
        request.intercept = None
        request.end(TIMED_OUT, [])

    def _try_later(self) -> None:
        self._timers.at(time.monotonic() + _PAUSE, self._try)

    def _try(self) -> None:
        with self._lock:
            count, self._next_try = self._next_try, min(2 * self._next_try, _LARGEST_TRY) if self._held else 0
            if self._next_try:
                self._try_later()
        self._release(count)

    def _release(self, count: int) -> None:
        while count > 0:
            with self._lock:
                if not self._held:
                    return
                request, _ = self._held.popitem(last=False)
            if request.cancelled or request.is_late():
                request.intercept = None
                request.end(_CANCELLED if request.cancelled else TIMED_OUT, [])
            else:
                self._link.start(request)
                count -= 1

    def fail_all(self, response: Response) -> None:
        with self._lock:
            held, self._held = self._held, OrderedDict()
        for request in held:
            request.end(response, [])
