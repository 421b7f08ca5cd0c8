"""Solve a mate in two by searching the served game, with `snapshot` and `restore`.

The search never copies the board, and would work the same for any two-player environment.
"""

from chess_env import ChessAction, ChessEnv

PUZZLE = "kbK5/pp6/1P6/8/8/8/8/R7 w - - 0 1"


def best_move(env, moves, depth):
    """Return the value for the side to move (1 wins, -1 loses), and a move that gets it."""
    here, best = env.snapshot(), (-1, None)
    for move in moves:
        result = env.step(ChessAction(move=move))
        if result.done or depth == 1:
            value = result.reward
        else:
            value = -best_move(env, result.observation.legal_moves, depth - 1)[0]
        env.restore(here)
        best = max(best, (value, move), key=lambda pair: pair[0])
        # With two half-moves left, the defender is content not to lose.
        if value >= (0 if depth == 2 else 1):
            break
    env.release(here)
    return best


with ChessEnv.local().sync() as env:
    start = env.reset(fen=PUZZLE, opponent=None)
    value, move = best_move(env, start.observation.legal_moves, depth=3)
    print(f"White mates with {move}" if value == 1 else "No mate in two")
