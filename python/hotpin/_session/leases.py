"""Calls that go straight to a worker on this machine, while a scheduler lends this process a replica's credit.

A lease is a request to the scheduler that stays open. Its one chunk says how to get a socket to the worker. Results
come back on that socket. Any other outcome of a call ends the lease, and comes as the response to its request.
"""

from __future__ import annotations

import binascii
import contextlib
import functools
import json
import os
import queue
import select
import threading
import weakref
from _socket import SHUT_RDWR
from typing import TYPE_CHECKING, Any, Callable, Optional

from .._core import descriptors, payloads
from .._core.callback_thread import CallbackThread
from .._core.request import SUCCESS, Body, Link, Request, failure
from .._worker import calls, wire
from .._worker.lease_socket import TAKES_FILES, LeaseSocket, values_of
from .backlog import Backlog

if TYPE_CHECKING:
    from .._core.payloads import Value

    #: Sends a call through a scheduler.
    Start = Callable[[Request], None]

_GRANT_TIMEOUT = 0.1  # Seconds for which a call waits for a lease.
# A request for a lease is paid for from a balance, which the function's calls add to. These are in the same points.
_PRICE, _MAX_BALANCE = 128, 2048
_EARNED_ON_LEASE, _EARNED_ELSEWHERE = 32, 1
_FIRST_CALLS = 8  # So many calls are made before the first request.
_MAX_MILLISECONDS = 0xFFFFFFFF


class Leases:
    """Chooses the path of each plain call of one function and its methods. Any thread may use it.

    Asking for a lease and losing it cost a few calls through a scheduler. So a caller whose leases last can afford to
    ask at once, and one who is refused or soon recalled asks rarely. The balance is only a guide, and has no lock.
    """

    def __init__(self, link: Link, backlog: Backlog, function: str) -> None:
        self._link, self._backlog, self._function = link, backlog, function
        self._idle: list[_Lease] = []  # The last is used first, so that a surplus one expires.
        self._balance = _PRICE - _FIRST_CALLS * _EARNED_ELSEWHERE
        self._asker: Callable[[], Optional[Request]] = _nothing  # The last call to ask, unless it got its lease.

    def call(self, call: Request) -> None:
        """Starts a call for a caller that is about to wait. On a lease, this thread also waits for the result."""
        if lease := self._send(call):
            lease.receive(call, self._link.start)
        else:
            self._link.start(call)

    def submit(self, call: Request) -> None:
        """Starts a call, which is held back if the function's queue is full."""
        if lease := self._send(call):
            lease.receive_in_background(call, self._backlog.start)
        else:
            self._backlog.start(call)

    def _send(self, call: Request) -> Optional[_Lease]:
        """Returns the lease on which the call has been sent, or None if it must go through a scheduler."""
        if self._backlog.is_busy() or not _needs_only_a_worker(call):  # It must not overtake earlier calls.
            return None
        while lease := self._take_idle():
            if lease.send(call):
                self._balance = min(self._balance + _EARNED_ON_LEASE, _MAX_BALANCE)
                return lease
            if not lease.is_over:
                return None
        if self._balance < _PRICE:
            self._balance += _EARNED_ELSEWHERE
            return None
        if (asker := self._asker()) and asker.response is None:  # If it was refused, every replica is still busy.
            return None
        self._balance, self._asker = self._balance - _PRICE, weakref.ref(call)
        if (lease := self._ask(min(_GRANT_TIMEOUT, call.time_left() or _GRANT_TIMEOUT))) and lease.send(call):
            self._asker = _nothing
            return lease
        return None

    def _take_idle(self) -> Optional[_Lease]:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _ask(self, timeout: float) -> Optional[_Lease]:
        if not self._link.gives_leases or not (loopback := _loopback()):
            return None
        lease = _Lease(self._link, self._function, loopback, self._idle.append)
        return lease if lease.open(timeout) else None


def _nothing() -> None:
    """Stands for a weak reference to no call."""


def _needs_only_a_worker(call: Request) -> bool:
    for codec, _ in call.values:
        if codec == payloads.REFERENCE:
            return False
    return True


