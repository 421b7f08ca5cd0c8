import numpy as np
import pytest
from pettingzoo.test import api_test, seed_test

from chess_env.encoding import move_to_index
from chess_env.pettingzoo_env import ChessAECEnv
from openenv.errors import InvalidRequest


@pytest.fixture
def game(served, closing):
    return closing(ChessAECEnv(served("chess_env"), render_mode="rgb_array"))


def move(game, uci):
    game.step(move_to_index(uci, game.last()[4]["fen"]))


@pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo.test")
def test_api(game):
    api_test(game, num_cycles=300)


def test_seed(served):
    seed_test(lambda: ChessAECEnv(served("chess_env")), num_cycles=100)


def test_a_mate_pays_the_winner_and_charges_the_loser(game):
    game.reset()
    for uci in ("f2f3", "e7e5", "g2g4", "d8h4"):
        move(game, uci)
    assert game.render().shape == (512, 512, 3)
    outcomes = {}
    for agent in game.agent_iter():
        outcomes[agent] = game.last()[1:4]
        game.step(None)
    assert outcomes == {"player_0": (-1, True, False), "player_1": (1, True, False)}


def test_each_player_sees_its_own_side_and_only_the_mover_has_moves(game):
    game.reset()
    move(game, "e2e4")
    white, black = game.observe("player_0"), game.observe("player_1")
    assert (white["action_mask"].sum(), black["action_mask"].sum()) == (0, 20)
    assert white["observation"][0, 3, 4] == black["observation"][6, 4, 4] == 1
    np.testing.assert_array_equal(white["observation"][13:26], black["observation"][13:26])


def test_an_illegal_move_costs_only_the_mover_and_keeps_the_turn(game):
    game.reset(options={"fen": "4k3/8/8/8/8/8/8/R3K3 b - - 0 1"})
    move(game, "e8e6")
    assert game.agent_selection == "player_1"
    assert game.rewards == {"player_0": 0, "player_1": -0.1}
    assert "e8e6" in game.last()[4]["error"]


def test_limits_and_finished_positions_end_the_game_for_both(game):
    game.reset(options={"max_moves": 1})
    move(game, "e2e4")
    assert all(game.truncations.values()) and not any(game.terminations.values())
    game.reset(options={"pgn": "1. f3 e5 2. g4 Qh4#"})
    assert all(game.terminations.values())
    with pytest.raises(InvalidRequest, match="no opponent"):
        game.reset(options={"opponent": "random"})
