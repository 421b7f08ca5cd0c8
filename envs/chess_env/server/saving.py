"""The form of a game in an exported state."""

from __future__ import annotations

import random
from typing import Annotated

import chess
import msgspec

from chess_env.models import Termination
from chess_env.server.pgn import HEADER_NAME

MOVE_SIZE = 3
_Count = Annotated[int, msgspec.Meta(ge=0)]
_HeaderName = Annotated[str, msgspec.Meta(pattern=HEADER_NAME)]
_Line = Annotated[str, msgspec.Meta(pattern=r"\A[^\r\n]*\Z")]


class SavedGame(msgspec.Struct, array_like=True):
    """What ``Game.export`` returns. The moves give the repetitions and the planes' history."""

    #: The settings as JSON, the position before the first move, and the seed.
    settings: str
    root: str
    seed: _Count
    moves: bytes
    last_ply: _Count
    random_words: Annotated[int, msgspec.Meta(ge=0, le=2**24)]
    refused_moves: _Count
    termination: Termination | None
    #: A loaded PGN's, until a move is played.
    headers: dict[_HeaderName, _Line] | None = None


def packed(move: chess.Move) -> bytes:
    """Return a move's two squares and its promotion."""
    return bytes((move.from_square, move.to_square, move.promotion or 0))


def unpacked(moves: bytes) -> list[chess.Move]:
    """Undo ``packed`` on each move, or raise ``ValueError``."""
    if len(moves) % MOVE_SIZE or max(moves, default=0) >= len(chess.SQUARES):
        raise ValueError("its moves are malformed")
    parts = zip(moves[::3], moves[1::3], moves[2::3], strict=True)
    return [chess.Move(start, end, promotion or None) for start, end, promotion in parts]


def shared_moves(first: bytes, second: bytes) -> int:
    """Return how many moves two games have in common before they part."""
    size = min(len(first), len(second))
    difference = int.from_bytes(first[:size]) ^ int.from_bytes(second[:size])
    return (size - (difference.bit_length() + 7) // 8) // MOVE_SIZE


class CountingRandom(random.Random):
    """A generator whose state is its seed and a count, in place of 2.5 kB."""

    def __init__(self, seed: int, words: int = 0) -> None:
        super().__init__(seed)
        #: How many words of 32 bits have been drawn.
        self.words = 0
        self.getrandbits(32 * words)

    def getrandbits(self, k: int, /) -> int:
        """Draw ``k`` bits. ``choice`` does so too."""
        self.words += (k + 31) // 32
        return super().getrandbits(k)
