"""A cluster that belongs to this process."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import subprocess
import tempfile
from typing import Iterator, Mapping, Optional

from .._errors import Unavailable

# The shell waits on a pipe from this process, so it stops the cluster even if we are killed. By then, all that is
# left in work/ is what functions have written in their working folders.
_SUPERVISOR = """
"$0" up -d "$@" && /bin/echo up && read -r _
"$0" down --timeout=2s 2>/dev/null
find "$HOTPIN_HOME" -mindepth 1 -maxdepth 1 ! -name work -exec rm -rf {} +
find "$HOTPIN_HOME" -type d -empty -delete
"""
_supervisors: set[subprocess.Popen[bytes]] = set()


@contextlib.contextmanager
def private_cluster(settings: Mapping[str, object]) -> Iterator[str]:
    """Starts a cluster, yields its state folder, and stops it."""
    binary = shutil.which(os.environ.get("HOTPIN_BINARY") or _installed_binary() or "hotpin")
    if not binary:
        raise Unavailable(
            "the hotpin command is not on PATH; install the wheel of `make dist`, which has it, or build it with "
            "`make build`, and add bin/ to PATH or set HOTPIN_BINARY"
        )
    flags = [f"--{name.replace('_', '-')}={_flag_value(value)}" for name, value in settings.items()]
    home = tempfile.mkdtemp(prefix="hotpin-")
    # Any HOTPIN_ variable here is for another cluster, and might name its store.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HOTPIN_")}
    environment["HOTPIN_HOME"] = home
    supervisor = subprocess.Popen(
        ["/bin/sh", "-c", _SUPERVISOR, binary, "--port=0", *flags], env=environment, bufsize=0,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is for the calls, and not the cluster.
    )
    assert supervisor.stdin and supervisor.stdout
    _supervisors.add(supervisor)
    try:
        output = b""
        while (line := supervisor.stdout.readline()) != b"up\n":
            if not line:
                reason = output.decode(errors="replace").strip().removeprefix("hotpin: ")
                raise Unavailable(f"the cluster did not start: {reason}")
            output += line
        yield home
    finally:
        if supervisor in _supervisors:  # This is false in a forked child.
            _supervisors.remove(supervisor)
            supervisor.communicate(b"\n")
            if os.path.exists(home):
                logging.getLogger("hotpin").warning("the files that functions wrote are kept in %s/work", home)


def _detach_after_fork() -> None:
    """Closes a forked child's copies of the pipes, which would keep the clusters up after their owner was killed."""
    while _supervisors:
        supervisor = _supervisors.pop()
        supervisor.returncode = 0  # It is not this process's child, so there is nothing to wait for.
        for pipe in filter(None, (supervisor.stdin, supervisor.stdout)):
            pipe.close()


os.register_at_fork(after_in_child=_detach_after_fork)


def _installed_binary() -> Optional[str]:
    """Returns the command that came with this package, whose folder need not be on PATH."""
    import importlib.metadata  # It is slow to import, and HOTPIN_BINARY makes it needless.

    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("hotpin") or ():
            if file.name == "hotpin":
                return shutil.which(os.path.normpath(file.locate()))
    return None


def _flag_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
