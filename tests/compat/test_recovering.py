"""`recover=True` on OpenEnv's own server, where a broken link ends the session."""

from openenv.core import GenericEnvClient
from openenv.core.client_flows import ClientFlows


def test_an_episode_on_its_server_outlives_its_link(reference):
    put = {"type": "call_tool", "tool_name": "put", "arguments": {"item": "jar"}}
    url = reference("remote:serve", "tests.compat.programs.tool_env:app")
    with GenericEnvClient(url, recover=True) as env:
        env.reset()
        for count in (1, 2, 3):
            ClientFlows(env).session.link.interrupt()
            assert env.step(put).observation["result"]["data"] == count
        assert env.recoveries == 3