def _loopback() -> str:
    """Names this process's loopback network, as a Welcome does. It is empty if the process may not use leases."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as kernel:
        if os.environ.get("HOTPIN_SAME_HOST") != "0":
            return f"{kernel.read().strip()} {os.readlink('/proc/self/ns/net')}"
    return ""


class _Lease:
    """Carries one call at a time. The thread that has taken it from the idle ones owns it until that call ends."""

    def __init__(self, link: Link, function: str, loopback: str, release: Callable[[_Lease], None]) -> None:
        self._link, self._function, self._release = link, function, release
        self._request = Request(Body("call", function=function, accept=payloads.AS_PICKLE, lease=loopback), [])
        self._request.callers = []  # In a worker, the lease outlasts the call that asked for it.
        self._lock = threading.Lock()  # It guards the fields below.
        self.is_over = False  # It is true once no more calls may be sent.
        self._socket: Optional[LeaseSocket] = None
        self._takes_files = False  # It is true if the worker takes large values as descriptors.
        self._targets: dict[object, int] = {}  # The method number of each name that may be called.
        self._call: Optional[Request] = None  # The call whose result is awaited on the socket.
        self._unanswered: Optional[tuple[Request, Start]] = None  # A call that awaits the lease's response.
        self._reader: Optional[CallbackThread] = None

    def open(self, timeout: float) -> bool:
        """Asks for the lease, and reports whether it was given."""
        offers: queue.SimpleQueue[list[Value]] = queue.SimpleQueue()

        def on_end(_: Request) -> None:
            offers.put([])
            self._on_end()

        self._request.on_chunk, self._request.on_end = offers.put, on_end
        try:
            self._link.start(self._request)
            with contextlib.suppress(queue.Empty):
                if offer := offers.get(timeout=timeout):
                    self._connect(json.loads(bytes(offer[0][1])), timeout)
        finally:
            if not self._socket:
                self._link.cancel(self._request)
        return self._socket is not None

    def _connect(self, offer: dict[str, Any], timeout: float) -> None:
        key, proof = binascii.a2b_base64(offer["key"]), binascii.a2b_base64(offer["proof"])
        fd = None
        with contextlib.suppress(OSError):  # The executor has gone, or is frozen.
            fd = descriptors.fetch(offer["socket"], key, proof, timeout)
        if fd is None:
            return
        with self._lock:
            if self.is_over:
                os.close(fd)
            else:
                self._socket, self._takes_files, self._targets = LeaseSocket(fd), offer["takes_files"], offer["targets"]
                _open_leases.add(self)

    def send(self, call: Request) -> bool:
        """Reports false if the call was not sent. Otherwise its result must be received."""
        with self._lock:
            if self.is_over or not self._socket:
                return False
            self._call, call.withdraw, socket = call, self._cancel, self._socket
        if calls.settings:
            call.callers = calls.served()
        method = self._targets.get(call.body.fields["function"])  # If there is none, a scheduler explains that.
        extra = TAKES_FILES | (method or 0) << wire.METHOD_SHIFT
        if call.deadline is not None:
            extra |= min(max(int((call.time_left() or 0) * 1000), 1), _MAX_MILLISECONDS) << 32
        try:
            if method is not None and not call.cancelled and socket.send_frame(
                wire.CALL, payloads.AS_PICKLE, extra, call.values, self._takes_files
            ):
                return True
        except BaseException as error:
            if getattr(error, "errno", None) is None:  # It is a signal handler's, and the call may have been sent.
                self._abandon(call)
                raise
            self.is_over = True  # The lease has been recalled.
        self._let_go(call)
        return False

    def receive(self, call: Request, start: Start) -> None:
        """Waits until the call has its result, or has been left to the lease's response or to a scheduler."""
        assert self._socket
        try:
            if call.deadline is None or self._await_packet(call):
                self._take(call, start, *self._socket.receive_packet())
                return
        except ConnectionResetError:  # The worker's end was closed with the call still unread.
            self.is_over = True
            self._let_go(call)
            start(call)
            return
        except BaseException:
            self._abandon(call)
            raise
        self._abandon(call)
        call.end(failure("TIMED_OUT", (
            f"{call.body.fields['function']} did not end within the call's timeout of {call.timeout:g}s, "
            "and was cancelled; allow more"
        )), [])

    def _take(self, call: Request, start: Start, packet: bytes, fds: list[int]) -> None:
        if not packet:
            self._await_response(call, start)
            return
        self._let_go(call)
        try:
            values = values_of(packet, fds)
        except (MemoryError, OSError) as error:
            call.end(failure("TOO_LARGE", f"{self._function} ran, but its result has no room here: {error}"), [])
        else:
            call.end(SUCCESS, values)

    def receive_in_background(self, call: Request, start: Start) -> None:
        with self._lock:
            if self._request.response is None:
                self._reader = self._reader or CallbackThread("hotpin-lease")
                self._reader.add(functools.partial(self.receive, call, start))
                return
        self.receive(call, start)  # The socket has been shut down, so this does not wait.

    def _await_packet(self, call: Request) -> bool:
        """Reports false if the call's deadline comes first."""
        assert self._socket
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        while not poll.poll(min(call.time_left() or 0, 3600) * 1000):
            if call.is_expired():
                return False
        return True

    def _let_go(self, call: Request) -> None:
        """Frees the lease of a call, for the next one or for good."""
        with self._lock:
            if self._call is not call:
                return
            self._call = call.withdraw = None
            if not self.is_over:
                self._release(self)
            elif self._socket:
                self._socket.close()

    def _cancel(self, call: Request) -> None:
        """Cancels the lease, and with it the call, unless that has ended."""
        with self._lock:
            if call is not self._call and not (self._unanswered and call is self._unanswered[0]):
                return
            self.is_over = True
        self._link.cancel(self._request)

    def _abandon(self, call: Request) -> None:
        self._cancel(call)
        self._let_go(call)

    def _await_response(self, call: Request, start: Start) -> None:
        """Leaves a call to the lease's response, since the socket has ended without its result."""
        assert self._socket
        with self._lock:
            self.is_over, self._call, self._unanswered = True, None, (call, start)
            self._socket.close()
        self._settle()

    def _on_end(self) -> None:
        with self._lock:
            self.is_over, reader = True, self._reader
            if self._socket and self._call:
                self._socket.shutdown(SHUT_RDWR)  # A result that has come can still be read.
            elif self._socket:
                self._socket.close()
        if reader:
            reader.finish()
        self._settle()

    def _settle(self) -> None:
        """Ends the unanswered call with the lease's response, or sends it again, once there are both."""
        with self._lock:
            if not self._unanswered or not (response := self._request.response):
                return
            (call, start), self._unanswered = self._unanswered, None
        call.withdraw = None
        if call.continues_after(response, self._request.result):
            start(call)
        else:
            call.end(response, self._request.result)

    def cancel_if_unwanted(self) -> None:
        if (call := self._call) and calls.are_cancelled(call.callers):
            call.cancelled = True
            self._cancel(call)


def _cancel_unwanted() -> None:
    """Cancels the leased calls of a worker's cancelled calls."""
    for lease in list(_open_leases):
        lease.cancel_if_unwanted()


_open_leases: weakref.WeakSet[_Lease] = weakref.WeakSet()
calls.on_cancel.append(_cancel_unwanted)
