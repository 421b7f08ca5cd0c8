import pytest

from tests.evaluation.quiz import TARGET
from tests.support.endpoint import running_endpoint
from tests.support.servers import running_server


@pytest.fixture(scope="session")
def quiz():
    with running_server(TARGET, "--step-timeout", "1.5") as server:
        yield server.url


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-this-test")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_endpoint() as server:
        yield server
