"""Published suites are typed loosely. A line that has one meaning is read with it."""

import pytest

from chess_env.models import ChessAction
from chess_env.server.contests import PuzzleEnvironment
from chess_env.server.puzzle_files import read_puzzles

POSITION = "6k1/5ppp/8/8/8/8/2P5/R3K3 w - -"


@pytest.mark.parametrize(
    ("rest", "best", "avoid", "name"),
    [
        (" ; bm Ra8 + ; id one", "Ra8", "", "one"),
        ("; am Ra7 ? ; bm Ra8 !;", "Ra8", "Ra7", None),
        (" 0 1 bm Ra8+ dm 1", "Ra8+", "", None),
        ("0 1 ; bm Ra8", "Ra8", "", None),
        (" ; bm Ra8\0", "Ra8", "", None),
        (" ; bm Ra8\n\0\0", "Ra8", "", None),
        (" bm Ra8;\n```\n", "Ra8", "", None),
        (" 0 1;bm Ra8 # !!;id one", "Ra8", "", "one"),
        (" dm 1 bm Ra8 am Ra7 id one", "Ra8", "Ra7", "one"),
        (' bm Ra8 c3 c4 c0 "am Ra8" id "a; bm Ra7"', "Ra8 c3 c4", "", "a; bm Ra7"),
        (" bm Ra8; c0 the old bm Ra7 fails;", "Ra8", "", None),
        (" BM Ra8 or c4; bm c3; ID one;", "Ra8 c4 c3", "", "one"),
    ],
)
def test_a_loosely_typed_line(tmp_path, rest, best, avoid, name):
    (tmp_path / "suite.epd").write_text(POSITION + rest)
    (puzzle,) = read_puzzles(tmp_path / "suite.epd")
    assert (puzzle["best"], puzzle["avoid"]) == (best.split(), avoid.split())
    assert puzzle["puzzle_id"] == name
    env = PuzzleEnvironment()
    for move, reward in [("Ra8", 1), ("Ra7", 0)]:
        assert env.reset(**puzzle).fen == f"{POSITION} 0 1"
        assert env.step(ChessAction(move=move)).reward == reward
