"""The Unix socket beside a server's port."""

import contextlib
import os
import socket

import pytest

import openenv
from openenv import GenericEnvClient
from openenv.core._util import unix_sockets
from openenv.core.client_flows import ClientFlows
from openenv.errors import Unauthorized
from tests.recovery.support import flows_of
from tests.support.relay import Relay
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def server():
    with running_server("gym:CartPole-v1", "--token", "secret") as one:
        yield one


def family_of(url):
    with GenericEnvClient(url, token="secret") as client:
        client.reset(seed=0)
        assert client.step({"action": 0}).reward == 1
        return ClientFlows(client).session.link.sock.family


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_client_on_this_machine_takes_it(server, host):
    assert family_of(server.url.replace("127.0.0.1", host)) == socket.AF_UNIX


def test_it_needs_the_token_as_the_port_does(server):
    with pytest.raises(Unauthorized):
        GenericEnvClient(server.url).reset()


def test_a_relay_is_not_passed_by(server):
    with Relay(server.port) as relay:
        assert family_of(relay.url) == socket.AF_INET


def test_another_users_socket_is_sent_nothing(server, monkeypatch):
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert family_of(server.url) == socket.AF_INET


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user.")
@pytest.mark.parametrize(("user", "answer"), [(0, b"HTTP/1.1 200"), (12345, b"")])
def test_the_server_answers_only_its_own_user_there(server, user, answer):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(30)
        os.seteuid(user)
        try:
            sock.connect(f"\0openenv 127.0.0.1 {server.port}")
        finally:
            os.seteuid(0)
        received = b""
        with contextlib.suppress(ConnectionError):
            sock.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            received = sock.recv(12)
    assert received == answer


def test_a_name_that_is_taken_leaves_the_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (first,) = unix_sockets.listen_beside(listener)
        with first:
            assert unix_sockets.address_of(first.getsockname()) == listener.getsockname()
            assert unix_sockets.listen_beside(listener) == []


@pytest.mark.extended
def test_a_group_of_large_observations_stays_on_the_port():
    with running_server("atari_env") as atari:
        for count, family in ((3, socket.AF_UNIX), (4, socket.AF_INET)):
            with openenv.make_vec(atari.url, count, num_workers=1) as envs:
                assert flows_of(envs).session.link.sock.family == family


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.2"])
def test_its_name_has_the_address_that_a_client_here_would_use(host):
    with socket.socket() as listener:  # It does not listen, so nothing can reach it.
        listener.bind((host, 0))
        (beside,) = unix_sockets.listen_beside(listener)
        with beside:
            expected = host.replace("0.0.0.0", "127.0.0.1"), listener.getsockname()[1]
            assert unix_sockets.address_of(beside.getsockname()) == expected
