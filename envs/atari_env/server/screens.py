"""Turns the console's frames into observations: pooled, shrunk and stacked."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from atari_env.server.resize import Pixels, Reader, Shrinker
from atari_env.settings import AtariSettings

if TYPE_CHECKING:
    from ale_py import ALEInterface

_READERS = {"rgb": "getScreenRGB", "grayscale": "getScreenGrayscale", "ram": "getRAM"}


class Pool:
    """Two frames at their full size."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._frames = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)

    def attach(self, indices: Reader, colours: Reader) -> None:
        """Read from this console from now on."""
        self._read = colours

    def export(self) -> list[Pixels]:
        """Return the latest pooled frame, and the earlier of the two that it came from."""
        return [frame.copy() for frame in self._frames]

    def load(self, last: Pixels, earlier: Pixels | int) -> None:
        """Replace both frames."""
        self._frames[0][...], self._frames[1][...] = last, earlier

    def capture(self, slot: int) -> None:
        """Keep the console's frame, as a step's last (0) or the one before (1)."""
        self._read(self._frames[slot])

    def frame(self) -> Pixels:
        """Return the brighter of each pixel in the two, which replaces the last of them."""
        return np.maximum(*self._frames, out=self._frames[0])


class Screens:
    """The observations of one game."""

    def __init__(self, ale: ALEInterface, settings: AtariSettings) -> None:
        self._reader, self._pools = _READERS[settings.obs_type], settings.max_pool
        self._full = shape = getattr(ale, self._reader)().shape
        #: With ``max_pool``, the caller has this capture the frames as they go by.
        self.pool: Pool | Shrinker | None = None
        if size := settings.screen_size:
            width, height = (size, size) if isinstance(size, int) else size
            self.pool, shape = Shrinker(shape, width, height), (height, width, *shape[2:])
        elif self._pools:
            self.pool = Pool(shape)
        self._depth = depth = settings.frame_stack
        self.shape: tuple[int, ...] = (depth, *shape) if depth > 1 else shape
        #: The stack's frames in a ring, and for each place of the newest, all from the oldest on.
        self._ring = np.zeros((depth if depth > 1 else 0, *shape), np.uint8)
        self._orders = [np.arange(newest + 1, newest + 1 + depth) for newest in range(depth)]
        self._places = list(self._ring)
        self._newest: int | None = None

    def start(self, ale: ALEInterface) -> None:
        """Begin an episode at the console's present frame."""
        self._read: Reader = getattr(ale, self._reader)
        self._newest = None
        if self.pool is not None:
            self.pool.attach(ale.getScreen, self._read)
            if self._pools:
                self.pool.load(self._read(), 0)

    def export(self) -> tuple[list[Pixels], list[Pixels]]:
        """Return the frames that are kept for pooling, and those of the stack, oldest first."""
        pool = self.pool.export() if self.pool and self._pools else []
        if self._newest is None:
            return pool, []
        return pool, list(self._ring.take(self._orders[self._newest], 0, mode="wrap"))

    def load(self, pool: list[Pixels], recent: list[Pixels]) -> None:
        """Take what ``export`` gave. Other shapes raise ``ValueError``."""
        shapes = [self._full] * 2 * self._pools, [frame.shape for frame in self._ring]
        for frames, own in zip((pool, recent), shapes, strict=True):
            if [one.shape for one in frames] != own or any(one.dtype != "u1" for one in frames):
                raise ValueError("its frames do not fit its settings")
        if self.pool and pool:
            self.pool.load(*pool)
        if recent:
            self._ring[...], self._newest = recent, self._depth - 1

    def observe(self, out: Pixels) -> Pixels:
        """Fill ``out`` with the screen or RAM, pooled, resized and stacked as the settings ask.

        Given the shape of one frame, ``out`` gets the newest.
        """
        pool, depth = self.pool, self._depth
        if pool is not None:
            if not self._pools:
                pool.capture(0)
            frame = pool.frame()
        elif depth == 1:
            self._read(out)
            return out
        else:
            frame = self._read()
        if depth == 1:
            out[...] = frame
            return out
        if (newest := self._newest) is None:
            self._ring[...], self._newest = frame, 0
        else:
            self._newest = newest = (newest + 1) % depth
            self._places[newest][...] = frame
        if out.ndim == frame.ndim:
            out[...] = frame
            return out
        return self._ring.take(self._orders[self._newest], 0, out, "wrap")
