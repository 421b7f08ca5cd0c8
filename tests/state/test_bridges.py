"""Checkpoints of other libraries' environments: exact, or an error that says why."""

import random

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.bridges.gym_recipe import Recipe
from openenv.bridges.gym_registry import find_source
from openenv.bridges.gym_server import GymAction, GymEnvironment
from openenv.bridges.openspiel_server import OpenSpielEnvironment
from openenv.bridges.pettingzoo_server import PettingZooEnvironment
from openenv.core.env.agents import MultiAgentAction
from openenv.core.protocol import codec, values
from openenv.core.worker.session.exports import export_kind
from openenv.errors import InvalidRequest
from openenv.saving.errors import Refused
from openenv.saving.saver import for_a_client
from tests.state.authored import dice
from tests.state.playing import DICE, continues, session


def gym_env(source, exposed=()):
    recipe = Recipe(find_source(source) if isinstance(source, str) else source)
    env = GymEnvironment(recipe, recipe.settings_model())
    env.prepare({}, exposed)
    return env


def sent(env):
    return codec.decode_own(codec.encode(values.mark(env.export_state(), [])))


def check(env, other, choose, steps=12, first_seed=1):
    """Import in the first episode and in a later one with no seed, and play on in step."""
    for seed in (first_seed, None):
        result = env.reset(seed=seed)
        for _ in range(steps):
            result = env.reset() if result.done else env.step(choose(result))
        assert not other.import_state(sent(env))
        assert other.state == env.state
        for _ in range(steps):
            if result.done:
                result, twin = env.reset(), other.reset()
            else:
                result, twin = env.step(action := choose(result)), other.step(action)
            assert result == twin


def any_legal(env):
    chance = random.Random(0)

    def choose(result):
        actions = {}
        for agent in result.to_act:
            mask = result.agents[agent].action_mask
            legal = range(env.describe().agents.spaces[agent].action.n)
            actions[agent] = int(chance.choice(legal if mask is None else np.flatnonzero(mask)))
        return MultiAgentAction(actions=actions)

    return choose


@pytest.mark.parametrize("first_seed", [1, None])
@pytest.mark.parametrize(
    "name",
    [
        "CartPole-v1",
        "Pendulum-v1",
        "Acrobot-v1",
        "FrozenLake-v1",
        "Blackjack-v1",
        "CliffWalking-v1",
    ],
)
def test_gymnasiums_environments_continue_exactly(name, first_seed):
    space = gymnasium.make(name).action_space
    space.seed(0)
    env = gym_env(name)
    check(env, gym_env(name), lambda _: GymAction(action=space.sample()), first_seed=first_seed)


@pytest.mark.parametrize("name", ["classic.connect_four_v3", "classic.rps_v2"])
def test_pettingzoos_games_continue_exactly(name):
    env, other = (PettingZooEnvironment(f"pettingzoo.{name}") for _ in range(2))
    check(env, other, any_legal(env))


@pytest.mark.parametrize("name", ["kuhn_poker", "backgammon", "goofspiel", "negotiation", "2048"])
def test_openspiels_games_continue_exactly(name):
    env = OpenSpielEnvironment(name)
    assert export_kind(env) == "direct"
    check(env, OpenSpielEnvironment(name), any_legal(env))


def test_openspiel_sees_no_illegal_move():
    env = OpenSpielEnvironment("tic_tac_toe")
    env.reset()
    with pytest.raises(ValueError, match="its move 2 is illegal"):
        env.import_state(sent(env) | {"moves": [4, 4]})


def test_an_openspiel_game_that_keeps_its_generator_to_itself_has_no_export():
    assert export_kind(OpenSpielEnvironment("negotiation(rng_seed=3)")) is None


@pytest.mark.parametrize("source", ["seed", "own"])
def test_a_served_episode_with_no_seed_continues_in_a_new_process(url_of, source):
    with session(url_of(DICE)) as env, session(url_of(DICE)) as other:
        assert env.describe().export == "direct"
        for _ in range(2):
            env.reset(source=source, max_episode_steps=5)
            env.step({"action": 1})
        continues(env, other, lambda _: {"action": 0}, 8)


@pytest.mark.parametrize("source", ["secret", "listed", "curriculum"])
def test_what_earlier_episodes_left_is_restored_with_no_warning(url_of, source):
    url = url_of(DICE, "--expose", "secret,seeds")
    with openenv.make(url, source=source) as env, openenv.make(url) as other:
        for seed in (0, 1, None):
            env.reset(seed=seed)
            for _ in range(4):
                env.step(1)
        other.load_state_dict(env.state_dict())
        for name in ("secret", "seeds"):
            assert other.get_wrapper_attr(name) == env.get_wrapper_attr(name)
        for _ in range(12):
            assert other.step(0)[0] == env.step(0)[0]


def test_a_wrappers_running_statistics_are_carried():
    def normalised():
        env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Pendulum-v1", 9))
        return gymnasium.wrappers.NormalizeReward(gymnasium.wrappers.NormalizeObservation(env))

    env, other, action = gym_env(normalised), gym_env(normalised), GymAction(action=[0.5])
    for _ in range(3):
        for _ in range(4):
            env.reset()
            while not env.step(action).done:
                pass
        env.reset()
        assert not other.import_state(sent(env))
        env, other = other, env  # One that was restored exports as well.
        assert other.step(action) == env.step(action)


@pytest.mark.extended
@pytest.mark.parametrize("game", ["Pong", "Breakout"])
def test_gymnasiums_atari_continues_exactly_with_its_sticky_actions(game):
    env, other = gym_env(f"ale_py:ALE/{game}-v5"), gym_env(f"ale_py:ALE/{game}-v5")
    chance = random.Random(0)
    env.reset(seed=1)
    env.reset()
    for _ in range(20):  # One frame in four repeats an action that ALE's own state leaves out.
        other.import_state(sent(env))
        np.testing.assert_equal(other.render(), env.render())
        for _ in range(chance.randrange(1, 9)):
            action = GymAction(action=chance.randrange(4))
            assert other.step(action) == env.step(action)
        env, other = other, env
        other.step(GymAction(action=1))


def test_attributes_that_were_set_and_called_are_restored_where_they_are_exposed():
    env, other = gym_env(dice, ["*"]), gym_env(dice)
    env.real_environment({}).set_wrapper_attr("bonus", 3)
    for seed in range(2):
        env.reset(seed=seed)
        env.real_environment({}).get_wrapper_attr("raise_bonus")(4)
    with for_a_client(()), pytest.raises(Refused, match="'bonus', which this server does not"):
        other.import_state(sent(env))
    with for_a_client(["bonus", "raise_bonus"]):
        other.import_state(sent(env))
    assert other.step(GymAction(action=0)).reward == 11


def test_a_checkpoint_brings_no_setting_that_a_reset_could_not():
    env = gym_env(lambda **anything: dice())
    env.reset()
    saved = sent(env)
    saved["env"]["settings"] = {"xml_file": "model.xml"}
    with pytest.raises(InvalidRequest, match="could name one of the server's files"):
        env.import_state(saved)


def test_a_vectors_steps_and_autoresets_are_in_the_episode():
    env, other, out = gym_env("Pendulum-v1"), gym_env("Pendulum-v1"), np.zeros(3, np.float32)
    env.reset(seed=1)
    env.reset_into(out)
    reused = np.zeros(1, np.float32)
    for torque in (1, -2, 0.5):
        reused[0] = torque
        env.step_into(reused, out)
    other.import_state(sent(env))
    assert other.step(GymAction(action=reused)) == env.step(GymAction(action=reused))
