"""Turns the console's frames into observations: pooled, shrunk and stacked."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from atari_env.server.resize import Pixels, resizer
from atari_env.settings import AtariSettings

if TYPE_CHECKING:
    from ale_py import ALEInterface


class Screens:
    """The observations of one episode. Every array that it returns is the caller's to keep."""

    def __init__(self, ale: ALEInterface, settings: AtariSettings) -> None:
        readers = {"rgb": ale.getScreenRGB, "grayscale": ale.getScreenGrayscale, "ram": ale.getRAM}
        self._read: Callable[..., Pixels] = readers[settings.obs_type]
        frame = self._read()
        # With max_pool, the caller fills these as the frames go by.
        self._pool = (frame, np.zeros_like(frame)) if settings.max_pool else None
        size = settings.screen_size
        size = (size, size) if isinstance(size, int) else size
        self._resize = resizer(frame.shape, *size) if size else None
        self._depth = settings.frame_stack
        #: The latest frames, each with a first axis of one.
        self._recent: list[Pixels] = []

    def export(self) -> tuple[list[Pixels], list[Pixels]]:
        """Return the frames that are kept for pooling, and those of the stack, oldest first."""
        return [one.copy() for one in self._pool or ()], [one[0].copy() for one in self._recent]

    def load(self, pool: list[Pixels], recent: list[Pixels]) -> None:
        """Take what ``export`` gave, after an ``observe``. Other shapes raise ``ValueError``."""
        own = [*(self._pool or ()), *(one[0] for one in self._recent)]
        if [(one.shape, one.dtype) for one in pool + recent] != [(x.shape, x.dtype) for x in own]:
            raise ValueError("its frames do not fit its settings")
        for frame, saved in zip(own, pool, strict=False):
            frame[...] = saved
        self._recent = [one[None].copy() for one in recent]

    def capture(self, frames_left: int) -> None:
        """Keep the current frame for pooling. It is a step's last (0) or the one before (1)."""
        if self._pool is not None:
            self._read(self._pool[frames_left])

    def observe(self, out: Pixels | None = None) -> Pixels:
        """Return the current screen or RAM, pooled, resized and stacked as the settings ask.

        It is written to ``out``, if that is given.
        """
        if not (self._pool or self._resize) and self._depth == 1:
            if out is None:
                return self._read()
            self._read(out)
            return out
        frame = np.maximum(*self._pool, out=self._pool[0]) if self._pool else self._read()
        if self._resize:
            frame = self._resize(frame)
        if self._depth == 1:
            out = np.empty_like(frame) if out is None else out
            out[...] = frame
            return out
        newest = frame[None].copy()
        self._recent = [*self._recent[1:], newest] if self._recent else [newest] * self._depth
        return np.concatenate(self._recent, out=out)
