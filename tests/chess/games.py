"""Positions and ways to play that the chess tests share."""

import random

from chess_env import ChessAction

START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"
CASTLING = "r3k2r/8/8/8/8/8/8/R3K2R w KQkq - 0 1"
# Few pieces keep moonfish quick, and the symmetry gives it ties to break.
ENDGAME = "4k3/pp4pp/8/8/8/8/PP4PP/4K3 w - - 0 1"
FOOLS_MATE = "f2f3 e7e5 g2g4 d8h4"
OPPONENTS = ["moonfish", "random", "stockfish"]


def play(env, moves):
    """Play space-separated moves, and return what each step gave."""
    return [env.step(ChessAction(move=move)) for move in moves.split()]


def play_on(env, last, steps, seed=0):
    """Play random legal moves after ``last``, on an environment or a client."""
    choices, results = random.Random(seed), []
    while len(results) < steps and not last.done:
        legal_moves = getattr(last, "observation", last).legal_moves
        last = env.step(ChessAction(move=choices.choice(legal_moves)))
        results.append(last)
    return results
