"""Vectors of games, against their libraries in this process."""

import random

import numpy as np
import pyspiel
import pytest
from pettingzoo.classic import connect_four_v3, rps_v2

import openenv
from openenv.errors import InvalidRequest, Unsupported
from openenv.recording import record, replay
from tests.recovery.support import flows_of, kill_worker_of

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")
CONNECT_FOUR = "pettingzoo:pettingzoo.classic.connect_four_v3"
RPS = "pettingzoo:pettingzoo.classic.rps_v2"


class Spiel:
    """An OpenSpiel game, as the rows that a vector should give for it."""

    def __init__(self, name, seed, method="observation_tensor"):
        self.game, self.chance, self.method = pyspiel.load_game(name), random.Random(seed), method
        self.together = self.game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS

    def reset(self):
        self.state, self.mover = self.game.new_initial_state(), -1
        self.returns = np.zeros(self.game.num_players())
        return self.rows(first=True)

    def step(self, actions):
        if self.together:
            self.state.apply_actions(actions)
        else:
            self.mover = self.state.current_player()
            self.state.apply_action(*actions)
        return self.rows()

    def rows(self, first=False):
        state, players = self.state, self.game.num_players()
        while state.is_chance_node():
            state.apply_action(*self.chance.choices(*zip(*state.chance_outcomes(), strict=True)))
        earlier, self.returns = self.returns, self.returns if first else np.array(state.returns())
        rewards, over = self.returns - earlier, state.is_terminal()

        def row(player, reward, info):
            mask = np.zeros(self.game.num_distinct_actions())
            mask[state.legal_actions(player)] = 1
            return getattr(state, self.method)(player), mask, reward, over, False, info

        if self.together:
            return [row(player, rewards[player], {}) for player in range(players)]
        player = (self.mover + 1) % players if over else state.current_player()
        return [row(player, rewards[self.mover], {"to_play": player, "rewards": rewards})]


class ZooTurns:
    def __init__(self, seed):
        self.env = connect_four_v3.env()

    def reset(self):
        self.env.reset()
        return self.rows(self.env.agent_selection)

    def step(self, actions):
        mover = self.env.agent_selection
        self.env.step(*actions)
        return self.rows(mover)

    def rows(self, mover):
        env, agents = self.env, self.env.possible_agents
        over = env.terminations[mover]
        agent = agents[1 - agents.index(mover)] if over else env.agent_selection
        seen = env.observe(agent)
        info = {"to_play": agents.index(agent), "rewards": [env.rewards[one] for one in agents]}
        return [(seen["observation"], seen["action_mask"], env.rewards[mover], over, False, info)]


class ZooTogether:
    def __init__(self, seed):
        self.env = rps_v2.parallel_env(max_cycles=4)

    def reset(self):
        return [(one, None, 0, False, False, {}) for one in self.env.reset()[0].values()]

    def step(self, actions):
        seen, *rest, _ = self.env.step(dict(zip(self.env.agents, actions, strict=True)))
        return [(seen[agent], None, *(one[agent] for one in rest), {}) for agent in seen]


def check(result, rows):
    seen, rewards, terminated, truncated, info = result
    assert len(rewards) == len(rows)
    for at, (observation, mask, *outcome, own) in enumerate(rows):
        shown = seen if mask is None else seen["observation"]
        np.testing.assert_array_equal(shown[at].ravel(), np.float32(observation).ravel())
        if mask is not None:
            np.testing.assert_array_equal(seen["action_mask"][at], mask)
        assert [rewards[at], terminated[at], truncated[at]] == outcome
        for key, value in own.items():
            np.testing.assert_array_equal(info[key][at], value)


def play(envs, games, rows, steps, rng):
    """Step both alike, resetting each game in the step after its end. Return the endings."""
    endings = 0
    for _ in range(steps):
        actions = [
            [int(rng.choice(np.flatnonzero(row[1]) if np.any(row[1]) else 2)) for row in rows[at]]
            for at in range(len(games))
        ]
        for at, game in enumerate(games):
            over = rows[at][0][3] or rows[at][0][4]
            rows[at] = game.reset() if over else game.step(actions[at])
            endings += over
        check(envs.step(np.ravel(actions)), [row for game in rows for row in game])
    return endings


