from __future__ import annotations

import threading
import time
import weakref
from collections import OrderedDict
from functools import partial
from typing import Callable, Optional

from .._core.request import CLOSED, TIMED_OUT, Link, Request, Response, failure
from .timers import Timers

_PROBE_INTERVAL = 0.02  # Seconds.
_MAX_PROBE_SIZE = 1024
_CANCELLED = failure("CANCELLED", "the call was cancelled before it started")


class Backlog:
    """Holds back the calls of one function while its queue in the cluster is full.

    Each call that ends makes room for another. To find other room, the backlog probes: it sends a few calls, and
    twice as many the next time if none was refused.
    """

    def __init__(self, link: Link, timers: Timers) -> None:
        self._link, self._timers = link, timers
        self._lock = threading.Lock()  # It guards the fields below.
        self._waiting: OrderedDict[Request, None] = OrderedDict()
        self._probe_size = 0  # How many calls the next probe sends. It is zero while no probe is scheduled.
        self._newest: Callable[[], Optional[Request]] = lambda: None  # A weak reference to the last call to start.

    def is_busy(self) -> bool:
        """Reports whether the newest call has yet to end."""
        newest = self._newest()
        return newest is not None and newest.response is None

    def start(self, request: Request) -> None:
        request.intercept, self._newest = self._intercept, weakref.ref(request)
        with self._lock:
            if self._waiting:
                self._enqueue(request)
                return
        self._link.start(request)

    def _intercept(self, request: Request, response: Response) -> bool:
        if "error" in response and response["error"]["code"] == "ERROR_CODE_QUEUE_FULL":
            with self._lock:
                self._enqueue(request)
                self._waiting.move_to_end(request, last=False)
                if not self._probe_size:
                    self._probe_later()
                self._probe_size = 1
            return True
        if self._waiting and response is not CLOSED:  # A closed link would end the next call at once, and so on.
            self._release(1)
        return False

    def _enqueue(self, request: Request) -> None:
        self._waiting[request] = None
        if request.deadline is not None and not request.has_timer:
            self._timers.at(request.deadline, partial(self._expire, request))
        request.has_timer = True

    def _expire(self, request: Request) -> None:
        """Ends a call whose timeout has passed, if it is waiting here. Otherwise the cluster ends it."""
        with self._lock:
            if request not in self._waiting:
                request.has_timer = False  # If the call is refused again, it gets a new timer that is already due.
                return
            del self._waiting[request]
        request.intercept = None
        request.end(TIMED_OUT, [])

    def _probe_later(self) -> None:
        self._timers.at(time.monotonic() + _PROBE_INTERVAL, self._probe)

    def _probe(self) -> None:
        with self._lock:
            count = self._probe_size
            self._probe_size = min(2 * count, _MAX_PROBE_SIZE) if self._waiting else 0
            if self._probe_size:
                self._probe_later()
        self._release(count)

    def _release(self, count: int) -> None:
        while count > 0:
            with self._lock:
                if not self._waiting:
                    return
                request, _ = self._waiting.popitem(last=False)
            if request.cancelled or request.is_expired():
                request.intercept = None
                request.end(_CANCELLED if request.cancelled else TIMED_OUT, [])
            else:
                self._link.start(request)
                count -= 1

    def fail_all(self, response: Response) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, OrderedDict()
        for request in waiting:
            request.end(response, [])
