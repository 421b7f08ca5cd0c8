"""Recovery beneath the other things that drive a client."""

import functools

import pytest

import openenv
from openenv.core import GenericEnvClient
from openenv.core.client import journal
from openenv.core.client_flows import ClientFlows
from openenv.recording import record, replay
from tests.adapters.compare import assert_same
from tests.recovery.support import agree, flows_of, kill_worker_of

pytestmark = pytest.mark.extended


def test_make_recovers_where_it_steps_into_arrays(served, monkeypatch):
    monkeypatch.setattr(journal, "CALLS_BETWEEN_CHECKPOINTS", 7)
    monkeypatch.setattr(journal, "PLAY_PER_CHECKPOINT", 0)
    make = functools.partial(openenv.make, served("gym:CartPole-v1"))
    with make(client_options={"recover": True}) as ours, make() as calm:
        assert_same(ours.reset(seed=0), calm.reset(seed=0))
        for seed in range(4):
            agree(ours, calm, 11, seed)
            kill_worker_of(flows_of(ours))
        calm.load_state_dict(ours.state_dict())
        assert agree(ours, calm, 40) and ours.recoveries == 4


def test_a_recording_holds_no_replay(served, tmp_path):
    url = served("gym:CartPole-v1")
    with GenericEnvClient(url, recover=True) as env, record(env, tmp_path / "run"):
        env.reset(seed=0)
        for _ in range(3):
            kill_worker_of(ClientFlows(env))
            env.step({"action": 1})
        assert env.recoveries == 3
    report = replay(tmp_path / "run", url)
    assert report.matches and report.steps == 3


def test_a_game_of_several_agents_goes_on(served):
    make = functools.partial(
        openenv.make_aec, served("pettingzoo:pettingzoo.classic.connect_four_v3")
    )
    ours, calm = make(client_options={"recover": True}), make()
    for env in (ours, calm):
        env.reset(seed=0)
    for _ in range(3):
        kill_worker_of(ClientFlows(ours.held_client()))
        for env in (ours, calm):
            env.step(0)
        assert_same(ours.last(), calm.last())
    ours.close()
    calm.close()
