"""Each of OpenSpiel's ways into a vector's arrays, against a step by models."""

import random

import numpy as np
import pytest

from openenv.bridges.openspiel_server import OpenSpielEnvironment
from openenv.core.env.agents import MultiAgentAction

#: Dice, cards, passes, rewards on the way, and one to four players.
GAMES = ["backgammon", "2048", "othello", "kuhn_poker(players=3)", "pig(winscore=8)", "euchre"]


@pytest.mark.parametrize("name", GAMES)
def test_steps_and_nodes_equal_a_step_by_models(name):
    plain, alone, grouped, lent = games = [OpenSpielEnvironment(name) for _ in range(4)]
    seen, *_ = (one.reset(1, "id", text=False) for one in games)
    agents, part, choose = list(seen.agents), seen.agents["player_0"], random.Random(0).choice
    batch = {key: np.ones_like([getattr(part, key)]) for key in ("observation", "action_mask")}
    out = {key: one[0] for key, one in batch.items()}
    node = root = alone.save_node()

    def check(reward, terminated, truncated, info):
        rewards = [one.reward for one in seen.agents.values()]
        player = agents.index(seen.to_act[0]) if seen.to_act else (mover + 1) % len(agents)
        ours = [reward, terminated, truncated, info["to_play"], *np.ravel(info["rewards"])]
        assert np.hstack(ours).tolist() == [rewards[mover], seen.done, False, player, *rewards]
        for key, array in out.items():
            np.testing.assert_array_equal(array, getattr(seen.agents[agents[player]], key))
            array[...] = 1

    while not seen.done and plain.state.step_count < 80:
        mover = agents.index(agent := seen.to_act[0])
        action = choose(np.flatnonzero(seen.agents[agent].action_mask).tolist())
        seen = plain.step(MultiAgentAction(actions={agent: action}))
        check(*alone.step_into(action, out))
        check(*grouped.step_all_into([grouped], [action], batch, lambda: None))
        check(*lent.expand_into(node, action, out)[1:])
        lent.expand_into(root, root.mask.index(1), out)  # Another path draws from the same tree.
        (node,), outcome = lent.expand_all_into([node], [action], batch, lambda: None)
        check(*outcome)
        lent.load_node(node, out)
        assert all(one.export_state() == plain.export_state() for one in games)


@pytest.mark.parametrize("action", [0, -1, 9, 1.5, "1", [1]])
def test_a_group_with_a_bad_action_is_left_as_it_was(action):
    games = [OpenSpielEnvironment("tic_tac_toe") for _ in range(2)]
    for game in games:
        game.reset()
        game.step(MultiAgentAction(actions={"player_0": 0}))
    assert OpenSpielEnvironment.step_all_into(games, [1, action], {}, lambda: None) is None
    assert [game.state.history for game in games] == [[0], [0]]
