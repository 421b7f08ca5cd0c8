"""The Unix socket beside a server's port."""

import os
import socket

import pytest

from openenv import GenericEnvClient
from openenv.core._util import unix_sockets
from openenv.core.client_flows import ClientFlows
from openenv.errors import Unauthorized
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


def test_a_name_that_is_taken_leaves_the_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (first,) = unix_sockets.listen_beside(listener)
        with first:
            assert unix_sockets.address_of(first.getsockname()) == listener.getsockname()
            assert unix_sockets.listen_beside(listener) == []
