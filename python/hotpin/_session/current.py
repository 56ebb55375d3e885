"""Opens sessions, and chooses the one that a `Function` or a `Ref` uses if it has none of its own."""

from __future__ import annotations

import os
import sys
import threading
from typing import Optional, Sequence, Union

from .session import Session, in_worker, open_sessions

_connecting = threading.Lock()  # It keeps two threads from each opening the first session.


def current_session() -> Session:
    """Returns the newest open session, and first opens one if there is none."""
    with _connecting:
        if open_sessions:
            return open_sessions[-1]
        return make_current(_open_in_worker() if in_worker() else open_session())


def make_current(session: Session) -> Session:
    open_sessions.append(session)
    return session


def open_session(
    address: Union[str, Sequence[str], None] = None, token: Optional[str] = None, home: Optional[str] = None
) -> Session:
    """Connects a client to the cluster that `discover` finds for these arguments."""
    from .._client.discover import discover
    from .._client.socket_link import SocketLink

    found = discover(address, token, home)
    description = "at " + ", ".join(map(str, found.addresses))
    python = sys.executable if found.is_local else None
    return Session(lambda: SocketLink(found.addresses, found.token), description, python)


def _open_in_worker() -> Session:
    from .._worker.executor_link import ExecutorLink

    return Session(ExecutorLink, "of this function")


def _reset_lock() -> None:
    global _connecting
    _connecting = threading.Lock()  # Another thread of the parent may have held it.


os.register_at_fork(after_in_child=_reset_lock)
