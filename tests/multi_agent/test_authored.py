"""The models and the adapters, on a game that is written against them."""

import copy
import json

import pytest
from pettingzoo.test import api_test, parallel_api_test

import openenv
from openenv.cli import main
from openenv.core import EnvClient
from openenv.core.env_server import State
from openenv.errors import InvalidRequest, OpenEnvError, Unsupported
from tests.multi_agent.race import RaceAction, RaceObservation


@pytest.fixture
def url(served):
    return served("tests.multi_agent.race:app")


class RaceEnv(EnvClient[RaceAction, RaceObservation, State]):
    pass


def test_a_typed_client_sees_each_agents_part_and_the_end(url):
    with RaceEnv(url).sync() as env:
        assert env.reset(limit=3).observation.to_act == ["runner_0", "runner_1"]
        for _ in range(2):
            result = env.step(RaceAction(actions={"runner_0": 2, "runner_1": 0}))
        first = result.observation.agents["runner_0"]
        assert (first.observation, first.reward, first.terminated) == (4, 1, True)
        assert (result.observation.to_act, result.done) == (["runner_1"], False)
        with pytest.raises(InvalidRequest, match="for runner_1, not runner_0"):
            env.step(RaceAction(actions={"runner_0": 1}))
        with pytest.raises(InvalidRequest, match="runner_1: expected 0 to 2"):
            env.step(RaceAction(actions={"runner_1": 3}))
        result = env.step(RaceAction(actions={"runner_1": 1}))
        assert (list(result.observation.agents), result.truncated) == (["runner_1"], True)


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test")
def test_both_forms_pass_pettingzoos_tests(url):
    with openenv.make_aec(url, runners=3) as turns, openenv.make_parallel(url) as together:
        assert len(turns.possible_agents) == 3
        api_test(turns, num_cycles=20)
        parallel_api_test(together, num_cycles=20)


def test_after_a_refusal_agents_that_act_together_choose_again(url):
    with openenv.make_aec(url) as env:
        with pytest.raises(InvalidRequest, match="Call reset"):
            env.step(0)
        env.reset()
        env.step(7)
        with pytest.raises(InvalidRequest, match="runner_0: expected 0 to 2"):
            env.step(1)
        assert env.agent_selection == "runner_0"
        env.step(2)
        env.step(1)
        assert [env.observe(agent) for agent in env.agents] == [2, 1]


def test_a_copy_is_independent(url):
    with openenv.make_aec(url) as env:
        env.reset()
        env.step(1)
        with copy.deepcopy(env) as twin:
            twin.step(2)
            env.step(0)
            assert [twin.observe(agent) for agent in env.agents] == [1, 2]
        assert [env.observe(agent) for agent in env.agents] == [1, 0]


def test_options_may_change_settings_but_not_the_agents(url):
    with openenv.make_parallel(url) as env:
        with pytest.raises(OpenEnvError, match="change the agents"):
            env.reset(options={"runners": 3})
        env.reset(options={"limit": 1})
        assert len(env.reset()[0]) == 2
        with pytest.raises(InvalidRequest, match="no agent 'runner_9'"):
            env.step({"runner_9": 0})
        assert all(env.step(dict.fromkeys(env.agents, 0))[3].values()) and not env.agents


def sprint(observation):
    return dict.fromkeys(observation.to_act, 2)


def test_run_takes_a_policy_that_answers_by_agent(url, capsys):
    assert main(["run", url, "--policy", f"{__name__}:sprint", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 2


def test_the_wrong_adapter_names_the_right_one(url):
    with pytest.raises(Unsupported, match="make_aec"):
        openenv.make(url)
