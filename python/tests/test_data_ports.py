"""Large values between machines, which go straight to and from a member's data port if that can be reached."""

import os
import signal
import socket
import threading
from unittest import mock

import pytest

from hotpin._client import data_port, gcm
from hotpin._client.data_port import PART_SIZE, DataConnection
from hotpin._client.downloads import Downloads
from hotpin._client.uploads import Uploads
from hotpin._core.request import CANCELLED
from hotpin.v1 import bulk_pb2
from waiting import until

DATA = os.urandom(3 * PART_SIZE + 1)


@pytest.fixture(scope="module")
def echo(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTPIN_SAME_HOST", "0")
        with home.connect() as client:
            yield client.function(lambda x: x, name="echo_straight", min_replicas=1, max_replicas=1)


@pytest.fixture(autouse=True)
def forget_unreachable_ports(monkeypatch):
    monkeypatch.setattr(data_port, "_unreachable", {})


def spy_on(owner, method):
    return mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method))


def relayed_parts(echo):
    """Echoes a value, and returns how many of its parts went through the scheduler on the way there and back."""
    with spy_on(Uploads, "_send_part") as sent, spy_on(Downloads, "receive") as received:
        assert echo(DATA) == DATA
    return sent.call_count, sum(call.args[2] is not None for call in received.call_args_list)


def test_no_part_goes_through_the_scheduler(echo):
    assert relayed_parts(echo) == (0, 0)


def test_many_values_pass_at_once(echo):
    values = [bytes([number]) * PART_SIZE for number in range(20)]
    assert list(echo.map(values)) == values


def test_a_port_that_cannot_be_reached_is_tried_once(echo):
    with mock.patch.object(socket, "create_connection", side_effect=socket.timeout) as connect:
        assert relayed_parts(echo) == (4, 4)
    assert connect.call_count == 1


def test_another_hosts_loopback_is_not_dialled(echo, monkeypatch):
    monkeypatch.setattr(data_port, "own_loopback", lambda: "another")
    with spy_on(socket, "create_connection") as connect:
        assert relayed_parts(echo) == (4, 4)
    assert not connect.called


def test_an_interpreter_without_openssl_uses_parts(echo, monkeypatch):
    monkeypatch.setattr(gcm, "_openssl", lambda: None)
    assert relayed_parts(echo) == (4, 4)


def test_a_part_that_was_changed_is_read_again_with_those_after_it(echo, monkeypatch):
    transform = gcm.Cipher._transform

    def change_the_third(cipher, part, encrypt):
        part[0] ^= not encrypt and cipher._parts == 2
        transform(cipher, part, encrypt)
        part[0] ^= encrypt and cipher._parts == 3

    monkeypatch.setattr(gcm.Cipher, "_transform", change_the_third)
    assert relayed_parts(echo) == (2, 2)


def test_a_cancel_ends_a_download(echo, monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def stall(connection, memory):
        began.set()
        until(lambda: connection._aborted)
        ended.set()
        return 0

    monkeypatch.setattr(DataConnection, "receive", stall)
    link, request = echo._session.link, echo._request(echo._session, echo._body(), [DATA], {})
    link.start(request)
    assert began.wait(30)
    link.cancel(request)
    assert ended.wait(30) and until(lambda: request.response) == CANCELLED


def test_an_upload_that_is_cut_off_raises_no_sigpipe():
    """Many scripts restore that signal's default action, which ends the process."""
    connection = DataConnection(bulk_pb2.Ticket(cipher_key=bytes(16)))
    connection._socket, reader = socket.socketpair()
    connection.abort()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # A blocked signal stays pending.
    try:
        connection.send(DATA, 0)
        assert signal.SIGPIPE not in signal.sigpending()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        connection.close()
        reader.close()
