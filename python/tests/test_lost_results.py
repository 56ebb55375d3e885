"""Calls whose executor dies between answering with a large result and that result being read."""

import concurrent.futures
import os
import signal
import time
import urllib.request

import pytest

import hotpin
from hotpin._client import socket_link
from hotpin._client.connection import Connection
from hotpin._client.downloads import Downloads
from hotpin._client.retry import Verdict
from hotpin.v1 import error_pb2
from waiting import TIMEOUT, until

SIZE = 2 << 20


def over_http(home, function):
    endpoint = home.cluster_file()
    url = f"{endpoint['http']}/v1/call/{function.name}"
    request = urllib.request.Request(url, b"", {"Authorization": f"Bearer {endpoint['token']}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as response:
        return response.read()


def without_handles(home, function):
    add = Connection._add_message
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "_add_message", lambda self, **body: "accept_handles" in body or add(self, **body))
        patch.setattr(socket_link, "decide", lambda *_: Verdict.FINAL)  # Such a client sends nothing again.
        with home.connect() as client:
            return client.lookup(function.name)()


@pytest.mark.parametrize("call", [over_http, without_handles])
def test_the_scheduler_makes_the_call_again(home, tmp_path, call):
    began, go_on, ended = (tmp_path / name for name in ("began", "go_on", "ended"))

    def answer():
        with began.open("a") as runs:
            runs.write("x")
        until(go_on.exists)
        ended.touch()
        return bytes(SIZE)

    with home.connect() as client, concurrent.futures.ThreadPoolExecutor() as threads:
        result = threads.submit(call, home, client.function(answer, name=call.__name__, retries=1, max_replicas=1))
        until(began.exists)
        pids = {member["tier"]: member["pid"] for member in home.status()["members"]}
        os.kill(pids["scheduler"], signal.SIGSTOP)  # The answer then waits in its socket.
        try:
            go_on.touch()
            until(ended.exists)
            time.sleep(0.2)  # If the answer takes longer than this, the test passes by way of an ordinary retry.
            os.kill(pids["executor"], signal.SIGKILL)
        finally:
            os.kill(pids["scheduler"], signal.SIGCONT)
        assert result.result() == bytes(SIZE)
    assert began.read_text() == "xx"


def test_a_client_counts_the_retry_that_its_scheduler_has_spent(home, tmp_path, monkeypatch):
    runs, receive = tmp_path / "runs", Downloads.receive

    def crash_once():
        with runs.open("a") as file:
            file.write("x")
        return bytes(SIZE) if runs.read_text() != "x" else os._exit(1)

    def lose(downloads, part, data):
        part.error.code = error_pb2.ERROR_CODE_UNAVAILABLE
        receive(downloads, part, data)

    monkeypatch.setenv("HOTPIN_SAME_HOST", "0")
    monkeypatch.setattr(Downloads, "receive", lose)
    with home.connect() as client, pytest.raises(hotpin.Crashed):
        client.function(crash_once, retries=1, max_replicas=1)()
    assert runs.read_text() == "xx"
