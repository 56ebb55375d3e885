"""Functions that write frames of their own, as a faulty worker would."""

import json
import os
import struct

RESULT, RAISED, CHUNK, FETCH = 17, 18, 20, 21


def send(kind: int, identity: int, body: object) -> None:
    data = json.dumps(body).encode()
    os.write(4, struct.pack("<BBHIQQBI", kind, 0, 0, 1, identity, 0, 1, len(data)) + data)


def unruly(how: str) -> str:
    if how == "raise":  # In its first call.
        send(RAISED, 1, {"type": "Long", "message": "x" * (2 << 20)})
    if how == "false ids":
        for kind in RESULT, CHUNK, FETCH:
            send(kind, 2**63, "forged")
    if how == "surroundings":
        print(dict(os.environ))
        with open("/proc/self/environ") as at_start:
            return at_start.read()
    return how
