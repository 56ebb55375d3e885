from __future__ import annotations

import time
from typing import Any, Union

import zmq

from .._core.request import Body, Request
from .._errors import Error, Invalid, Unavailable, from_report
from .address import Address
from .connection import Connection, encode_body
from .same_host import SameHost

_STAGGER, _TIMEOUT = 0.25, 10  # Seconds.


def dial(
    context: zmq.Context[Any], addresses: list[Address], token: str, same_host: SameHost
) -> tuple[Connection, int]:
    """Dials the addresses a short time apart. Returns the first connection to be welcomed, and its payload limit."""
    untried, failures = list(addresses), []
    trying: list[Connection] = []
    deadline = time.monotonic() + _TIMEOUT
    try:
        while (untried or trying) and time.monotonic() < deadline:
            if untried:
                trying.append(_open(context, untried.pop(0), token, same_host, has_alternatives=len(addresses) > 1))
                _send_hello(trying[-1])
            zmq.select([each for connection in trying for each in connection.sockets], [], [], _STAGGER)
            for connection in trying.copy():
                if (outcome := _outcome(connection)) is None:
                    continue
                trying.remove(connection)
                if isinstance(outcome, int):
                    return connection, outcome
                failures.append(outcome)
                connection.close()
        failures += [Unavailable(f"{connection.address} does not answer") for connection in trying]
        raise next((f for f in failures if not isinstance(f, Unavailable)), Unavailable("; ".join(map(str, failures))))
    finally:
        for connection in trying:
            connection.close()


def _open(
    context: zmq.Context[Any], address: Address, token: str, same_host: SameHost, has_alternatives: bool
) -> Connection:
    try:
        return Connection(context, address, token, same_host, has_alternatives)
    except (zmq.ZMQError, OSError) as error:
        cause = str(error)  # The error is not chained, since its traceback would keep sockets and the context open.
    raise Unavailable(f"cannot open a socket to {address}: {cause}")


def _send_hello(connection: Connection) -> None:
    hello = Request(Body("hello"), [])
    encode_body(hello.body)
    connection.add(hello)
    connection.flush()


def _outcome(connection: Connection) -> Union[int, Error, None]:
    """Returns the payload limit of a scheduler that has answered, or why it will not, or None while it still may."""
    for _, response, _ in connection.receive():
        if "welcome" in response:
            connection.accepts_handles = response["welcome"].get("accepts_handles", False)
            return int(response["welcome"]["max_payload"])
        if "error" in response:
            return from_report(response["error"])
        return Invalid(f"{connection.address} is not a scheduler; clients connect to one, and members join a monitor")
    return connection.disconnect_reason()
