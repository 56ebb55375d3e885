"""The demo's function that waits on I/O."""

from __future__ import annotations

import http.client


def look_up(query: dict[str, int]) -> int:
    """Asks a slow service on this machine for one record."""
    connection = http.client.HTTPConnection("127.0.0.1", query["port"])
    try:
        connection.request("GET", f"/{query['record']}")
        return int(connection.getresponse().read())
    finally:
        connection.close()
