"""The real engines: their moves, their seeds, and what they leave behind."""

import gc
import os
import random
import sys

import chess
import chess.engine
import moonfish
import psutil
import pytest

from chess_env.server import moonfish_search, stockfish
from openenv.errors import InvalidRequest
from tests.chess.games import ENDGAME, OPPONENTS, START, play, play_on

pytestmark = pytest.mark.extended


def engines():
    return [child for child in psutil.Process().children() if child.name() == "stockfish"]


def history(env, steps=5, **options):
    play_on(env, env.reset(**{"fen": ENDGAME, **options}), steps)
    return env.state.move_history


@pytest.mark.parametrize("opponent", OPPONENTS)
@pytest.mark.parametrize("color", ["white", "black"])
def test_a_seed_fixes_the_game_whatever_ran_before(env, opponent, color):
    options = {"opponent": opponent, "agent_color": color, "opponent_depth": 1}
    if opponent == "stockfish":
        options["opponent_depth"] = 8
    first = history(env, seed=3, **options)
    history(env, seed=4, **options)
    assert history(env, seed=3, **options) == first
    assert len(first) == (10 if color == "white" else 11)


def test_the_seed_breaks_moonfishs_ties(env):
    two_mates = "6k1/5ppp/8/8/8/8/8/RR2K3 w - - 0 1"
    moves = [env.reset(seed=n % 8, fen=two_mates, agent_color="black") for n in range(16)]
    assert moves[:8] == moves[8:]
    assert {first.opponent_move for first in moves} == {"a1a8", "b1b8"}


def test_unseeded_games_differ_and_follow_from_the_last_seed(env):
    def three_games():
        return [history(env, seed=seed, opponent="random") for seed in (7, None, None)]

    games = three_games()
    assert len(set(map(tuple, games))) == 3
    assert three_games() == games


def test_the_state_names_the_seed_and_colour_that_were_drawn(env):
    game = history(env, opponent="random", agent_color="random")
    drawn = env.state
    assert history(env, opponent="random", seed=drawn.seed, agent_color=drawn.agent_color) == game


def test_a_random_colour_is_either_colour(env):
    seen = set()
    for seed in range(10):
        first = env.reset(seed=seed, opponent="random", agent_color="random")
        assert env.state.current_player == env.state.agent_color
        seen.add((env.state.agent_color, first.opponent_move is not None))
    assert seen == {("white", False), ("black", True)}


@pytest.mark.parametrize(("fen", "depth"), [(START, 1), (ENDGAME, 2)])
def test_moonfish_plays_what_its_own_entry_point_plays(fen, depth):
    random.seed(5)
    expected = moonfish.search_move(chess.Board(fen), depth=depth)
    outside = random.getstate()
    assert moonfish_search.best_move(chess.Board(fen), depth, seed=5) == expected
    assert random.getstate() == outside


def test_stockfish_plays_what_a_new_engine_plays(env):
    board = chess.Board()
    for step in play_on(env, env.reset(opponent="stockfish", opponent_depth=7), 4):
        board.push_uci(step.agent_move)
        with chess.engine.SimpleEngine.popen_uci(stockfish._find_program()) as fresh:
            expected = fresh.play(board, chess.engine.Limit(depth=7)).move
        assert step.opponent_move == expected.uci()
        board.push(expected)


@pytest.mark.parametrize("opponent", OPPONENTS)
def test_memory_stays_flat(env, opponent):
    def blocks_after(seeds):
        for seed in seeds:
            play_on(env, env.reset(seed=seed, fen=ENDGAME, opponent=opponent), 2, seed)
            assert env.state.pgn
        gc.collect()
        return sys.getallocatedblocks()

    warm = blocks_after(range(3))
    assert blocks_after(range(3, 33)) - warm < 200


def test_one_engine_serves_every_game_and_stops_when_unused(env):
    history(env, opponent="stockfish")
    (engine,) = engines()
    history(env, opponent="stockfish")
    assert engines() == [engine]
    for release in (env.before_fork, env.close, lambda: env.reset(opponent="random")):
        history(env, opponent="stockfish")
        release()
        assert engines() == []


def test_an_engine_that_died_between_moves_is_replaced(env):
    expected = history(env, steps=1, opponent="stockfish")
    env.reset(fen=ENDGAME, opponent="stockfish")
    (engine,) = engines()
    engine.kill()
    os.waitid(os.P_PID, engine.pid, os.WEXITED | os.WNOWAIT)  # Its owner reaps it.
    play(env, expected[0])
    assert env.state.move_history == expected


@pytest.fixture
def fake_engine(tmp_path, monkeypatch):
    def install(script):
        program = tmp_path / "my engine"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("CHESS_STOCKFISH_PATH", str(program))

    return install


def test_an_engine_that_dies_in_its_search_leaves_the_board(env, fake_engine):
    fake_engine(
        "while read -r line; do case $line in "
        "uci) echo uciok;; isready) echo readyok;; go*) exit 1;; esac; done"
    )
    env.reset(opponent="stockfish")
    before = env.state
    with pytest.raises(RuntimeError, match="Stockfish failed"):
        play(env, "e2e4")
    assert env.state == before


@pytest.mark.parametrize("script", ["exit 1", "exec sleep 600"])
def test_a_program_that_is_no_engine_is_refused(env, fake_engine, monkeypatch, script):
    monkeypatch.setattr(stockfish, "_START_TIMEOUT_S", 0.2)
    fake_engine(script)
    with pytest.raises(InvalidRequest, match="CHESS_STOCKFISH_PATH"):
        env.reset(opponent="stockfish")


def test_a_missing_engine_is_refused_and_the_game_goes_on(env, monkeypatch, tmp_path):
    history(env, opponent="random")
    before = env.state
    monkeypatch.setattr(stockfish, "_USUAL_NAMES", [str(tmp_path / "stockfish")])
    with pytest.raises(InvalidRequest, match="apt-get install stockfish"):
        env.reset(opponent="stockfish")
    monkeypatch.setenv("CHESS_STOCKFISH_PATH", str(tmp_path / "absent"))
    with pytest.raises(InvalidRequest, match="which is no program"):
        env.reset(opponent="stockfish")
    assert env.state == before
