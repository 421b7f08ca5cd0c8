"""Chess through a real server and the typed client."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from chess_env import ChessAction, ChessEnv
from openenv.errors import InvalidRequest
from tests.chess.games import ENDGAME, FOOLS_MATE, OPPONENTS, START, play, play_on
from tests.support.servers import running_server

EXAMPLE = Path(__file__).parents[2] / "examples" / "chess_game.py"
# Nodes at depths 1, 2 and so on, from the Chess Programming Wiki's page "Perft Results".
PERFT = {
    "initial": (START, [20, 400, 8_902, 197_281]),
    "kiwipete": (
        "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq -",
        [48, 2_039, 97_862],
    ),
    "position 3": ("8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - -", [14, 191, 2_812, 43_238]),
    "position 4": (
        "r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1",
        [6, 264, 9_467, 422_333],
    ),
    "position 5": (
        "rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8",
        [44, 1_486, 62_379],
    ),
    "position 6": (
        "r4rk1/1pp1qppp/p1np1n2/2b1p1B1/2B1P1b1/P1NP1N2/1PP1QPPP/R4RK1 w - - 0 10",
        [46, 2_079, 89_890],
    ),
}


@pytest.fixture(scope="module")
def server():
    with running_server("chess_env", "--max-sessions", "8") as running:
        yield running


@pytest.fixture
def client(server):
    with ChessEnv(base_url=server.url).sync() as session:
        yield session


def perft(client, fen, depth):
    """Count the positions at each depth, with every move played by the server."""
    level, counts = [client.reset(fen=fen, opponent=None).observation], []
    while True:
        counts.append(sum(len(position.legal_moves) for position in level))
        if len(counts) == depth:
            return counts
        level = [after(client, start.fen, move) for start in level for move in start.legal_moves]


def after(client, fen, move):
    client.reset(fen=fen)
    return client.step(ChessAction(move=move)).observation


@pytest.mark.parametrize(
    ("name", "depth"),
    [(name, 3) for name in PERFT]
    + [pytest.param(name, 4, marks=pytest.mark.slow) for name in PERFT if len(PERFT[name][1]) > 3],
)
@pytest.mark.extended
def test_published_perft_counts(client, name, depth):
    fen, counts = PERFT[name]
    assert perft(client, fen, depth) == counts[:depth]


@pytest.mark.parametrize("where", ["url", "local"])
@pytest.mark.extended
def test_the_example_plays_to_a_result(server, where):
    command = [sys.executable, EXAMPLE, *([server.url] if where == "url" else [])]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert '[Black "moonfish depth 1"]' in printed
    assert printed.splitlines()[-1].split()[1] in ("1-0", "0-1", "1/2-1/2")


async def test_the_async_client_gets_reward_and_ends_in_both_places(server):
    async with ChessEnv(base_url=server.url) as client:
        await client.reset(opponent=None, episode_id="fool")
        mate = [await client.step(ChessAction(move=move)) for move in FOOLS_MATE.split()][-1]
        state = await client.state()
        await client.reset(max_moves=1)
        cut = await client.step({"move": "e4"})
    for outcome in (mate, mate.observation):
        assert (outcome.reward, outcome.done, outcome.truncated) == (1, True, False)
    for outcome in (cut, cut.observation):
        assert (outcome.reward, outcome.done, outcome.truncated) == (0, True, True)
    assert (state.episode_id, state.step_count) == ("fool", 4)
    assert state.move_history == FOOLS_MATE.split()


def test_a_step_before_reset_or_after_the_end_is_refused(client):
    with pytest.raises(InvalidRequest, match="reset"):
        play(client, "e4")
    client.reset(pgn=FOOLS_MATE)
    with pytest.raises(InvalidRequest, match="reset"):
        play(client, "e4")


def test_settings_stay_and_positions_do_not(client):
    client.reset(opponent="Random", max_moves=9, fen=ENDGAME)
    assert client.reset().observation.fen == START
    assert (client.state().opponent, client.state().max_moves) == ("random", 9)
    client.reset(opponent=None)
    client.reset()
    assert client.state().opponent is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fen": "8/8/8/8/8/8/8/K7 w - -"}, "king is missing"),
        ({"pgn": "1. e4 e5 2. Ke3"}, "Ke3"),
        ({"fen": 3}, "fen"),
        ({"opponent": "deep blue"}, "opponent"),
        ({"opponent": "moonfish", "opponent_depth": 12}, "too slow"),
        ({"opponent_depth": 0}, "opponent_depth"),
        ({"agent_color": "green"}, "agent_color"),
        ({"max_moves": 0}, "max_moves"),
        ({"stockfish_path": "stockfish"}, "stockfish_path"),
    ],
)
def test_a_refused_reset_leaves_the_game_and_its_settings(client, options, cause):
    def game(interrupt):
        first = client.reset(seed=1, episode_id="e", opponent="random", max_moves=50)
        last = play_on(client, first, 2)[-1]
        if interrupt:
            with pytest.raises(InvalidRequest, match=cause):
                client.reset(**{"seed": 2, "opponent": None, "max_moves": 7, **options})
        play_on(client, last, 2)
        ended = client.state()
        client.reset(episode_id="f")
        return ended, client.state()

    assert game(interrupt=False) == game(interrupt=True)


def test_a_latin_1_pgn_travels_as_bytes(client):
    client.reset(pgn='[White "Réti"]\r\n\r\n1. Nf3 d5 *'.encode("latin-1"))
    assert client.state().move_history == ["g1f3", "d7d5"]


@pytest.mark.parametrize("opponent", [*OPPONENTS, None])
def test_forks_and_snapshots_continue_the_same_game(client, opponent):
    depth = 8 if opponent == "stockfish" else 1
    first = client.reset(seed=1, fen=ENDGAME, opponent=opponent, opponent_depth=depth)
    uninterrupted = play_on(client, play_on(client, first, 2)[-1], 4)
    moment = play_on(client, client.reset(seed=1, fen=ENDGAME), 2)[-1]
    state, picture, handle = client.state(), client.render(), client.snapshot()
    with client.fork() as copy:
        assert play_on(client, moment, 4) == uninterrupted
        assert copy.state() == state
        assert play_on(copy, moment, 4) == uninterrupted
    for _ in range(2):
        assert client.restore(handle) == moment
        assert client.state() == state
        assert (client.render() == picture).all()
        assert play_on(client, moment, 4) == uninterrupted


@pytest.mark.extended
def test_closing_a_session_ends_its_engine(server, client):
    client.reset(opponent="stockfish")
    family = psutil.Process(server.pid).children(recursive=True)
    engines = [process for process in family if is_engine(process)]
    assert engines
    client.close()
    assert psutil.wait_procs(engines, timeout=60)[1] == []


def is_engine(process):
    try:
        return process.name() == "stockfish"
    except psutil.NoSuchProcess:  # An earlier test's session, on its way out.
        return False


def test_the_description_names_settings_options_and_legal_moves(client):
    description = client.describe()
    assert description.settings == {
        "opponent_elo": None,
        "openings": None,
        "opponent": "moonfish",
        "opponent_depth": 1,
        "agent_color": "white",
        "max_moves": 500,
        "max_refused_moves": None,
        "strict_moves": False,
        "planes": False,
        "text": True,
    }
    assert {"fen", "pgn"} <= set(description.episode_options)
    assert description.legal_actions.observation_field == "legal_moves"


def test_the_agent_takes_the_side_to_move_for_one_game(client):
    first = client.reset(pgn="1. e4", opponent="random", agent_color="white", agent_first=True)
    assert (first.observation.opponent_move, client.state().agent_color) == (None, "black")
    assert client.reset(pgn="1. e4").observation.opponent_move is not None


def test_variables_set_the_servers_defaults():
    variables = {"CHESS_OPPONENT": "none", "CHESS_MAX_MOVES": " 2 ", "CHESS_AGENT_COLOR": ""}
    with (
        running_server("chess_env", env=variables) as server,
        ChessEnv(base_url=server.url).sync() as client,
    ):
        client.reset()
        assert [step.truncated for step in play(client, "e4 e5")] == [False, True]
