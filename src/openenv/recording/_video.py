"""Writes an environment's pictures to a GIF or an MP4, as they come."""

from __future__ import annotations

import contextlib
import errno
import importlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self

import numpy as np

from openenv._hints import missing_extra
from openenv.core.client.pending import finish
from openenv.core.env.arrays import NDArray
from openenv.core.env_client import EnvClient
from openenv.core.sync_client import SyncEnvClient
from openenv.errors import InvalidRequest, OpenEnvError

_ENCODERS = {".gif": "openenv.recording._gif", ".mp4": "openenv.recording._mp4"}
_DEFAULT_FPS = 10.0
_FPS_LIMITS = (0.01, 1000.0)
_MAX_SIDE = 8192


class _Encoder(Protocol):
    def write(self, frame: NDArray) -> None: ...
    def close(self) -> None: ...


class VideoWriter:
    """A new ``.gif`` or ``.mp4`` file. The first picture sets its size.

    A video that is closed with no picture in it is removed.

    Args:
        path: The file to write.
        fps: Frames a second. It defaults to the ``render_fps`` of what is first captured.

    Raises:
        InvalidRequest: The file exists or has another suffix, or the video extra is missing.
    """

    def __init__(self, path: str | os.PathLike[str], fps: float | None = None) -> None:
        self.path = Path(path).expanduser()
        if (module := _ENCODERS.get(self.path.suffix.lower())) is None:
            raise InvalidRequest(f"A video's name must end in .gif or .mp4, unlike {self.path}.")
        try:
            importlib.import_module("PIL")
            self._encoder_cls = importlib.import_module(module).Encoder
        except ImportError:
            raise InvalidRequest(missing_extra("Video", "video")) from None
        self._fps = None if fps is None else _checked_fps(fps)
        self._encoder: _Encoder | None = None
        self._shape: tuple[int, ...] = ()
        if os.path.lexists(self.path):
            raise InvalidRequest(f"{self.path} already exists. Name another file.")
        with self._reporting():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file: BinaryIO = self.path.open("xb")

    def capture(self, env: EnvClient[Any, Any, Any] | SyncEnvClient[Any, Any, Any]) -> None:
        """Add what ``env`` shows now. This blocks; a coroutine can ``write`` what it awaited."""
        if self._fps is None:
            self._fps = _checked_fps(finish(env.describe()).render_fps or _DEFAULT_FPS)
        self.write(finish(env.render()))

    def write(self, picture: NDArray) -> None:
        """Add a uint8 picture: grey, RGB or RGBA. One of another size is scaled to fit."""
        if self._file.closed:
            raise InvalidRequest(f"{self.path} is closed.")
        frame = _as_rgb(picture)
        with self._reporting():
            if self._encoder is None:
                self._shape = frame.shape
                self._encoder = self._encoder_cls(self._file, frame, self._fps or _DEFAULT_FPS)
            else:
                self._encoder.write(_fitted(frame, self._shape))

    def close(self) -> None:
        """Finish the file, or raise ``OpenEnvError`` if it cannot be written."""
        if self._file.closed:
            return
        with self._reporting(), self._file:
            if self._encoder is not None:
                self._encoder.close()
        if self._encoder is None:
            self.path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except OpenEnvError:
            if kind is None:  # Otherwise the first error is the one to read.
                raise

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"Cannot write {self.path}: {error.strerror or error}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                problem += " Delete it, and free some space or name a file on another disk."
            raise OpenEnvError(problem) from error


def _checked_fps(fps: float) -> float:
    low, high = _FPS_LIMITS
    if not low <= fps <= high:
        raise InvalidRequest(f"A video takes {low:g} to {high:g} frames a second, not {fps!r}.")
    return fps


def _as_rgb(picture: NDArray) -> NDArray:
    frame = given = np.asarray(picture)
    if frame.ndim == 2:
        frame = frame[..., None]
    if (
        frame.dtype != np.uint8
        or frame.ndim != 3
        or frame.shape[2] not in (1, 3, 4)
        or not all(0 < side <= _MAX_SIDE for side in frame.shape)
    ):
        raise InvalidRequest(
            f"A video takes uint8 pictures of shape (height, width, 3), up to {_MAX_SIDE} pixels "
            f"a side, not {given.dtype} of shape {given.shape}."
        )
    # Always a copy, since an encoder keeps it while the caller may draw the next in its place.
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3].copy()


def _fitted(frame: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Scale a frame to fit ``shape``, and centre it on black."""
    if frame.shape == shape:
        return frame
    from PIL import Image

    scale = min(shape[0] / frame.shape[0], shape[1] / frame.shape[1])
    height, width = (min(shape[axis], math.ceil(frame.shape[axis] * scale)) for axis in (0, 1))
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    canvas = np.zeros(shape, np.uint8)
    scaled = np.asarray(Image.fromarray(frame).resize((width, height)))
    canvas[top : top + height, left : left + width] = scaled
    return canvas
