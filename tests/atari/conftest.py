import pytest

from tests.support.servers import running_server


@pytest.fixture(scope="session")
def atari_url():
    with running_server("atari_env", "--max-sessions", "16") as server:
        yield server.url
