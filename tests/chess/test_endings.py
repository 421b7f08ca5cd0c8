"""Every ending, at the right move and with the right reward."""

import io
from collections import Counter

import chess.pgn
import pytest

from openenv.errors import InvalidRequest
from tests.chess.games import CASTLING, FOOLS_MATE, OPPONENTS, START, play, play_on

SHUFFLE = "Nf3 Nf6 Ng1 Ng8 "
MATE_IN_ONE = "6k1/5ppp/8/8/8/8/8/R3K3 w - - {} 80"
DRAW = "1/2-1/2"


@pytest.mark.parametrize(
    ("fen", "moves", "termination", "result"),
    [
        (START, FOOLS_MATE, "checkmate", "0-1"),
        (MATE_IN_ONE.format(99), "Ra8", "checkmate", "1-0"),
        ("7k/8/8/6Q1/8/8/8/K7 w - - 0 1", "Qg6", "stalemate", DRAW),
        ("7k/8/8/8/8/8/1r6/K5N1 w - - 0 1", "Kxb2", "insufficient_material", DRAW),
        ("7k/P7/8/8/8/8/8/K7 w - - 0 1", "a8=B", "insufficient_material", DRAW),
        (MATE_IN_ONE.format(97), "Ra2 Kh8 Ra3", "fifty_moves", DRAW),
        (START, SHUFFLE * 2, "threefold_repetition", DRAW),
        # The first position had castling rights, or an en passant capture, so it is another one.
        (CASTLING, "Ke2 Ke7 Ke1 Ke8 " * 2 + "Ke2 Ke7", "threefold_repetition", DRAW),
        (
            "4k3/8/8/3pP3/8/8/8/4K3 w - d6 0 2",
            "Ke2 Ke7 Ke1 Ke8 " * 2 + "Ke2",
            "threefold_repetition",
            DRAW,
        ),
        # No pawn can take on e3, so the position after e4 counts.
        (START, "e4 " + "Nf6 Nf3 Ng8 Ng1 " * 2, "threefold_repetition", DRAW),
    ],
)
def test_the_game_ends_on_the_last_move_and_no_sooner(env, fen, moves, termination, result):
    # The limit falls on the same move, and the result must outrank it.
    env.reset(fen=fen, opponent=None, max_moves=len(moves.split()))
    *earlier, last = play(env, moves)
    assert all((step.done, step.reward, step.result) == (False, 0, None) for step in earlier)
    assert (last.done, last.truncated) == (True, False)
    assert (last.termination, last.result) == (termination, result)
    assert last.reward == (0 if result == DRAW else 1)
    assert f'[Result "{result}"]' in env.state.pgn
    with pytest.raises(InvalidRequest, match="game is over"):
        play(env, "e2e4")


def test_a_pawn_move_restarts_the_fifty_move_count(env):
    env.reset(fen=MATE_IN_ONE.format(98), opponent=None)
    assert not any(step.done for step in play(env, "Ra2 h6 Ra3"))


@pytest.mark.parametrize("opponent", OPPONENTS)
@pytest.mark.parametrize("color", ["white", "black"])
def test_rewards_are_from_the_agents_side(env, opponent, color):
    def start(fen):
        board = chess.Board(fen) if color == "white" else chess.Board(fen).mirror()
        env.reset(fen=board.fen(), opponent=opponent, agent_color=color)

    start(MATE_IN_ONE.format(0))
    (win,) = play(env, "Ra8" if color == "white" else "Ra1")
    # The opponent's only answer to this check is a capture that mates.
    start("r5rk/6pp/8/4N3/8/8/bP6/KR6 w - - 0 1")
    (loss,) = play(env, "Nf7" if color == "white" else "Nf2")
    results = ["1-0", "0-1"] if color == "white" else ["0-1", "1-0"]
    assert [win.result, loss.result] == results
    assert (win.reward, win.opponent_move, loss.reward) == (1, None, -1)


