"""Fills the planes and the mask that ``chess_env.encoding`` lays out."""

from __future__ import annotations

import functools
import struct
from array import array
from typing import Any

import chess
import numpy as np

from chess_env import encoding
from chess_env.server.positions import Position
from openenv.core import spaces
from openenv.core.env_server import Spaces

SPACES = Spaces(
    observation=spaces.Dict(
        spaces={
            "action_mask": spaces.MultiBinary(n=encoding.MOVE_COUNT),
            "planes": spaces.Box(low=0, high=1, shape=encoding.PLANES_SHAPE, dtype="uint8"),
        }
    ),
    action=spaces.Discrete(n=encoding.MOVE_COUNT),
    action_field="move",
    action_mask_field="action_mask",
    settings={"planes": True},
)

#: The same, with no text in ``info`` until a game ends or a move is refused.
SPACES_WITHOUT_TEXT = SPACES.model_copy(
    update={"info_fields": ["is_check", "result", "termination", "error"]}
)

_FULL = chess.BB_ALL
_ZEROS, _ONES = bytes(8), bytes([255]) * 8
_NO_POSITION = _ZEROS * encoding.PLANES_PER_POSITION
#: The last three planes, for each value of the fifty-move clock that they can show.
_CLOCKS = [((1 << count) - 1).to_bytes(16, "little") + _ONES for count in range(129)]


def draw(position: Position, viewer: chess.Color, legal: array[int], out: dict[str, Any]) -> None:
    """Write the planes from ``viewer``'s side, and the mask, which is empty out of its turn."""
    parts: list[Any] = []
    shown: Position | None = position
    for _ in range(encoding.HISTORY):
        if shown is None:
            parts.append(_NO_POSITION)
        else:
            parts.append(shown.from_white if viewer else shown.from_black)
            parts.append(_ONES if shown.repeats else _ZEROS)
            shown = shown.before
    parts.append(_rights(viewer, position.castling, position.passed))
    parts.append(_CLOCKS[min(position.halfmove_clock, 128)])
    cells = np.unpackbits(np.frombuffer(b"".join(parts), np.uint8), bitorder="little")
    out["planes"][...] = cells.reshape(encoding.PLANES_SHAPE)
    (mask := out["action_mask"]).fill(0)
    if viewer == position.turn:
        mask.put(legal, 1)


def new_arrays() -> dict[str, Any]:
    """Return arrays for ``draw`` to write."""
    return {
        "planes": np.empty(encoding.PLANES_SHAPE, np.uint8),
        "action_mask": np.empty(encoding.MOVE_COUNT, np.int8),
    }


@functools.cache
def _rights(viewer: chess.Color, castling: chess.Bitboard, passed: chess.Square | None) -> bytes:
    """The planes of the viewer's colour, the four rights to castle, and en passant."""
    white, black = (chess.BB_H1, chess.BB_A1), (chess.BB_H8, chess.BB_A8)
    corners = white + black if viewer else black + white
    return struct.pack(
        "<6Q" if viewer else ">6Q",
        0 if viewer else _FULL,
        *(_FULL if castling & corner else 0 for corner in corners),
        0 if passed is None else 1 << passed,
    )
