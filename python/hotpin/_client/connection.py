"""One connection to one scheduler. It belongs to the thread of its link."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import itertools
import os
from collections import deque
from typing import TYPE_CHECKING, Any, Callable, Iterator, Optional

import zmq
from google.protobuf import json_format
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from .._core.payloads import BYTES, LARGE, is_bulk, memory_of
from .._core.request import CANCELLED, SUCCESS, Body, Request, Response
from .._errors import Error, Unauthorized, Unavailable
from ..v1 import bulk_pb2, envelope_pb2
from .address import Address
from .downloads import Downloads, Reply
from .same_host import SameHost
from .transfers import Transfers
from .uploads import Uploads

if TYPE_CHECKING:
    from .._core.payloads import Data, Value

Envelope: Any = envelope_pb2.Envelope
Message: Any = envelope_pb2.Message
Part: Any = bulk_pb2.Part

# These time-outs are in milliseconds.
_HEARTBEAT_TIMEOUT = 15_000  # It is long, because a ping waits behind the frame that is being sent.
_PROBE_TIMEOUT = 3_000  # It is for the second socket, which carries only pings.
_CONNECT_TIMEOUT, _HANDSHAKE_TIMEOUT = 2_000, 5_000
_END_EVENTS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
)
_z85: Callable[[bytes], bytes] = z85.encode


def derive(token: str, purpose: str) -> bytes:
    """Derives a key from a token, by one block of HKDF-SHA256 with no salt."""
    return hmac.digest(hmac.digest(b"", token.encode(), hashlib.sha256), purpose.encode() + b"\x01", hashlib.sha256)


def encode_body(body: Body) -> bytes:
    if body.encoded is None:
        simple = body.kind == "call"  # For a call, ParseDict would cost more than everything else together.
        message = Message(call=body.fields) if simple else json_format.ParseDict({body.kind: body.fields}, Message())
        body.encoded = message.SerializeToString()
    return body.encoded


class Connection:
    def __init__(
        self, context: zmq.Context[Any], address: Address, token: str, same_host: SameHost, has_alternatives: bool
    ) -> None:
        self.address = address
        self.open: dict[int, Request] = {}
        self.is_leaving = False  # It is true once the scheduler takes no more requests. It may still answer.
        self.accepts_handles = False  # It is true once the scheduler has said so.
        self._ids = itertools.count(1)
        self._transfers = Transfers()
        self._uploads = Uploads(same_host, self._transfers, self._send_part)
        self._downloads = Downloads(same_host, self._transfers, self._add_message)
        self._held: dict[int, deque[Reply]] = {}  # By request, the replies from the first that is still being read.
        self._envelope, self._size = Envelope(), 0
        self._frames: list[Data] = []
        self._descriptors: dict[int, os.stat_result] = {}  # Its TCP sockets, with what each was opened as.
        # If there are other schedulers, a second socket that no payload can delay notices a dead one sooner.
        timeouts = (_HEARTBEAT_TIMEOUT, _PROBE_TIMEOUT) if has_alternatives else (_HEARTBEAT_TIMEOUT,)
        self._dealers = [_dealer(context, address, token, timeout) for timeout in timeouts]
        self.monitors = [dealer.get_monitor_socket(_END_EVENTS | zmq.EVENT_CONNECTED) for dealer in self._dealers]
        for dealer in self._dealers:
            dealer.connect("tcp://" + address.host_port)
        self.socket = self._dealers[0]
        self.sockets: list[Any] = [self.socket, self._transfers.socket, *self.monitors]
        self._add_message(accept_handles={})

    def add(self, request: Request) -> None:
        """Puts a request in the next envelope."""
        message = self._envelope.messages.add()
        message.MergeFromString(request.body.encoded)
        message.id = request.id = next(self._ids)
        self.open[request.id] = request
        if request.body.kind != "call":
            request.idempotency_token = request.idempotency_token or int.from_bytes(os.urandom(8), "big")
            message.sending.request = request.idempotency_token
            message.sending.repeat = request.sends > 1
        if request.attempt:
            message.call.attempt, message.call.last_failure = request.attempt, request.last_failure
        if request.deadline is not None:
            message.call.timeout.FromNanoseconds(int((request.time_left() or 0) * 1e9))
        for codec, data in request.values:
            if len(data) >= LARGE and self.accepts_handles and is_bulk((codec, data)):
                message.values.add(codec=codec, handle=self._uploads.add(request.id, data))
            else:
                self._add_value(message, codec, data)
        if self._size >= LARGE:
            self.flush()

    def notify(self, kind: str, request: Request) -> None:
        if self.open.get(request.id) is request:
            self._add_message(**{kind: {"call": request.id}})
            if request.cancelled and request.id in self._held:
                self._transfers.post(lambda: None)  # The next `receive` then gives up the request's downloads.

    def _add_message(self, **body: object) -> Any:
        return self._envelope.messages.add(**body)

    def _add_value(self, message: Any, codec: int, data: Data) -> None:
        self._size += len(data)
        if len(data) >= LARGE:
            self._frames.append(memory_of(data))
            message.values.add(codec=codec, frame=len(self._frames))
        else:
            message.values.add(codec=codec, data=bytes(data))

    def flush(self) -> None:
        if self._envelope.messages:
            frames: list[Data] = [self._envelope.SerializeToString(), *self._frames]
            self._envelope, self._frames, self._size = Envelope(), [], 0
            try:
                self.socket.send_multipart(frames, zmq.DONTWAIT, copy=False)
            except zmq.Again:  # The connection has ended, and its monitor socket will report that.
                pass

    def receive(self) -> Iterator[tuple[Request, Response, list[Value]]]:
        """Yields the responses that have come."""
        if self._transfers.posted:
            self._transfers.run_posted()
            yield from self._pass_on_all()
        while self.socket.get(zmq.EVENTS) & zmq.POLLIN:  # type: ignore[operator]
            frames = self.socket.recv_multipart(copy=False)
            for message in Envelope.FromString(frames[0].bytes).messages:
                values = [(v.codec, frames[v.frame].buffer if v.frame else v.data) for v in message.values]
                response = message.response
                if response.success and response.WhichOneof("detail") is None and not self._held and (
                    not values or (len(values) == 1 and values[0][1])  # A value that has a handle has no data.
                ) and (request := self.open.pop(message.id, None)):
                    self._uploads.end(message.id)
                    length = response.run_length
                    yield request, {**SUCCESS, "run_length": length} if length else SUCCESS, values
                else:
                    yield from self._handle(message, values)

    def _handle(self, message: Any, values: list[Value]) -> Iterator[tuple[Request, Response, list[Value]]]:
        kind = message.WhichOneof("body")
        if kind == "departure":
            self.is_leaving = True
        elif kind == "read_part":
            self._uploads.serve(message.read_part)
        elif kind == "part":
            self._downloads.receive(message.part, values[0][1] if values else None)
            yield from self._pass_on_all()
        elif kind in ("response", "chunk"):
            reply = Reply(_to_json(message.response) if kind == "response" else None, values)
            handles = [(index, v.handle) for index, v in enumerate(message.values) if v.HasField("handle")]
            if reply.response:
                self._uploads.end(message.id)
            if message.id in self.open:
                if reply.response:
                    self.open[message.id].expect(sum(handle.size for _, handle in handles))
                self._held.setdefault(message.id, deque()).append(reply)
                self._downloads.start(reply, handles)
                yield from self._pass_on(message.id)
            else:
                for _, handle in handles:
                    self._add_message(release_handle={"handle": handle.id})

    def _send_part(self, fields: dict[str, Any], data: Optional[Data] = None) -> None:
        message = self._add_message(part=json_format.ParseDict(fields, Part()))
        if data is not None:
            self._add_value(message, BYTES, data)
            self.flush()

    def _pass_on_all(self) -> Iterator[tuple[Request, Response, list[Value]]]:
        for id in list(self._held):
            yield from self._pass_on(id)

    def _pass_on(self, id: int) -> Iterator[tuple[Request, Response, list[Value]]]:
        """Passes on a request's replies in order, as far as their values have been read."""
        replies, request = self._held[id], self.open[id]
        if request.cancelled and replies[0].unread:
            self._downloads.abandon(replies[0], CANCELLED)
        while replies and not replies[0].unread:
            reply = replies.popleft()
            if response := reply.failure or reply.response:
                if not reply.response:  # The stream has lost an item.
                    self.notify("cancel", request)
                while replies:
                    self._downloads.abandon(replies.pop(), response)
                del self._held[id], self.open[id]
                yield request, response, reply.values
                return
            if request.on_chunk:
                request.streamed = True
                request.on_chunk(reply.values)
        if not replies:
            del self._held[id]

    def disconnect_reason(self) -> Optional[Error]:
        """Returns why the connection has ended, if it has."""
        for monitor in self.monitors:
            while monitor.poll(0):
                message = recv_monitor_message(monitor)
                if (event := message["event"]) == zmq.EVENT_CONNECTED:
                    with contextlib.suppress(OSError):  # The descriptor has been closed already.
                        self._descriptors[int(message["value"])] = os.fstat(int(message["value"]))
                    continue
                if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                    return Unauthorized(f"{self.address} refused the token; use the one in that cluster's cluster.json")
                if event == zmq.EVENT_CONNECT_RETRIED:
                    return Unavailable(f"nothing answers at {self.address}")
                return Unavailable(
                    f"{self.address} hung up or fell silent; "
                    "if it is running, check the token, and tcp:// against curve://"
                )
        return None

    def detach_after_fork(self) -> None:
        """Closes a forked child's copies of the TCP connections, which would hide its parent's death."""
        for fd, opened in self._descriptors.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(fd), opened):
                    os.close(fd)

    def close(self, linger: int = 0) -> None:
        self._uploads.close()
        self._transfers.close()
        for dealer, monitor in zip(self._dealers, self.monitors):
            dealer.disable_monitor()
            monitor.close(0)
            dealer.close(linger)


