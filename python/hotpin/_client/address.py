from __future__ import annotations

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from .._errors import Invalid

_DEFAULT_PORT = 7470


class Address(NamedTuple):
    """Where a scheduler listens. Its scheme is tcp, which sends the token as it is, or curve."""

    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """Parses a URL, HOST or HOST:PORT. The default scheme is tcp on loopback, and curve elsewhere."""
        try:
            url = urlsplit(text if "://" in text else "//" + text)
            host, port = url.hostname, url.port or _DEFAULT_PORT
        except ValueError:
            host = None
        if not host or url.scheme not in ("", "tcp", "curve") or url.path:
            raise Invalid(f"the address {text!r} must look like tcp://127.0.0.1:7470 or curve://HOST:7470")
        address = cls(url.scheme or ("tcp" if _is_loopback(host) else "curve"), host, port)
        if address.scheme == "tcp" and not _is_loopback(host):
            raise Invalid(
                f"{address} is not on loopback, and tcp:// does not encrypt the token; use curve://{address.host_port}"
            )
        return address

    @property
    def host_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host_port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
