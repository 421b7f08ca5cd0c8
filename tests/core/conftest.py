import pytest

from tests.support.counter import TARGET, CounterEnv
from tests.support.relay import Relay
from tests.support.servers import running_server, running_uvicorn


@pytest.fixture(scope="session")
def handover_server():
    with running_server(TARGET) as server:
        yield server


@pytest.fixture(scope="session")
def uvicorn_server():
    """Plain uvicorn, which relays, and which drops a client that is slow to answer its pings."""
    with running_uvicorn(TARGET, "--ws-ping-interval", "1", "--ws-ping-timeout", "1") as server:
        yield server


@pytest.fixture(params=["handover", "relay"])
def server(request):
    name = "handover_server" if request.param == "handover" else "uvicorn_server"
    return request.getfixturevalue(name)


@pytest.fixture(params=["handover", "relay", "http"])
def route(request):
    """A server and the client's keywords, for each way that a call can travel."""
    name = "uvicorn_server" if request.param == "relay" else "handover_server"
    return request.getfixturevalue(name), {"transport": "http" if request.param == "http" else "ws"}


@pytest.fixture
def env(route):
    server, keywords = route
    with CounterEnv(server.url, **keywords).sync() as env:
        env.reset()
        yield env


@pytest.fixture
def relay(route):
    with Relay(route[0].port) as relay:
        yield relay
