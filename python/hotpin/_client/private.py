"""A cluster that belongs to this process."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import shutil
import subprocess
import tempfile
from typing import Iterator, Mapping, Optional

from .._errors import Unavailable

# The shell waits on a pipe from this process, so it stops the cluster even if we are killed.
_KEEPER = """
"$0" up -d "$@" && /bin/echo up && read -r _
"$0" down --timeout=2s 2>/dev/null
rm -rf "$HOTPIN_HOME"
"""


@contextlib.contextmanager
def private_cluster(settings: Mapping[str, object]) -> Iterator[str]:
    """Yields its state folder."""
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
    with subprocess.Popen(
        ["/bin/sh", "-c", _KEEPER, binary, "--port=0", *flags], env=environment, text=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is for the calls, and not the cluster.
    ) as keeper:
        assert keeper.stdout
        said = ""
        while (line := keeper.stdout.readline()) != "up\n":
            if not line:
                raise Unavailable(f"the cluster did not start: {said.strip().removeprefix('hotpin: ')}")
            said += line
        try:
            yield home
        finally:
            keeper.communicate("\n")  # Closing the pipe would not do, since a forked child may hold it too.


def _installed_binary() -> Optional[str]:
    """Returns the command that came with this package, whose folder need not be on PATH."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("hotpin") or ():
            if file.name == "hotpin":
                return shutil.which(os.path.normpath(file.locate()))
    return None


def _flag_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
