"""PettingZoo's and OpenSpiel's games, served, against the same game in process."""

import importlib
import json

import numpy as np
import pyspiel
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test

import openenv
from openenv.cli import main
from openenv.core.connecting import connect
from openenv.recording import record, replay

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:pettingzoo.test", "ignore:The old environment creation API"
)

CONNECT_FOUR = "pettingzoo:pettingzoo.classic.connect_four_v3"
RPS = "pettingzoo:pettingzoo.classic.rps_v2"
# Its agents die one by one, and it has a global state.
ZOMBIES = "pettingzoo:pettingzoo.butterfly.knights_archers_zombies_v11"
GOOFSPIEL = "openspiel:goofspiel(num_cards=5)"
OPENSPIEL = ["openspiel:kuhn_poker", "openspiel:backgammon", GOOFSPIEL]
TARGETS = [CONNECT_FOUR, RPS, ZOMBIES, *OPENSPIEL]
SETTINGS = {RPS: {"max_cycles": 5}, ZOMBIES: {"spawn_delay": 2, "max_cycles": 200}}


@pytest.fixture(scope="module")
def served(server_of):
    return lambda target: server_of(target).url


def module_of(target):
    return importlib.import_module(target.partition(":")[2])


def same(ours, theirs):
    return data_equivalence(ours, theirs, exact=True)


def choose(env, agent, observation):
    mask = observation["action_mask"] if isinstance(observation, dict) else None
    return env.action_space(agent).sample(mask)


def seed_spaces(env):
    for number, agent in enumerate(env.possible_agents):
        env.action_space(agent).seed(number)


@pytest.mark.parametrize("target", [CONNECT_FOUR, RPS, ZOMBIES])
def test_aec_equals_pettingzoo_turn_for_turn(served, target):
    settings = SETTINGS.get(target, {})
    local = module_of(target).env(**settings)
    with openenv.make_aec(served(target), **settings) as remote:
        assert remote.possible_agents == local.possible_agents
        for agent in local.possible_agents:
            assert remote.observation_space(agent) == local.observation_space(agent)
            assert remote.action_space(agent) == local.action_space(agent)
        seed_spaces(local)
        for seed in (0, None):
            local.reset(seed=seed)
            remote.reset(seed=seed)
            for agent in local.agent_iter():
                assert (remote.agent_selection, remote.agents) == (agent, local.agents)
                ours, theirs = remote.last(), local.last()
                assert same(ours[0], theirs[0]) and ours[1:] == theirs[1:]
                assert remote.rewards == local.rewards
                action = None if theirs[2] or theirs[3] else choose(local, agent, theirs[0])
                local.step(action)
                remote.step(action)
            assert not remote.agents


@pytest.mark.parametrize("target", [RPS, ZOMBIES])
def test_parallel_equals_pettingzoo_step_for_step(served, target):
    local = module_of(target).parallel_env(**SETTINGS[target])
    with openenv.make_parallel(served(target), **SETTINGS[target]) as remote:
        seed_spaces(local)
        counts = set()
        for seed in (0, 1, None):
            assert same(remote.reset(seed=seed), local.reset(seed=seed))
            while local.agents:
                actions = {agent: local.action_space(agent).sample() for agent in local.agents}
                ours, theirs = remote.step(actions), local.step(actions)
                assert same(ours[0], theirs[0]) and ours[1:] == theirs[1:]
                assert remote.agents == local.agents
                counts.add(len(local.agents))
        if target == ZOMBIES:
            assert len(counts) > 2, "No agent left before the others"
            assert same(remote.state(), local.state())


