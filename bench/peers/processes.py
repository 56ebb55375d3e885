"""Child processes that end with the block that started them."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import time
from typing import Iterator, Optional

HOST = "127.0.0.1"
#: The seconds after which a start or a call is taken to have hung.
TIMEOUT = 120


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def child(*command: str, port: Optional[int] = None, **variables: str) -> Iterator[None]:
    """Runs a command with more environment variables, and waits until it listens on the port, if one is given."""
    with subprocess.Popen(
        command, env={**os.environ, **variables}, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not stop a server before its clients have closed.
    ) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while port is not None and not _listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"`{' '.join(command)}` did not start; run it by hand to see why")
                time.sleep(0.05)
            yield
        finally:
            # None has anything to save, and killing the group takes its own children too.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
