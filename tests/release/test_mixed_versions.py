"""The released client plays on today's server, and today's client on the released server."""

import psutil
import pytest

from tests.support.counter import TARGET, CounterAction, CounterEnv
from tests.support.release import released_source, run_released, running_released_server
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

PLAY = """
import sys, openenv
print(openenv.__file__)
with openenv.GenericEnvClient(sys.argv[1]).sync() as env:
    env.reset(start=5)
    with env.fork() as copy:
        print(copy.step({"add": 2}).observation["total"], env.step({}).observation["total"])
"""


def test_the_released_client():
    with running_server(TARGET) as server:
        source, totals = run_released(PLAY, server.url).splitlines()
    assert source.startswith(str(released_source()))
    assert totals == "7 6"


def test_the_released_server():
    with running_released_server(TARGET) as server, CounterEnv(server.url).sync() as env:
        assert str(released_source()) in psutil.Process(server.pid).environ()["PYTHONPATH"]
        env.reset(start=5)
        with env.fork() as copy:
            assert copy.step(CounterAction(add=2)).observation.total == 7
        assert env.step(CounterAction()).observation.total == 6
