"""Pools and shrinks frames, with the same bytes as ALE's colours and OpenCV's ``INTER_AREA``.

Gymnasium resizes with OpenCV, which runs threads that a forked session cannot keep. An average that
falls half-way between two bytes rounds by its float32 error, so equal results need the same
products added in the same order: along each row first, then down the columns.

Most of a frame is the same as the last. So ALE is asked only for its palette indices, which is a
plain copy, and ``kernels`` colours, pools and shrinks what changed.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from atari_env.server.native import kernels

Pixels = npt.NDArray[np.uint8]
#: One of ALE's readers. It returns the frame, or writes it to the array that it is given.
Reader = Callable[..., Pixels]

# A source pixel that an output pixel covers by less than this is left out.
_SLIVER = 1e-3
#: Every game's screen is this wide, and `kernels` counts on it.
_WIDTH, _WORD = 160, 8
_ALL_WORDS = 2 ** (_WIDTH // _WORD) - 1
_UNKNOWN = 256


def _taps(source: int, target: int, whole: bool) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """For each output position, the source positions that it covers and their weights.

    Both have the shape (target, taps). Zero weights pad the taps to a multiple of three.
    """
    scale = 1 / (target / source)
    covered = []
    for index in range(target):
        start = index * scale
        stop = min(start + scale, source)
        covered.append(
            [
                (position, 1 if whole else overlap / min(scale, source - start))
                for position in range(int(start), math.ceil(stop))
                if (overlap := min(stop, position + 1) - max(start, position)) > _SLIVER
            ]
        )
    count = 3 * math.ceil(max(map(len, covered)) / 3)
    taps = np.array([own + [(own[-1][0], 0)] * (count - len(own)) for own in covered])
    return taps[..., 0].astype(np.uint32), taps[..., 1].astype(np.float32)


@functools.lru_cache(maxsize=2)
def _plan(lines: int, channels: int, width: int, height: int) -> list[npt.NDArray[Any]]:
    """Return the last six of ``_Arrays``, which depend on the sizes alone."""
    # Where each output pixel covers whole source pixels, OpenCV adds them and scales the sum.
    whole = lines % height == 0 and _WIDTH % width == 0
    block = lines // height, _WIDTH // width
    # It rounds halves up in blocks of two by two, and to the even number in any other.
    rounding = (1 / math.prod(block), 0.125 * (block == (2, 2))) if whole else (1, 0)
    at, weights = _taps(_WIDTH, width, whole)
    words = np.arange(_WIDTH // _WORD)
    first = np.searchsorted(at[:, -1] // _WORD, words)
    last = np.searchsorted(at[:, 0] // _WORD, words, side="right")
    return [
        (np.stack([first, last], axis=1) * channels).astype(np.uint32),
        *_taps(lines, height, whole),
        at[:, None] * np.uint32(channels) + np.arange(channels, dtype=np.uint32)[:, None],
        weights.repeat(channels, axis=0),
        np.array(rounding, np.float32),
    ]


class _Arrays(NamedTuple):
    """What the kernels work on. They know each array by its place here, its type and its shape."""

    sizes: npt.NDArray[np.intp]
    #: The palette indices of the latest capture.
    seen: Pixels
    #: For each line and each of `frames`, a bit for each word that may not show `seen`.
    unpainted: npt.NDArray[np.uint32]
    palette: npt.NDArray[np.uint16]
    #: A step's last frame and the one before it.
    frames: Pixels
    #: For each line, a bit for each word that has changed since the latest `shrink`.
    stale: npt.NDArray[np.uint32]
    #: Room for a list of the lines to work on.
    lines: npt.NDArray[np.uint32]
    pooled: Pixels
    #: `pooled` with its lines shrunk, and the sums for one line of `shrunk`.
    narrow: npt.NDArray[np.float32]
    sums: npt.NDArray[np.float32]
    shrunk: Pixels
    #: For each word, the range of a `narrow` line that reads it.
    readers: npt.NDArray[np.uint32]
    row_at: npt.NDArray[np.uint32]
    row_weight: npt.NDArray[np.float32]
    column_at: npt.NDArray[np.uint32]
    column_weight: npt.NDArray[np.float32]
    #: The scale and the bias of each sum.
    rounding: npt.NDArray[np.float32]


class _Screen(threading.local):
    """Where ALE writes a frame's indices. A thread's games share it, so it stays in the cache."""

    def __init__(self, lines: int) -> None:
        indices = np.zeros((lines, _WIDTH), np.uint8)
        self.memory: tuple[Pixels, int] = indices, indices.ctypes.data


_screen_of = functools.cache(_Screen)


class Shrinker:
    """Like ``screens.Pool``, for frames that are shrunk. ``shape`` is that of a coloured frame."""

    def __init__(self, shape: tuple[int, ...], width: int, height: int) -> None:
        lines, channels = shape[0], math.prod(shape[2:])
        if shape[1] != _WIDTH or width > _WIDTH or height > lines:
            raise ValueError(f"A screen of {shape[1]}x{lines} cannot shrink to {width}x{height}.")
        self._paint, self._shrink, _ = kernels()
        plan, columns = _plan(lines, channels, width, height), width * channels
        sizes = lines, channels, height, columns, plan[1].shape[-1], plan[3].shape[-1]
        self._arrays = arrays = _Arrays(
            np.array(sizes, np.intp),
            np.zeros(shape[:2], np.uint8),
            np.full((lines, 2), _ALL_WORDS, np.uint32),
            np.full((channels, 256), _UNKNOWN, np.uint16),
            np.zeros((2, *shape), np.uint8),
            np.full(lines, _ALL_WORDS, np.uint32),
            np.zeros(lines, np.uint32),
            np.zeros(shape, np.uint8),
            np.zeros((lines, columns), np.float32),
            np.zeros(columns, np.float32),
            np.zeros((height, width, *shape[2:]), np.uint8),
            *plan,
        )
        self._addresses = np.array([array.ctypes.data for array in arrays], np.uintp)
        self._table: int = self._addresses.ctypes.data
        self._screen, self._shrunk = _screen_of(lines), arrays.shrunk
        #: The last frame has been pooled, and no other has taken its place.
        self._pooled = False

    def attach(self, indices: Reader, colours: Reader) -> None:
        """Read from this console from now on. It has the game, and so the palette, of the last."""
        self._read_indices, self._read_colours = indices, colours

    def export(self) -> list[Pixels]:
        """Return the latest pooled frame, and the earlier of the two that it came from."""
        return [self._arrays.pooled.copy(), self._arrays.frames[1].copy()]

    def load(self, last: Pixels, earlier: Pixels | int) -> None:
        """Replace both frames."""
        arrays = self._arrays
        arrays.pooled[...] = arrays.frames[0] = last
        arrays.frames[1] = earlier
        arrays.stale[:] = arrays.unpainted[:] = _ALL_WORDS
        self._pooled = False

    def capture(self, slot: int) -> None:
        """Keep the console's frame, as a step's last (0) or the one before (1)."""
        indices, address = self._screen.memory
        self._read_indices(indices)
        if self._paint(self._table, slot, address):
            # ALE has a palette for each television standard, and says neither which nor what is
            # in it. So it is asked for a colour when that first shows, while it is on the screen.
            colours = self._read_colours().reshape(indices.size, -1)
            self._arrays.palette[:, indices.ravel()] = colours.T
            self._arrays.unpainted[:, slot] = _ALL_WORDS
            self._paint(self._table, slot, address)
        if not slot:
            self._pooled = False

    def frame(self) -> Pixels:
        """Return the brighter of each pixel in the two, shrunk. It is valid until the next call."""
        if self._pooled:  # The step ended early, and the last pooled frame stands in for its last.
            self._arrays.frames[0], self._arrays.unpainted[:, 0] = self._arrays.pooled, _ALL_WORDS
        self._shrink(self._table, 0, 0)
        self._pooled = True
        return self._shrunk
