"""Play one game of chess against moonfish, always choosing the first legal move.

python examples/chess_game.py [URL]

Without a URL, it starts a private server.
"""

import sys

from chess_env import ChessAction, ChessEnv


def main(url: str | None = None) -> None:
    client = ChessEnv(base_url=url) if url else ChessEnv.local()
    with client.sync() as env:
        result = env.reset(seed=0)
        while not result.done:
            result = env.step(ChessAction(move=result.observation.legal_moves[0]))
        print(env.state().pgn)
        print(f"Result: {result.observation.result} ({result.observation.termination})")


if __name__ == "__main__":
    main(*sys.argv[1:2])