@pytest.mark.parametrize("opponent", ["moonfish", "stockfish"])
def test_the_opponents_opening_move_can_end_the_game(env, opponent):
    first = env.reset(fen=MATE_IN_ONE.format(0), opponent=opponent, agent_color="black")
    assert (first.opponent_move, first.done, first.reward) == ("a1a8", True, -1)


@pytest.mark.parametrize("opponent", [*OPPONENTS, None])
def test_a_finished_position_loads_as_finished(env, opponent):
    first = env.reset(pgn=FOOLS_MATE, opponent=opponent, agent_color="black")
    assert (first.done, first.result, first.reward, first.legal_moves) == (True, "0-1", 0, [])


def test_a_loaded_game_counts_toward_repetition_but_not_max_moves(env):
    env.reset(pgn=SHUFFLE + "Nf3 Nf6", opponent=None, max_moves=3)
    assert [step.termination for step in play(env, "Ng1 Ng8")] == [None, "threefold_repetition"]


def test_a_loaded_game_may_have_passed_a_draw_that_nobody_claimed(env):
    assert not env.reset(pgn=SHUFFLE * 2 + "e4", opponent=None).done


@pytest.mark.parametrize("max_moves", [1, 4, 5])
@pytest.mark.parametrize("color", ["white", "black"])
def test_max_moves_truncates_at_that_half_move(env, color, max_moves):
    first = env.reset(seed=0, opponent="random", agent_color=color, max_moves=max_moves)
    last = [first, *play_on(env, first, 10)][-1]
    assert len(env.state.move_history) == max_moves
    assert (last.done, last.truncated, last.termination) == (True, True, "max_moves")
    assert (last.result, last.reward) == (None, 0)
    assert last.legal_moves == [move.uci() for move in chess.Board(last.fen).legal_moves]


@pytest.mark.parametrize(
    ("settings", "limit"), [({}, 500), ({"max_moves": 6}, 6), ({"max_refused_moves": 2}, 2)]
)
def test_a_stuck_policy_ends(env, settings, limit):
    env.reset(**settings)
    *earlier, last = play(env, "e2e5 " * limit)
    assert not any(step.done for step in earlier)
    assert (last.done, last.truncated, last.termination) == (True, True, "max_refused_moves")
    assert (last.result, last.reward, last.fen) == (None, -0.1, START)
    assert env.state.step_count == limit


def test_a_step_before_reset_is_refused(env):
    with pytest.raises(InvalidRequest, match="Call reset"):
        play(env, "e2e4")


def ending_by_counting(board):
    """Work out the first ending in a game afresh, with a tally of its positions."""
    replay = board.root()
    seen = Counter([replay.epd()])
    for move in board.move_stack:
        replay.push(move)
        seen[replay.epd()] += 1
        endings = {
            "checkmate": replay.is_checkmate(),
            "stalemate": replay.is_stalemate(),
            "insufficient_material": replay.is_insufficient_material(),
            "threefold_repetition": seen[replay.epd()] == 3,
            "fifty_moves": replay.halfmove_clock == 100,
        }
        if any(endings.values()):
            return len(replay.move_stack), max(endings, key=endings.get)
    return 500, "max_moves"


@pytest.mark.parametrize("games", [12, pytest.param(500, marks=pytest.mark.slow)])
def test_random_games_end_rightly_and_their_pgn_replays(env, games):
    for seed in range(games):
        start = {"fen": CASTLING.replace(" w ", " b ")} if seed % 2 else {}
        first = env.reset(seed=seed, opponent="random", agent_color="random", **start)
        last = play_on(env, first, 500, seed)[-1]
        state = env.state
        record = chess.pgn.read_game(io.StringIO(state.pgn))
        board = record.end().board()
        assert (record.errors, record.headers["Result"]) == ([], last.result or "*")
        assert board.fen() == state.fen == last.fen
        assert [move.uci() for move in board.move_stack] == state.move_history
        assert (len(state.move_history), last.termination) == ending_by_counting(board)
        assert env.reset(pgn=state.pgn, opponent=None).fen == last.fen
