"""A policy for matches and puzzles, which the server imports too."""

import chess


def mate_or_first(observation):
    board = chess.Board(observation["fen"])
    mates = [one for one in observation.legal_moves if board.san(board.parse_uci(one))[-1] == "#"]
    return (mates or sorted(observation.legal_moves))[0]
