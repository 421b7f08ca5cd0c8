"""Collections of openings, EPD's operations, Chess960, and a limited Stockfish."""

import tracemalloc

import chess
import pytest

from chess_env import ChessAction, ChessEnv, ChessSettings
from chess_env.server.chess_environment import ChessEnvironment, default_openings
from chess_env.server.openings import openings_in
from chess_env.server.text import read_file
from openenv.errors import InvalidRequest

PAWN = "4k3/8/8/8/8/8/4P3/4K3 w - -"
BOOK = """\
% A book
[Event "Sicilian"]
[White "Müller; {x"]

1. e4 {a remark
[%clk 0:01:00] over lines, 1-0
} c5 (1... e5
2. Nf3) *

[Event "No result"]

1. d4
d5
[Event "Headers alone"]
[FEN "4k3/8/8/8/8/8/4P3/4K3 w - - 0 1"]

[Event "Last"]
1. c4 e5 1/2-1/2
{an afterword}
1. Nf3 Nf6
1. g3 g6
"""
LINES = [
    ["e2e4", "c7c5"],
    ["d2d4", "d7d5"],
    [],
    ["c2c4", "e7e5"],
    ["g1f3", "g8f6"],
    ["g2g3", "g7g6"],
]


def moves_of(openings):
    return [[move.uci() for move in opening.board().move_stack] for opening in openings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_book_splits_alike_as_text_and_as_a_file(tmp_path, encoding, newline):
    text = BOOK.replace("\n", newline)
    (tmp_path / "book").write_bytes(text.encode(encoding))
    assert read_file(tmp_path / "book") == text
    assert moves_of(openings_in(text)) == LINES


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "book").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(InvalidRequest, match="over 2 GiB"):
        read_file(tmp_path / "book")


def test_the_seed_draws_the_opening_and_a_position_wins_over_it(env):
    book = f"# Endings\n{PAWN} wdl 2;\n\n{PAWN.replace('4P3', '3P4')} 0 7\n"

    def start(seed, **options):
        return env.reset(seed=seed, opponent=None, openings=book, **options).fen

    drawn = [start(seed) for seed in range(12)]
    assert set(drawn) == {f"{PAWN} 0 1", f"{PAWN.replace('4P3', '3P4')} 0 7"}
    assert [start(seed) for seed in range(12)] == drawn
    assert start(0, fen=chess.STARTING_FEN) == chess.STARTING_FEN


@pytest.mark.parametrize(
    ("book", "cause"), [("\n\n1. e5 *", "opening at line 3: .*'e5'"), ("# none", "holds no game")]
)
def test_a_bad_opening_is_refused_by_its_line(env, book, cause):
    with pytest.raises(InvalidRequest, match=cause):
        env.reset(openings=book)


def test_the_client_reads_a_path_and_the_server_never_does(tmp_path):
    (tmp_path / "book.pgn").write_text("1. e4 c5 *")
    (tmp_path / "book").write_text("1. e4 c5 *")
    with ChessEnv.local().sync() as served:
        for name, cause in [("book.pgn", "opens no file"), ("book", "is not a move")]:
            with pytest.raises(InvalidRequest, match=cause):
                served.reset(openings=str(tmp_path / name))
        served.reset(openings=tmp_path / "book.pgn", opponent=None)
        served.reset()
        assert served.state().move_history == ["e2e4", "c7c5"]


def test_the_servers_own_book_takes_the_memory_of_its_text(tmp_path, monkeypatch):
    path = tmp_path / "book.epd"
    path.write_text(f'{PAWN} c0 "{"x" * 2000}";\n' * 1000)
    monkeypatch.setenv("CHESS_OPENINGS_PATH", str(path))
    default_openings()  # Imports the decoder.
    tracemalloc.start()
    try:
        book = default_openings()
        kept, peak = (size / path.stat().st_size for size in tracemalloc.get_traced_memory())
        assert kept < 1.1 and peak < 2.1
    finally:
        tracemalloc.stop()
    assert len(book) == 1000 and ChessEnvironment(book).reset().fen == f"{PAWN} 0 1"
    path.write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(ValueError, match=r"^CHESS_OPENINGS_PATH=.* is compressed"):
        default_openings()


@pytest.mark.parametrize(
    ("tail", "counters"),
    [
        ("wdl 2;", "0 1"),
        ("noop;", "0 1"),
        ("D1 6; D2 30;", "0 1"),
        ("3 9 Eval +0.3; hmvc 5;", "3 9"),
        ('c0 "drawn; hmvc 9"; draw_offer; fmvn 4;', "0 4"),
    ],
)
def test_any_epd_operation_may_follow(env, tail, counters):
    assert env.reset(fen=f"{PAWN} {tail}", opponent=None).fen == f"{PAWN} {counters}"


@pytest.mark.parametrize("tail", ["0 1 moves e2e4;", "e4 Kd7;", "0 1 e2e4;"])
def test_moves_after_a_position_are_never_dropped(env, tail):
    with pytest.raises(InvalidRequest, match="not valid"):
        env.reset(fen=f"{PAWN} {tail}")


@pytest.mark.parametrize("rights", ["GEge", "KQkq"])
def test_chess960_is_refused_by_name(env, rights):
    with pytest.raises(InvalidRequest, match="Chess960"):
        env.reset(fen=f"bqnbrkrn/pppppppp/8/8/8/8/PPPPPPPP/BQNBRKRN w {rights} - 0 1")


def test_a_rating_belongs_to_stockfish():
    with pytest.raises(ValueError, match="limits only Stockfish"):
        ChessSettings(opponent_elo=1500)
    limited = {"opponent": "stockfish", "opponent_elo": 1500}
    assert ChessSettings.merge(limited, {"opponent": "Stockfish"})["opponent_elo"] == 1500
    assert ChessSettings.merge(limited, {"opponent": "random"}) == {"opponent": "random"}


@pytest.mark.parametrize("opponent", ["stockfish"])
def test_a_limited_stockfish_errs_until_the_limit_is_lifted(env, opponent):
    def answers(**settings):
        for _ in range(25):
            env.reset(opponent=opponent, opponent_depth=3, **settings)
            yield env.step(ChessAction(move="e4")).opponent_move

    assert len(set(answers(opponent_elo=1350))) > 1
    assert '"stockfish elo 1350"' in env.state.pgn
    assert len(set(answers())) == 1
    with pytest.raises(InvalidRequest, match=r"opponent_elo is 100, and this engine takes 1\d+ to"):
        env.reset(opponent=opponent, opponent_elo=100)
