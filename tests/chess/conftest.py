import pytest

from chess_env.server.chess_environment import ChessEnvironment


@pytest.fixture
def env():
    """The environment itself, with no server."""
    environment = ChessEnvironment()
    yield environment
    environment.close()
