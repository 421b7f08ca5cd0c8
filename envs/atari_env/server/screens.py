"""Turns the console's frames into observations: pooled, shrunk and stacked."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from atari_env.server.resize import AreaResizer, Pixels
from atari_env.settings import AtariSettings

if TYPE_CHECKING:
    from ale_py import ALEInterface


class Screens:
    """The observations of one episode. Every array that it returns is the caller's to keep."""

    def __init__(self, ale: ALEInterface, settings: AtariSettings) -> None:
        readers = {"rgb": ale.getScreenRGB, "grayscale": ale.getScreenGrayscale, "ram": ale.getRAM}
        self._read: Callable[[], Pixels] = readers[settings.obs_type]
        self._last = self._read()
        self._second_last = np.zeros_like(self._last) if settings.max_pool else None
        size = settings.screen_size
        size = (size, size) if isinstance(size, int) else size
        self._resize = AreaResizer(self._last.shape, *size) if size else None
        self._depth = settings.frame_stack
        self._stack: Pixels | None = None

    def capture_second_last(self) -> None:
        if self._second_last is not None:
            self._second_last = self._read()

    def capture_last(self) -> None:
        self._last = self._read()

    def observe(self) -> Pixels:
        """Build the next observation from the frames captured so far."""
        frame = self._last
        if self._second_last is not None:
            self._last = np.maximum(frame, self._second_last)
            frame = self._last if self._resize else self._last.copy()
        if self._resize:
            frame = self._resize(frame)
        if self._depth == 1:
            return frame
        if self._stack is None:
            self._stack = np.stack([frame] * self._depth)
        else:
            self._stack[:-1] = self._stack[1:]
            self._stack[-1] = frame
        return self._stack.copy()