def _dealer(context: zmq.Context[Any], address: Address, token: str, timeout: int) -> zmq.Socket[bytes]:
    dealer: zmq.Socket[bytes] = context.socket(zmq.DEALER)
    dealer.sndhwm = dealer.rcvhwm = 0  # The queues need no limit, since callers limit their own requests.
    dealer.ipv6 = ":" in address.host
    dealer.connect_timeout, dealer.handshake_ivl = _CONNECT_TIMEOUT, _HANDSHAKE_TIMEOUT
    dealer.heartbeat_ivl, dealer.heartbeat_timeout = timeout // 5, timeout
    dealer.reconnect_ivl = 3_600_000  # A reconnection would deliver calls that have since been sent elsewhere.
    if address.scheme == "tcp":
        dealer.plain_username, dealer.plain_password = b"hotpin", token.encode()
    else:
        secret, servers = (_z85(derive(token, f"hotpin curve {side}")) for side in ("client", "server"))
        dealer.curve_secretkey, dealer.curve_publickey = secret, zmq.curve_public(secret)
        dealer.curve_serverkey = zmq.curve_public(servers)
    return dealer


def _to_json(response: Any) -> Response:
    # Users read a status, so it keeps its zeros. The name of that second argument depends on protobuf's version.
    return dict(json_format.MessageToDict(response, response.HasField("status"), preserving_proto_field_name=True))
