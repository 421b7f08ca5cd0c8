"""Real benchmarks, served as `gym:ID`, against the same environment in process."""

import gymnasium
import pytest
from gymnasium.utils.env_checker import data_equivalence

import openenv
from tests.support.servers import running_server

#: Each id, and how many steps to compare.
STEPS = {"CartPole-v1": 200, "Taxi-v4": 250, "Blackjack-v1": 100}


@pytest.fixture(scope="module", params=STEPS)
def served(request):
    with running_server(f"gym:{request.param}") as server:
        yield request.param, server.url


def test_it_equals_the_environment_in_process_step_for_step(served):
    env_id, url = served
    with gymnasium.make(env_id) as local, openenv.make(url) as remote:
        assert remote.action_space == local.action_space
        local.action_space.seed(0)
        assert data_equivalence(remote.reset(seed=0), local.reset(seed=0), exact=True)
        for _ in range(STEPS[env_id]):
            action = local.action_space.sample()
            ours, theirs = remote.step(action), local.step(action)
            assert data_equivalence(ours[0], theirs[0], exact=True)
            assert ours[1:4] == theirs[1:4]
            if theirs[2] or theirs[3]:
                assert data_equivalence(remote.reset(), local.reset(), exact=True)