@pytest.mark.parametrize("target", OPENSPIEL)
def test_it_equals_openspiel_move_for_move(served, target):
    """The game in process is given the served game's chance outcomes, and nothing else."""
    game, rng = pyspiel.load_game(target.partition(":")[2]), np.random.default_rng(0)
    players = {f"player_{number}": number for number in range(game.num_players())}
    with connect(served(target)).sync() as env:
        agents, histories = env.describe().agents, set()
        for seed in range(2 if "backgammon" in target else 6):
            local, result = game.new_initial_state(), env.reset(seed=seed)
            returns = np.zeros(len(players))
            while True:
                history = env.state()["history"]
                while local.is_chance_node():
                    outcome = history[len(local.history())]
                    assert outcome in dict(local.chance_outcomes())
                    local.apply_action(outcome)
                assert local.history() == history and result.done == local.is_terminal()
                for agent, part in result.observation["agents"].items():
                    player = players[agent]
                    expected = np.float32(local.observation_tensor(player))
                    assert same(part["observation"].ravel(), expected)
                    legal = np.flatnonzero(part["action_mask"]).tolist()
                    assert legal == local.legal_actions(player)
                    returns[player] += part["reward"]
                if result.done:
                    break
                action = agents.sample(result.observation, rng)
                moves = list(action["actions"].values())
                local.apply_actions(moves) if agents.simultaneous else local.apply_action(*moves)
                result = env.step(action)
            assert returns.tolist() == local.returns()
            histories.add(tuple(history[:2]))
        assert len(histories) > 1


@pytest.mark.parametrize("target", TARGETS)
def test_pettingzoos_api_test_and_seed_test(served, target):
    def make():
        return openenv.make_aec(served(target), **SETTINGS.get(target, {}))

    with make() as env:
        api_test(env, num_cycles=50)
    seed_test(make, num_cycles=30)


@pytest.mark.parametrize("target", [RPS, ZOMBIES, GOOFSPIEL])
def test_pettingzoos_parallel_api_test(served, target):
    def make():
        return openenv.make_parallel(served(target), **SETTINGS.get(target, {}))

    with make() as env:
        parallel_api_test(env, num_cycles=100)
    if target != GOOFSPIEL:  # That test ignores masks.
        parallel_seed_test(make, num_cycles=10)


# The zombies' spawn timer outlives a reset, in process too, so that game rightly fails.
@pytest.mark.parametrize("target", [one for one in TARGETS if one != ZOMBIES])
def test_it_validates_and_forks(served, target, capsys):
    status = main(["validate", served(target), "--json", "--max-steps", "20"])
    report = json.loads(capsys.readouterr().out)
    outcomes = {check["id"]: check["status"] for check in report["checks"]}
    assert status == 0 and set(outcomes.values()) == {"passed"} and "fork" in outcomes, report


@pytest.mark.parametrize("target", TARGETS)
def test_it_records_and_replays(served, target, tmp_path):
    with openenv.make_aec(served(target), **SETTINGS.get(target, {})) as env:
        with record(env, tmp_path / "game", observations=True):
            env.reset()
            for agent in env.agent_iter(40):
                observation, _, terminated, truncated, _ = env.last()
                env.step(None if terminated or truncated else choose(env, agent, observation))
    # Two of them are found from the recording alone.
    by_name = target in (CONNECT_FOUR, GOOFSPIEL)
    report = replay(tmp_path / "game", target=None if by_name else served(target))
    assert report.matches and report.calls > 2, report


def test_a_game_that_draws_at_each_step_outlives_its_replays():
    """Hanabi's `close` quits pygame, for the instance that goes on as well."""
    own = importlib.import_module("pettingzoo.classic.hanabi_v5").env()
    own.reset(seed=3)
    with openenv.make_vec("pettingzoo:pettingzoo.classic.hanabi_v5", 1) as envs:
        seen, _ = envs.reset(seed=3)
        for _ in range(2):
            action = 19 - seen["action_mask"][:, ::-1].argmax(1)  # A hint, which ends no game.
            foreseen = envs.expand(envs.snapshot(), action)[1]
            envs.load_state_dict(envs.state_dict())
            seen = envs.step(action)[0]
            own.step(action[0])
            np.testing.assert_equal(foreseen, seen)
            assert (seen["observation"][0] == own.last()[0]["observation"]).all()
