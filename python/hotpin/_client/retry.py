"""Decides whether a request goes to another scheduler.

The Go client has the same rule in internal/call/retry. The tests of both read its testdata/failover.json.
"""

from __future__ import annotations

import enum

from .._core.request import MAY_REPEAT, Response

MAX_SENDS = 4  # It bounds the harm of a request that crashes each scheduler that it is sent to.


class Verdict(enum.Enum):
    #: The request ends with the response.
    FINAL = enum.auto()
    #: The request was not carried out, so it is sent again as if for the first time.
    NOT_STARTED = enum.auto()
    #: The request is sent again although it may have been carried out. A call spends one of its retries.
    RETRY = enum.auto()


def decide(response: Response, kind: str, sends: int, scheduler_gone: bool, streamed: bool) -> Verdict:
    """Judges the response to a request of some kind, which has been sent a number of times.

    scheduler_gone: the connection is lost, or its scheduler has said that it is leaving.
    streamed: the caller has received a chunk, which another attempt would repeat.
    """
    error = response.get("error", {})
    failover = error.get("failover")
    if not failover or not (scheduler_gone or error.get("cut_off")) or streamed or sends >= MAX_SENDS:
        return Verdict.FINAL
    if failover != MAY_REPEAT:
        return Verdict.NOT_STARTED
    return Verdict.FINAL if kind == "rollback" else Verdict.RETRY  # A second rollback would undo the first.
