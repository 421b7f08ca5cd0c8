"""The process handling that the local, uv and Ray providers share."""

import os
import secrets
import signal
import socket

import pytest

from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import LocalProcessProvider
from openenv.errors import ProviderError, SessionLost, Unauthorized
from tests.providers.support import (
    PROBE,
    ask,
    await_playing,
    eventually,
    marked_processes,
    owner_program,
    start_probe,
    where,
)

pytestmark = pytest.mark.extended


@pytest.fixture
def env_vars():
    mark = secrets.token_hex(8)
    yield {"PROBE_MARK": mark}
    assert not marked_processes(mark)


def test_replicas_limits_and_daemons(env_vars, monkeypatch):
    monkeypatch.setenv("OPENENV_TOKEN", "meant for another server")
    provider = LocalProcessProvider(PROBE, replicas=2, cpu_limit=1, memory_limit="300m")
    with start_probe(provider, env_vars=env_vars) as first, first.new_session() as second:
        assert where(first) != where(second)
        assert ask(first, "cores") == 1
        ask(first, "start_daemon")
        with pytest.raises(SessionLost):
            ask(first, "hold_memory", 400)
        assert ask(second, "count") == 1
        assert sorted("over memory_limit" in log for log in provider.logs()) == [False, True]
    assert provider.endpoints() == []
    provider.close()


def test_a_chosen_token_is_used(env_vars):
    with LocalProcessProvider(PROBE, env_vars={**env_vars, "OPENENV_TOKEN": "mine"}) as provider:
        with pytest.warns(UserWarning, match="'memory_limt'. Did you mean 'memory_limit'"):
            url = provider.start(memory_limt="1g")
        provider.wait_for_ready()
        assert (provider.token, provider.base_url) == ("mine", url)
        with pytest.raises(Unauthorized):
            GenericEnvClient(base_url=url).reset()
        with pytest.raises(ProviderError, match="already running"):
            provider.start()
        assert provider.endpoints() == [url]


def test_a_server_that_dies_at_start(env_vars):
    provider = LocalProcessProvider(PROBE, env_vars={**env_vars, "PROBE_START": "die"})
    with pytest.raises(ProviderError, match=r"(?s)exited with code 3.*cannot find its data"):
        provider.start()


def test_a_refusal_to_start_stays_one_line(env_vars):
    one_line = pytest.raises(ProviderError, match=r"\APort \d+ is in use.*\Z")
    with socket.create_server(("127.0.0.1", 0)) as taken, one_line:
        LocalProcessProvider(PROBE).start(taken.getsockname()[1], env_vars)


def test_servers_end_with_a_killed_program(env_vars):
    with owner_program(f"LocalProcessProvider({str(PROBE)!r})", env_vars) as program:
        await_playing(program)
        assert marked_processes(env_vars["PROBE_MARK"])
    eventually(lambda: not marked_processes(env_vars["PROBE_MARK"]))


def test_ctrl_c_during_an_awaited_start(env_vars):
    never_ready = {**env_vars, "PROBE_START": "hang"}
    provider = f"LocalProcessProvider({str(PROBE)!r})"
    with owner_program(provider, never_ready, awaited=True) as program:
        eventually(lambda: marked_processes(env_vars["PROBE_MARK"]))
        program.send_signal(signal.SIGINT)
        assert program.wait(60) == 130


def test_a_runtime_provider_with_no_target_says_so():
    with pytest.raises(ProviderError, match="Give the provider the environment's folder"):
        start_probe(LocalProcessProvider()).reset()


def test_reading_the_log_leaves_the_servers_place_in_it_alone():
    with LocalProcessProvider(PROBE) as provider:
        provider.start()
        (server,) = provider._servers
        output = server._output.fileno()
        provider.wait_for_ready()
        os.lseek(output, 3, os.SEEK_SET)
        server._url = None
        assert server.describe().url
        assert "Serving" in server.log()
        assert os.lseek(output, 0, os.SEEK_CUR) == 3
