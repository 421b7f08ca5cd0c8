"""The six pieces, drawn from polygons and discs on a square of 100 by 100 units.

A shape is its signed distance at each pixel, negative inside. That gives outlines of any width
and smooth edges at any size.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import chess
import numpy as np
import numpy.typing as npt

Field = npt.NDArray[np.float64]
_Point = tuple[float, float]

_OUTLINE = (28, 26, 24)
_FILL = {chess.WHITE: (252, 250, 244), chess.BLACK: (62, 60, 62)}
_DETAIL = {chess.WHITE: _OUTLINE, chess.BLACK: (214, 210, 202)}
_OUTLINE_WIDTH = 2.8
_DETAIL_WIDTH = 2.4


class _Shapes:
    def __init__(self, size: int) -> None:
        self._y, self._x = (np.indices((size, size)) + 0.5) * 100 / size

    def disc(self, x: float, y: float, radius: float) -> Field:
        distance: Field = np.hypot(self._x - x, self._y - y)
        return distance - radius

    def line(self, *points: _Point) -> Field:
        nearest = np.full(self._x.shape, np.inf)
        for (x0, y0), (x1, y1) in pairwise(points):
            dx, dy, x, y = x1 - x0, y1 - y0, self._x - x0, self._y - y0
            along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy), 0, 1)
            nearest = np.minimum(nearest, np.hypot(x - along * dx, y - along * dy))
        return nearest

    def polygon(self, *points: _Point) -> Field:
        closed = (*points, points[0])
        inside = np.zeros(self._x.shape, dtype=bool)
        for (x0, y0), (x1, y1) in pairwise(closed):
            if y0 != y1:
                crossing = x0 + (self._y - y0) * (x1 - x0) / (y1 - y0)
                inside ^= ((y0 > self._y) != (y1 > self._y)) & (self._x < crossing)
        return np.where(inside, -1.0, 1.0) * self.line(*closed)

    def turned(self, *profile: _Point) -> Field:
        """A symmetric shape from its (half-width, height) pairs, as on a lathe."""
        right = [(50 + width, y) for width, y in profile]
        left = [(50 - width, y) for width, y in reversed(profile) if width]
        return self.polygon(*right, *left)

    def bar(self, half_width: float, y: float, radius: float = 0) -> Field:
        return self.line((50 - half_width, y), (50 + half_width, y)) - radius


def _parts(s: _Shapes, piece: chess.PieceType) -> tuple[list[Field], list[Field]]:
    """Return a piece's solid parts, and the lines drawn over them."""
    foot, seam = s.bar(22, 82, 4.5), s.bar(17, 76.5)
    if piece == chess.PAWN:
        body = s.turned((5, 44), (6, 56), (9, 66), (15, 74), (17, 80))
        return [s.disc(50, 33, 11), s.bar(10, 48, 3), body, s.bar(17, 82, 4.5)], []
    if piece == chess.ROOK:
        top = [(0, 18), (5, 18), (5, 27), (12, 27), (12, 18), (22, 18), (22, 33)]
        tower = s.turned(*top, (14, 40), (15, 67), (20, 73), (20, 80))
        return [tower, foot], [s.bar(11, 39), s.bar(12, 67), seam]
    if piece == chess.KNIGHT:
        chest = [(31, 80), (33, 70), (40, 61), (47, 53), (48, 46), (42, 49), (35, 51), (29, 58)]
        head = [(23, 58), (18, 54), (17, 48), (26, 35), (31, 27), (38, 22), (38, 12), (48, 20)]
        back = [(57, 21), (65, 27), (71, 36), (75, 49), (75, 64), (72, 80)]
        mane = s.line((55, 28), (61, 33), (66, 42), (68, 53), (68, 67))
        return [s.polygon(*chest, *head, *back), foot], [s.disc(37, 33, 1.4), mane, seam]
    if piece == chess.BISHOP:
        mitre = s.turned((0, 20), (8, 27), (14, 35), (16, 43), (15, 50), (10, 58))
        stem = s.turned((7, 60), (9, 69), (17, 78))
        parts = [s.disc(50, 15, 4.5), mitre, s.bar(13, 61, 3), stem, foot]
        return parts, [s.line((57, 34), (49, 45)), s.bar(8, 57), s.bar(13, 76.5)]
    if piece == chess.QUEEN:
        crown = s.turned((0, 20), (7, 50), (17, 24), (18, 53), (33, 33), (22, 66), (20, 80))
        pearls = [(50, 17), (33, 21), (67, 21), (16, 30), (84, 30)]
        return [crown, foot, *(s.disc(x, y, 4) for x, y in pearls)], [s.bar(18, 66), seam]
    cross = [s.line((50, 10), (50, 34)) - 2.4, s.bar(7, 18, 2.4)]
    lobes = [s.disc(34, 47, 14), s.disc(66, 47, 14), s.disc(50, 38, 8)]
    skirt = s.turned((26, 54), (19, 67), (20, 80))
    return [*cross, *lobes, skirt, foot], [s.line((50, 44), (50, 66)), s.bar(16, 66), seam]


def draw_piece(background: Field, piece: chess.Piece) -> Field:
    """Return the square picture ``background`` with ``piece`` on it."""
    size = len(background)
    solids, lines = _parts(_Shapes(size), piece.piece_type)
    body = np.minimum.reduce(solids)
    layers = [(body - _OUTLINE_WIDTH, _OUTLINE), (body, _FILL[piece.color])]
    layers += [(line - _DETAIL_WIDTH / 2, _DETAIL[piece.color]) for line in lines]
    for distance, color in layers:
        background = blend(background, color, np.clip(0.5 - distance * size / 100, 0, 1))
    return background


def blend(picture: Field, color: Sequence[int], coverage: Field) -> Field:
    """Paint ``color`` over ``picture``, at each pixel as strongly as ``coverage`` says."""
    painted: Field = picture + coverage[..., None] * (np.array(color) - picture)
    return painted
