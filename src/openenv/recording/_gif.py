"""A GIF, one frame at a time. Pillow's ``save`` would hold them all in memory."""

from __future__ import annotations

import struct
from typing import BinaryIO

from PIL import GifImagePlugin, Image, ImageChops

from openenv.core.env.arrays import NDArray

#: A GIF counts in hundredths of a second, and browsers stretch a delay of one to ten.
_MIN_TICKS, _MAX_TICKS = 2, 65535
_LOOP_FOR_EVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\x00\x00\x00"
_DRAW_OVER_THE_LAST = 1


class Encoder:
    def __init__(self, file: BinaryIO, first: NDArray, fps: float) -> None:
        self._file, self._fps = file, fps
        #: The frame whose length is not yet known, and the one that it is drawn over.
        self._pending = Image.fromarray(first)
        self._shown: Image.Image | None = None
        self._frames, self._ticks_written = 1, 0
        file.write(struct.pack("<6sHH3x", b"GIF89a", *self._pending.size) + _LOOP_FOR_EVER)

    def write(self, frame: NDArray) -> None:
        image, ticks = Image.fromarray(frame), self._ticks_due()
        self._frames += 1
        if image == self._pending and ticks < _MAX_TICKS // 2:
            return
        if ticks >= _MIN_TICKS:  # A shorter one is dropped, which keeps the video in real time.
            self._flush(ticks)
        self._pending = image

    def close(self) -> None:
        self._flush(max(self._ticks_due(), _MIN_TICKS))
        self._file.write(b";")

    def _ticks_due(self) -> int:
        return round(self._frames * 100 / self._fps) - self._ticks_written

    def _flush(self, ticks: int) -> None:
        """Write the part of the pending frame that has changed, with a palette of its own."""
        image, box = self._pending, (0, 0, *self._pending.size)
        if self._shown is not None:
            box = ImageChops.difference(image, self._shown).getbbox() or (0, 0, 1, 1)
        chunks = GifImagePlugin.getdata(
            image.crop(box).quantize(dither=Image.Dither.NONE),
            offset=box[:2],
            duration=ticks * 10,
            disposal=_DRAW_OVER_THE_LAST,
            include_color_table=True,
        )
        self._file.write(b"".join(chunks))
        self._file.flush()
        self._shown, self._ticks_written = image, self._ticks_written + ticks
