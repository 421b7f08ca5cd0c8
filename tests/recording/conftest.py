import pytest

from openenv.recording import record
from tests.recording.walk import TARGET, WalkEnv
from tests.support.servers import running_server


@pytest.fixture(scope="session")
def walk_url():
    with running_server(TARGET) as server:
        yield server.url


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recording"


@pytest.fixture
def env(walk_url):
    with WalkEnv(walk_url).sync() as env:
        yield env


@pytest.fixture
def recorded(env, folder):
    """Two episodes of five steps, in twelve rows."""
    with record(env, folder):
        for seed in (1, 2):
            env.reset(seed=seed)
            for push in (1, -1, 0.1, 1, 1 / 3):
                env.step({"push": push})
    return folder