def start(envs, make_game, count):
    games = [make_game(7 + at) for at in range(count)]
    rows, (seen, info) = [game.reset() for game in games], envs.reset(seed=7)
    zeros = np.zeros(envs.num_envs)
    check((seen, zeros, zeros, zeros, info), [row for game in rows for row in game])
    assert seen in envs.observation_space
    return games, rows


GAMES = {
    "turns": ("openspiel:tic_tac_toe", {}, lambda seed: Spiel("tic_tac_toe", seed)),
    "chance": (
        "openspiel:leduc_poker",
        {"information_state": True},
        lambda seed: Spiel("leduc_poker", seed, "information_state_tensor"),
    ),
    "together": (
        "openspiel:goofspiel",
        {"num_cards": 4},
        lambda seed: Spiel("goofspiel(num_cards=4)", seed),
    ),
    "zoo-turns": (CONNECT_FOUR, {}, ZooTurns),
    "zoo-together": (RPS, {"max_cycles": 4}, ZooTogether),
}


@pytest.mark.parametrize("kind", GAMES)
def test_a_vector_equals_its_library_through_a_kill_and_a_resume(served, kind):
    (target, settings, make_game), rng = GAMES[kind], np.random.default_rng(0)
    with openenv.make_vec(served(target), 3, num_workers=2, on_crash="recover", **settings) as envs:
        games, rows = start(envs, make_game, 3)
        endings = play(envs, games, rows, 30, rng)
        kill_worker_of(flows_of(envs, 2))
        endings += play(envs, games, rows, 10, rng)
        assert envs.recoveries == 1
        saved = envs.state_dict()
    with openenv.make_vec(served(target), 3, num_workers=1, **settings) as envs:
        envs.load_state_dict(saved)
        assert endings and play(envs, games, rows, 30, rng)


@pytest.mark.parametrize("kind", ["chance", "together", "zoo-turns"])
def test_a_recording_of_games_replays(served, kind, tmp_path):
    target, settings, _ = GAMES[kind]
    rng, endings = np.random.default_rng(0), 0
    with (
        openenv.make_vec(served(target), 2, "same_step", num_workers=1, **settings) as envs,
        record(envs, tmp_path / "run"),
    ):
        envs.reset(seed=1)
        for _ in range(30):
            masks = envs.action_masks()
            _, rewards, ended, _, info = envs.step((masks * rng.random(masks.shape)).argmax(1))
            endings += ended.sum()
            if "to_play" in info:  # The reset that follows does not hide the last move's rewards.
                assert np.array_equal(np.abs(info["rewards"]).max(1), np.abs(rewards))
    report = replay(tmp_path / "run", target=served(target))
    assert report.matches and report.steps == 60 and endings


def test_an_agent_that_leaves_early_keeps_its_row_until_the_game_ends(served):
    with openenv.make_vec(served("tests.multi_agent.race:app"), 2, "same_step", limit=3) as envs:
        assert envs.num_envs == 4 and envs.reset()[0].tolist() == [0] * 4
        strides = np.array([2, 1, 0, 2])
        envs.step(strides)
        seen, rewards, terminated, truncated, info = envs.step(strides)
        assert (seen.tolist(), rewards.tolist()) == ([4, 2, 0, 4], [1, 0, 0, 1])
        assert not (terminated | truncated).any()
        assert info["to_act"].tolist() == [False, True, True, False]
        assert info["agent_terminated"].tolist() == [True, False, False, True]

        envs.send(np.array([0, 2]), env_id=[0, 1])
        seen, rewards, terminated, truncated, info = envs.recv()
        assert (seen.tolist(), rewards.tolist(), info["env_id"].tolist()) == (
            [0, 0],
            [0, 1],
            [0, 1],
        )
        assert terminated.all() and list(info["final_obs"]) == [0, 4]
        with pytest.raises(InvalidRequest, match="all 2 rows of each game"):
            envs.send(np.array([0, 0]), env_id=[1, 2])
        with pytest.raises(Unsupported, match="export_state"):
            envs.snapshot()


def test_an_illegal_move_names_its_member(served):
    with openenv.make_vec(served("openspiel:tic_tac_toe"), 2) as envs:
        envs.reset()
        envs.step([0, 4])
        with pytest.raises(InvalidRequest, match="Member 1: player_1 cannot play 4"):
            envs.step([1, 4])
        with pytest.raises(InvalidRequest, match="a list of 2"):
            envs.reset(options=[{}])
