"""Shrinks images by area averaging, with the same bytes as OpenCV's ``INTER_AREA``.

Gymnasium resizes with OpenCV, which is large and runs threads that a forked session cannot keep.
An average that falls half-way between two bytes rounds by its float32 error, so equal results
need the same products added in the same order: along each row first, then down the columns.
"""

from __future__ import annotations

import math

import numpy as np
import numpy.typing as npt

Pixels = npt.NDArray[np.uint8]

# A source pixel that an output pixel covers by less than this is left out.
_SLIVER = 1e-3


def _taps(source: int, target: int) -> tuple[npt.NDArray[np.intp], npt.NDArray[np.float32]]:
    """For each output position, the source positions that it covers and their weights.

    Both have the shape (taps, target). Positions that need fewer taps end in zero weights.
    """
    scale = 1 / (target / source)
    count = math.ceil(scale) + 1
    positions = np.zeros((count, target), np.intp)
    weights = np.zeros((count, target), np.float32)
    for index in range(target):
        start = index * scale
        stop = min(start + scale, source)
        covered = [
            (position, overlap)
            for position in range(int(start), math.ceil(stop))
            if (overlap := min(stop, position + 1) - max(start, position)) > _SLIVER
        ]
        positions[:, index] = covered[0][0]
        for tap, (position, overlap) in enumerate(covered):
            positions[tap, index] = position
            weights[tap, index] = overlap / min(scale, source - start)
    used = weights.any(axis=1)
    return positions[used], weights[used]


class AreaResizer:
    """Shrinks images of one shape, (rows, columns) or (rows, columns, 3), to a smaller one."""

    def __init__(self, shape: tuple[int, ...], width: int, height: int) -> None:
        self.shape = (height, width, *shape[2:])
        divides = shape[0] % height == 0 and shape[1] % width == 0
        self._block = (shape[0] // height, shape[1] // width) if divides else None
        self._rows, row_weights = _taps(shape[0], height)
        self._row_weights = row_weights[:, :, None]
        columns, column_weights = _taps(shape[1], width)
        # A colour row is handled as one long row of bytes.
        channels = math.prod(shape[2:])
        self._columns = (columns[:, :, None] * channels + np.arange(channels)).reshape(
            len(columns), -1
        )
        self._column_weights = column_weights.repeat(channels, axis=1)

    def __call__(self, image: Pixels) -> Pixels:
        if self._block:
            return self._average_blocks(image, *self._block)
        rows = image.reshape(len(image), -1)
        narrowed = sum(
            rows.take(columns, axis=1) * weights
            for columns, weights in zip(self._columns, self._column_weights, strict=True)
        )
        shrunk = sum(
            np.take(narrowed, positions, axis=0) * weights
            for positions, weights in zip(self._rows, self._row_weights, strict=True)
        )
        return np.rint(shrunk).astype(np.uint8).reshape(self.shape)

    def _average_blocks(self, image: Pixels, rows: int, columns: int) -> Pixels:
        """Where whole pixels fit each block, OpenCV adds them as integers."""
        height, width = self.shape[:2]
        sums = image.reshape(height, rows, width, columns, -1).sum(axis=(1, 3), dtype=np.int32)
        if (rows, columns) == (2, 2):
            averages = (sums + 2) >> 2
        else:
            averages = np.rint(sums.astype(np.float32) * np.float32(1 / (rows * columns)))
        shrunk: Pixels = averages.astype(np.uint8).reshape(self.shape)
        return shrunk
