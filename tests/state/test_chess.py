"""A chess checkpoint holds the repetitions, the planes' history and the opponent's stream."""

import random

import pytest

from chess_env import ChessAction, ChessEnv
from chess_env.server.chess_environment import ChessEnvironment
from openenv.core.protocol import checkpoint
from openenv.errors import InvalidRequest
from tests.state.playing import FIXTURES, continues, session

FIXTURE = FIXTURES / "chess-v1.checkpoint"
THERE_AND_BACK = ["g1f3", "g8f6", "f3g1", "f6g8"]


@pytest.mark.parametrize(
    "opponent",
    [
        "random",
        *(pytest.param(one, marks=pytest.mark.extended) for one in ("moonfish", "stockfish", None)),
    ],
)
def test_a_game_continues_in_a_new_process(url_of, opponent):
    chance = random.Random(0)

    def choose(result):
        return {"move": chance.choice([*result.observation["legal_moves"], "no move"])}

    with session(url_of("chess_env")) as original, session(url_of("chess_env")) as other:
        settings = {"opponent": opponent, "agent_color": "random", "planes": True, "max_moves": 12}
        result = original.reset(seed=2**70, pgn="1. e4 a6 2. e5 d5", **settings)
        for _ in range(3):
            result = original.step(choose(result))
        continues(original, other, choose, 12)


def test_a_repetition_counts_across_a_checkpoint(url_of):
    with ChessEnv(url_of("chess_env")).sync() as env, env.new_session() as other:
        env.reset(opponent=None)
        for move in (THERE_AND_BACK * 2)[:-1]:
            env.step(ChessAction(move=move))
        other.restore(env.checkpoint())
        assert (
            other.step(ChessAction(move="f6g8")).observation.termination == "threefold_repetition"
        )


@pytest.mark.parametrize("opponent", [None, pytest.param("random", marks=pytest.mark.extended)])
def test_any_walk_through_a_tree_gives_what_playing_each_line_does(opponent):
    chance, env, fresh = random.Random(3), ChessEnvironment(), ChessEnvironment()
    start = {"seed": 1, "episode_id": "", "opponent": opponent, "planes": True}
    start["fen"] = "r3k3/1P6/8/8/8/8/8/4K2R w Kq - 0 1"
    nodes = [(env.reset(**start), env.export_state(), [])]
    for _ in range(100):
        seen, state, line = chance.choice([one for one in nodes[-12:] if not one[0].done])
        # Going back where it came from makes repetitions.
        back = [one[2:4] + one[:2] for one in line[-2:] if one[2:4] + one[:2] in seen.legal_moves]
        line = [*line, chance.choice([*seen.legal_moves, "e1h1", "O-O", *back * 20])]
        env.import_state(state)
        nodes.append((env.step(ChessAction(move=line[-1])), env.export_state(), line))
        fresh.reset(**start)
        assert [fresh.step(ChessAction(move=move)) for move in line][-1] == nodes[-1][0]
        assert fresh.state == env.state


@pytest.mark.parametrize("strict", [False, True])
def test_a_move_is_judged_the_same_after_an_import(strict):
    env, fen = ChessEnvironment(), "r3k3/1P6/8/3pP3/8/8/8/R3K2R w KQq d6 0 1"
    for move in ("e1g1", "e1h1", "e1a1", "b7b8", "b7a8q", "e5d6", "e1e1", "a1a9", "A1A2", ""):
        env.reset(fen=fen, opponent=None, strict_moves=strict)
        state, played = env.export_state(), env.step(ChessAction(move=move))
        env.import_state(state)
        assert env.step(ChessAction(move=move)) == played


def test_an_illegal_move_is_refused_and_the_game_goes_on(url_of):
    with ChessEnv(url_of("chess_env")).sync() as env:
        env.reset(opponent=None, pgn="1. e4 e5")
        before, saved = env.state(), checkpoint.read(env.checkpoint(), 2**30)
        saved.state["game"][3] = bytes([0, 63, 0])
        with pytest.raises(InvalidRequest, match="its move 1 is illegal"):
            env.restore(checkpoint.write(saved))
        assert env.state() == before


def test_a_checkpoint_of_version_1_still_loads(url_of):
    with ChessEnv(url_of("chess_env")).sync() as env:
        assert env.restore(FIXTURE.read_bytes()).observation.agent_move == "g1f3"
        assert env.state().move_history == ["e2e4", "c7c5", "g1f3", "c5c4"]
        assert env.step(ChessAction(move="b1c3")).observation.opponent_move == "h7h5"
        assert env.describe().settings["opponent"] == "random"
