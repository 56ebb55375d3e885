"""Deploys and calls a function with only a ZeroMQ socket and generated code. See docs/protocol.md.

    mkdir generated && protoc --proto_path=proto --python_out=generated proto/hotpin/v1/*.proto
    PYTHONPATH=generated python3 examples/protobuf/client.py ~/.local/state/hotpin/cluster.json
"""

import io
import itertools
import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import zmq

from hotpin.v1 import call_pb2, envelope_pb2

cluster = json.loads(Path(sys.argv[1]).read_text())
socket = zmq.Context().socket(zmq.DEALER)
socket.plain_username, socket.plain_password = b"hotpin", cluster["token"].encode()
socket.rcvtimeo, socket.linger = 60_000, 0
socket.connect(cluster["address"])
ids = itertools.count(1)


def request(**fields: object) -> Any:
    """Sends one message and returns its response, which is the only one that is awaited."""
    message = envelope_pb2.Message(id=next(ids), **fields)
    socket.send(envelope_pb2.Envelope(messages=[message]).SerializeToString())
    frames = socket.recv_multipart()
    [answer] = envelope_pb2.Envelope.FromString(frames[0]).messages
    if not answer.response.success:
        sys.exit(answer.response.error.message)
    for value in answer.values:
        if value.frame:
            value.data = frames[value.frame]
    return answer


archive = io.BytesIO()
with zipfile.ZipFile(archive, "w") as bundle:
    bundle.writestr("add.py", "def add(a, b):\n    return a + b\n")
request(
    deploy={"functions": [{"name": "add", "file": "add.py", "symbol": "add"}]},
    values=[{"codec": call_pb2.CODEC_BYTES, "data": archive.getvalue()}],
)
answer = request(call={"function": "add"}, values=[{"codec": call_pb2.CODEC_JSON, "data": n} for n in (b"40", b"2")])
print(json.loads(answer.values[0].data))
