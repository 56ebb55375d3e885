"""Finds a cluster as the hotpin command does."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple, Optional, Sequence, Union

from .._errors import Invalid, Unauthorized, Unavailable
from .address import Address


class ClusterInfo(NamedTuple):
    addresses: list[Address]
    token: str
    #: It is true if the cluster's executors are on this machine, and so can use this interpreter.
    is_local: bool


def state_folder() -> Path:
    return Path(os.environ.get("HOTPIN_HOME") or Path.home() / ".local/state/hotpin")


def _cluster_file(home: Optional[str] = None) -> Path:
    return Path(home or state_folder(), "cluster.json")


def is_configured() -> bool:
    return bool(os.environ.get("HOTPIN_ADDRESS")) or _cluster_file().exists()


def discover(
    address: Union[str, Sequence[str], None] = None, token: Optional[str] = None, home: Optional[str] = None
) -> ClusterInfo:
    """Uses the arguments, then the environment, and then the cluster file. With a home, it ignores the environment."""
    if home is None:
        address, token = address or os.environ.get("HOTPIN_ADDRESS"), token or os.environ.get("HOTPIN_TOKEN")
    words = address.replace(",", " ").split() if isinstance(address, str) else address or ()
    addresses, file = [Address.parse(word) for word in words], _cluster_file(home)
    if addresses and token:
        return ClusterInfo(addresses, token, False)
    try:
        cluster: dict[str, Any] = json.loads(file.read_bytes())
        schedulers = [Address.parse(each["address"]) for each in cluster.get("schedulers") or [cluster]]
        local = not cluster.get("remote") and set(addresses) <= set(schedulers)
        return ClusterInfo(addresses or schedulers, token or cluster["token"], local)
    except FileNotFoundError:
        if addresses:
            raise Unauthorized(
                "there is an address and no token; pass that cluster's token, or set HOTPIN_TOKEN"
            ) from None
        raise Unavailable(
            f"no cluster is running in {file.parent}; start one with `hotpin up -d`, use hotpin.local(), "
            "or set HOTPIN_ADDRESS and HOTPIN_TOKEN"
        ) from None
    except (OSError, ValueError, KeyError) as error:
        raise Invalid(f"{file} cannot be read ({error}); `hotpin down` and `hotpin up` write it afresh") from None
