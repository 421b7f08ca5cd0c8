"""Shrinks images by area averaging, with the same bytes as OpenCV's ``INTER_AREA``.

Gymnasium resizes with OpenCV, which is large and runs threads that a forked session cannot keep.
An average that falls half-way between two bytes rounds by its float32 error, so equal results
need the same products added in the same order: along each row first, then down the columns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Pixels = npt.NDArray[np.uint8]

# A source pixel that an output pixel covers by less than this is left out.
_SLIVER = 1e-3

# Images are compared a few bytes at a time. A screen's row is a whole number of these.
_WORD = np.dtype(np.uint32)


def resizer(shape: tuple[int, ...], width: int, height: int) -> Callable[[Pixels], Pixels]:
    """Return a function that shrinks images of this shape: (rows, columns) or (rows, columns, 3).

    The array that it returns is valid until its next call.
    """
    if shape[0] % height == 0 and shape[1] % width == 0:
        return functools.partial(_average_blocks, width=width, height=height)
    return _IncrementalResizer(shape, width, height)


def _average_blocks(image: Pixels, width: int, height: int) -> Pixels:
    """Where each output pixel covers whole source pixels, OpenCV adds them as integers."""
    rows, columns = image.shape[0] // height, image.shape[1] // width
    blocks = image.reshape(height, rows, width, columns, *image.shape[2:])
    sums = blocks.sum(axis=1, dtype=np.int32).sum(axis=2, dtype=np.int32)
    if (rows, columns) == (2, 2):
        averages = (sums + 2) >> 2
    else:
        averages = np.rint(sums.astype(np.float32) * np.float32(1 / (rows * columns)))
    return np.asarray(averages, np.uint8)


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


class _Plan(NamedTuple):
    """How each output byte is made. The last axis of the first three runs over those bytes."""

    #: Offsets into the image: (column taps, row taps, outputs).
    sources: npt.NDArray[np.intp]
    #: (column taps, 1, outputs) and (row taps, outputs).
    column_weights: npt.NDArray[np.float32]
    row_weights: npt.NDArray[np.float32]
    #: For each word of the image, the outputs that read it, padded with repeats.
    readers: npt.NDArray[np.intp]


@functools.lru_cache(maxsize=2)
def _plan(shape: tuple[int, ...], width: int, height: int) -> _Plan:
    channels = math.prod(shape[2:])
    rows, row_weights = _taps(shape[0], height)
    columns, column_weights = _taps(shape[1], width)
    y, x, channel = np.indices((height, width, channels)).reshape(3, -1)
    sources = (rows[None, :, y] * shape[1] + columns[:, None, x]) * channels + channel

    pairs = np.unique(sources // _WORD.itemsize * len(y) + np.arange(len(y)))
    words, outputs = np.divmod(pairs, len(y))
    counts = np.bincount(words, minlength=math.prod(shape) // _WORD.itemsize)[:, None]
    firsts = counts.cumsum()[:, None] - counts
    readers = outputs[firsts + np.minimum(np.arange(counts.max()), counts - 1)]
    tables = sources, column_weights[:, None, x], row_weights[:, y], readers
    return _Plan(*map(np.ascontiguousarray, tables))


class _IncrementalResizer:
    """Most of a frame is the same as the last, so it recomputes only the outputs that are not."""

    def __init__(self, shape: tuple[int, ...], width: int, height: int) -> None:
        self._plan = _plan(shape, width, height)
        # A black image and its black result.
        self._seen = np.zeros(len(self._plan.readers), _WORD)
        self._shrunk = np.zeros((height, width, *shape[2:]), np.uint8)

    def __call__(self, image: Pixels) -> Pixels:
        sources, column_weights, row_weights, readers = self._plan
        words = image.ravel().view(_WORD)
        is_stale = np.zeros(self._shrunk.size, np.bool_)
        is_stale[readers.take((words != self._seen).nonzero()[0], axis=0)] = True
        stale = is_stale.nonzero()[0]
        self._seen[:] = words

        pixels = image.take(sources.take(stale, axis=2))
        rows = _add_in_order(pixels * column_weights.take(stale, axis=2))
        averages = _add_in_order(rows * row_weights.take(stale, axis=1))
        self._shrunk.ravel()[stale] = np.rint(averages)
        return self._shrunk


def _add_in_order(terms: npt.NDArray[np.float32]) -> npt.NDArray[np.float32]:
    """Sum over the first axis. NumPy's own ``sum`` may add in another order."""
    total: npt.NDArray[np.float32] = terms[0]
    for index in range(1, len(terms)):
        total += terms[index]
    return total
