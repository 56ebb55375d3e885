from __future__ import annotations

import threading
from collections import deque

from ._link import Link, Request, Response, failure

_PAUSE = 0.02  # Seconds between tries to find more room.
_LARGEST_TRY = 1024


class Backlog:
    """Holds back the calls of one function that its queue has no room for.

    Each call that ends makes room for another. Room that appears otherwise is found by trying, with
    twice as many calls each time that none was refused.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._held: deque[Request] = deque()
        self._next_try = 0  # How many calls; zero while none is due.

    def start(self, request: Request) -> None:
        request.intercept = self._intercept
        with self._lock:
            if self._held:
                self._held.append(request)
                return
        self._link.start(request)

    def _intercept(self, request: Request, response: Response) -> bool:
        if "error" in response and response["error"]["code"] == "ERROR_CODE_QUEUE_FULL":
            with self._lock:
                self._held.appendleft(request)
                if not self._next_try:
                    self._try_later()
                self._next_try = 1
            return True
        if self._held:
            self._release(1)
        return False

    def _try_later(self) -> None:
        timer = threading.Timer(_PAUSE, self._try)
        timer.daemon = True
        timer.start()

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
                request = self._held.popleft()
            if request.cancelled:
                request.intercept = None
                request.end(failure("CANCELLED", "the call was cancelled before it started"), [])
            else:
                self._link.start(request)
                count -= 1

    def abandon(self, response: Response) -> None:
        with self._lock:
            held, self._held = self._held, deque()
        for request in held:
            request.end(response, [])
