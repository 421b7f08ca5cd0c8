"""An H.264 MP4 that browsers and phones play."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np

from openenv.core.env.arrays import NDArray

#: Players blur a small video as they enlarge it, and H.264 keeps colour at half the resolution.
_SMALL_SIDE = 320
#: FFmpeg's number for the BT.601 matrix, which it converts with and which players must be told.
_BT601 = 6
_FRAGMENT_SECONDS = 5


class _Output:
    """Keeps a file's error from FFmpeg, which would print it and raise one of its own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        self._try(self._file.write, data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._try(self._file.seek, offset, whence)
        return self.tell()

    def tell(self) -> int:
        return self._file.tell()

    def flush(self) -> None:
        """Raise the first error, if there has been one."""
        if self._error is not None:
            raise self._error
        self._file.flush()

    def _try(self, call: Callable[..., object], *arguments: object) -> None:
        try:
            if self._error is None:
                call(*arguments)
        except OSError as error:
            self._error = error


class Encoder:
    def __init__(self, file: BinaryIO, first: NDArray, fps: float) -> None:
        # Playable while it grows, and so after a kill. Closing makes it an ordinary MP4.
        options = {"movflags": "hybrid_fragmented+frag_keyframe+delay_moov", "flush_packets": "1"}
        self._file = _Output(file)
        self._container = av.open(self._file, "w", format="mp4", options=options)
        self._zoom = -(-_SMALL_SIDE // max(first.shape[:2]))
        keyframe_interval = max(10, round(fps * _FRAGMENT_SECONDS))
        self._stream = self._container.add_stream(
            "libx264",
            Fraction(fps).limit_denominator(1001),
            options={
                "crf": "18",
                "preset": "veryfast",
                "g": str(keyframe_interval),
                "threads": "2",
            },
        )
        self._stream.height, self._stream.width = self._enlarged(first).shape[:2]
        self._stream.pix_fmt = "yuv420p"
        self._stream.codec_context.colorspace = _BT601
        self._frames = 0
        self.write(first)

    def write(self, frame: NDArray) -> None:
        picture = av.VideoFrame.from_ndarray(self._enlarged(frame), format="rgb24")
        picture.pts, self._frames = self._frames, self._frames + 1
        self._container.mux(self._stream.encode(picture))
        self._file.flush()

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
        self._file.flush()

    def _enlarged(self, frame: NDArray) -> NDArray:
        """Repeat each pixel, and then the last row or column if a side is odd."""
        if self._zoom > 1:
            frame = frame.repeat(self._zoom, axis=1).repeat(self._zoom, axis=0)
        return np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
