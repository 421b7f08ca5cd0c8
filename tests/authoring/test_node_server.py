import json

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from openenv.core import GenericEnvClient
from openenv.errors import InvalidRequest
from tests.authoring.support import openenv
from tests.support.servers import running_command

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def url():
    with running_command(["node", "examples/node_server/server.mjs", "0"]) as server:
        yield server.url


def test_it_passes_validation(url):
    done = openenv("validate", "--url", url, "--json")
    statuses = {one["id"]: one["status"] for one in json.loads(done.out)["checks"]}
    assert statuses.pop("fork") == statuses.pop("restore") == statuses.pop("values") == "skipped"
    assert set(statuses.values()) == {"passed"}, done.out
    assert done.status == 0


def test_our_client_wins_with_the_known_strategy(url):
    with GenericEnvClient(url).sync() as env:
        result = next(one for s in range(9) if (one := env.reset(seed=s)).observation["sticks"] % 4)
        with pytest.raises(InvalidRequest, match="one of 1, 2, 3"):
            env.step({"take": 4})
        while not result.done:
            result = env.step({"take": result.observation["sticks"] % 4})
    assert (result.reward, result.terminated) == (1, True)


def test_openenv_run_plays_it(url):
    episodes = json.loads(openenv("run", url, "--episodes", 3, "--json").out)["episodes"]
    assert [abs(one["total_reward"]) for one in episodes] == [1, 1, 1]


def test_its_framing_takes_fragments_pings_and_each_size(url):
    with connect(f"ws{url[4:]}/ws", proxy=None) as socket:
        for name in ("a", "b" * 200, "c" * 70_000):
            message = json.dumps({"type": "reset", "data": {"episode_id": name}})
            socket.send([message[:9], message[9:]])
            socket.recv(60)
            assert socket.ping().wait(60)
            socket.send('{"type": "state"}')
            assert json.loads(socket.recv(60))["data"]["episode_id"] == name
        with pytest.raises(ConnectionClosedError, match="1009"):
            socket.send("x" * (2**20 + 1))
            socket.recv(60)
