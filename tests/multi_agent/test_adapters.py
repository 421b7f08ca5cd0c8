"""What ``make_aec`` and ``make_parallel`` give for odd games, and their ``state_dict``."""

import base64
import json

import numpy as np
import pytest
from pettingzoo.utils import parallel_to_aec

import openenv
from openenv.errors import InvalidRequest
from tests.multi_agent.arena import Arena
from tests.state.playing import FIXTURES

ARENA = "pettingzoo:tests.multi_agent.arena"


def parallel_steps(env):
    steps = []
    while env.agents:
        steps.append((env.step(dict.fromkeys(env.agents, 1)), list(env.agents)))
    return steps


def turns(env, limit=2**63):
    seen = []
    for agent in env.agent_iter(limit):
        seen.append((agent, list(env.agents), *env.last()))
        observation, _, terminated, truncated, _ = env.last()
        move = observation["action_mask"].argmax() if isinstance(observation, dict) else 1
        env.step(None if terminated or truncated else move)
    return seen


def test_a_respawn_and_an_info_of_no_agent_arrive_as_in_process(served):
    with openenv.make_parallel(served(ARENA)) as ours:
        theirs = Arena()
        assert ours.reset() == theirs.reset()
        steps = parallel_steps(ours)
        assert steps == parallel_steps(theirs)
        assert steps[1][0][2]["blue"] and "blue" in steps[1][1]
        assert steps[1][0][4]["world"] == {"rain": 2}
    with openenv.make_vec(served(ARENA), 1) as envs:
        envs.reset()
        infos = [envs.step(np.ones(3, int))[4] for _ in range(2)]
        assert infos[1]["world"]["rain"].tolist() == [2] * 3 and infos[1]["to_act"].all()


def test_a_respawned_agent_has_its_last_turn_and_then_plays_on(served):
    with openenv.make_aec(served(ARENA)) as env:
        env.reset()
        blue = [turn[4] or turn[5] for turn in turns(env) if turn[0] == "blue"]
        assert blue == [False, False, True, False, False, True]


def test_ended_agents_leave_in_the_order_of_parallel_to_aec(served):
    with openenv.make_aec(served(ARENA), respawns=False) as ours:
        theirs = parallel_to_aec(Arena(respawns=False))
        ours.reset(), theirs.reset()
        seen = turns(ours)
        assert seen == turns(theirs)
        assert [turn[0] for turn in seen[-2:]] == ["green", "red"]


@pytest.mark.parametrize("target", [ARENA, "openspiel:leduc_poker"])
def test_a_state_dict_goes_on_from_every_turn(served, target):
    with openenv.make_aec(served(target)) as env, openenv.make_aec(served(target)) as other:
        unstarted = env.state_dict()
        env.reset(seed=1)
        states, seen = [], []
        while env.agents:
            states.append(env.state_dict())
            seen += turns(env, 1)
        env.reset()
        following = turns(env)
        for at, state in enumerate(states):
            other.load_state_dict(state)
            np.testing.assert_equal(turns(other), seen[at:])
        other.reset()
        np.testing.assert_equal(turns(other), following)
        other.load_state_dict(unstarted)
        with pytest.raises(InvalidRequest, match="Call reset"):
            other.step(1)


def test_a_parallel_state_dict_goes_on_and_fits_nothing_else(served):
    with openenv.make_parallel(served(ARENA)) as env, openenv.make_aec(served(ARENA)) as aec:
        env.reset(), aec.reset()
        env.step(dict.fromkeys(env.agents, 0))
        state, rest = env.state_dict(), parallel_steps(env)
        env.load_state_dict(state)
        assert parallel_steps(env) == rest and len(rest) == 3
        with pytest.raises(InvalidRequest, match="is not of what make_aec returns"):
            aec.load_state_dict(state)
        with pytest.raises(InvalidRequest, match="checksum"):
            aec.load_state_dict(aec.state_dict() | {"sha256": ""})
        assert len(turns(aec)) == 16
    with (
        openenv.make_parallel(served("openspiel:goofspiel")) as env,
        pytest.raises(InvalidRequest, match="other agents"),
    ):
        env.load_state_dict(state)


def test_a_kept_state_dict_of_make_aec_loads(served):
    """It was saved after the first player's action of a turn, which was still held back."""
    state = json.loads(
        (FIXTURES / "goofspiel-aec-v1.state_dict.json").read_text(),
        object_hook=lambda one: base64.b64decode(one["base64"]) if "base64" in one else one,
    )
    url = served("openspiel:goofspiel")
    with openenv.make_aec(url, num_cards=4) as env, openenv.make_aec(url, num_cards=4) as loaded:
        env.reset(seed=1)
        turns(env, 3)
        loaded.load_state_dict(state)
        assert loaded.agent_selection == "player_1"
        np.testing.assert_equal(turns(loaded), turns(env))
