"""moonfish's own search, kept apart from the global state that it uses."""

from __future__ import annotations

import random
import threading

import chess
from moonfish import psqt
from moonfish.config import Config
from moonfish.engines.alpha_beta import AlphaBeta

# A server in its in-process mode runs several sessions on the same globals.
_GLOBALS = threading.Lock()


def best_move(board: chess.Board, depth: int, seed: int) -> chess.Move:
    """Return what ``moonfish.search_move`` returns after ``random.seed(seed)``.

    That function is not called, because it first looks for a book in the working directory.
    """
    engine = AlphaBeta(
        Config(
            mode="",
            algorithm="alpha_beta",
            negamax_depth=depth,
            null_move=False,
            null_move_r=2,
            quiescence_search_depth=3,
            syzygy_path=None,
            syzygy_pieces=5,
        )
    )
    with _GLOBALS:
        outside = random.getstate()
        random.seed(seed)  # It breaks ties with the global generator.
        try:
            return engine.search_move(board.copy(stack=False))
        finally:
            random.setstate(outside)
            psqt.BOARD_EVALUATION_CACHE.clear()  # It never drops an entry itself.
