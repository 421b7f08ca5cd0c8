import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from openenv.errors import InvalidRequest
from openenv.recording import VideoWriter
from tests.recording.support import command
from tests.support import counter
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

_FILLS_UP = """
import resource, sys
import numpy as np
from openenv.errors import OpenEnvError
from openenv.recording import VideoWriter

resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    with VideoWriter(sys.argv[1]) as video:
        for _ in range(20):
            video.write(np.random.default_rng().integers(256, size=(99, 99, 3), dtype=np.uint8))
except OpenEnvError as error:
    print(error)
"""


def read_gif(path):
    with Image.open(path) as gif:
        frames = ImageSequence.Iterator(gif)
        return [(np.asarray(one.convert("RGB")), one.info["duration"]) for one in frames]


def read_mp4(path):
    with av.open(path) as video:
        return [one.to_ndarray(format="rgb24") for one in video.decode()]


def test_a_gif_holds_each_picture_exactly(walk_url, tmp_path, capsys):
    assert command(capsys, "run", walk_url, "--video", tmp_path / "new" / "walk.GIF")[0] == 0
    frames = read_gif(tmp_path / "new" / "walk.GIF")
    assert [duration for _, duration in frames] == [40] * 6
    for step, (frame, _) in enumerate(frames):
        expected = np.zeros((33, 45, 3), np.uint8)
        expected[:, : 5 * step] = (250, 120, 10)
        assert np.array_equal(frame, expected)


@pytest.mark.parametrize(("fps", "repeats"), [(60, 1), (15, 1), (240, 1), (15, 4)])
def test_a_gif_keeps_real_time(tmp_path, fps, repeats):
    picture = np.zeros((4, 4, 3), np.uint8)
    with VideoWriter(tmp_path / "a.gif", fps) as video:
        for index in range(fps):
            picture[:] = index // repeats  # Drawn in place, as many environments do.
            video.write(picture)
    durations = [duration for _, duration in read_gif(tmp_path / "a.gif")]
    assert 1000 <= sum(durations) <= 1020
    assert min(durations) >= 20
    assert len(durations) >= min(fps / repeats, 30)


@pytest.mark.parametrize(
    ("shape", "size"), [((333, 401), (334, 402)), ((33, 45), (264, 360)), ((1, 1), (320, 320))]
)
def test_an_mp4_takes_odd_and_tiny_pictures(tmp_path, shape, size):
    colours = [(250, 120, 10), (10, 200, 90), (0, 0, 255)]
    with VideoWriter(tmp_path / "a.mp4", 7.5) as video:
        for colour in colours:
            video.write(np.full((*shape, 3), colour, np.uint8))
    frames = read_mp4(tmp_path / "a.mp4")
    assert [frame.shape[:2] for frame in frames] == [size] * 3
    for frame, colour in zip(frames, colours, strict=True):
        assert np.abs(frame.astype(int) - colour).max() <= 6


def test_other_pictures_are_fitted_or_refused(tmp_path):
    with VideoWriter(tmp_path / "a.gif") as video:
        video.write(np.full((10, 20), 7, np.uint8))
        video.write(np.full((40, 40, 4), 200, np.uint8))
        with pytest.raises(InvalidRequest, match="not float64 of shape"):
            video.write(np.zeros((10, 20, 3)))
    (grey, _), (square, _) = read_gif(tmp_path / "a.gif")
    assert (grey == 7).all()
    assert square[5, :, 0].tolist() == [0] * 5 + [200] * 10 + [0] * 5


@pytest.mark.parametrize(("name", "read"), [("a.gif", read_gif), ("a.mp4", read_mp4)])
def test_a_video_plays_before_it_is_closed(tmp_path, name, read):
    """So it is not held in memory, and a kill leaves most of it."""
    with VideoWriter(tmp_path / name, 10) as video:
        for index in range(150):
            video.write(np.full((8, 8, 3), index, np.uint8))
        assert len(read(tmp_path / name)) >= 50


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_a_full_disk_is_one_clear_error(tmp_path, name):
    arguments = [sys.executable, "-B", "-c", _FILLS_UP, tmp_path / name]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"Cannot write {tmp_path / name}: File too large.\n", "")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("a.avi", "must end in .gif or .mp4"),
        ("kept.gif", "already exists"),
        ("kept.gif/a.gif", "Cannot write"),
        ("a.mp4", "needs the 'video' extra"),
    ],
)
def test_a_bad_file_is_refused_before_anything_starts(tmp_path, monkeypatch, capsys, name, problem):
    monkeypatch.setattr("openenv.cli.run.connect", pytest.fail)
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "openenv.recording._mp4", raising=False)
    (tmp_path / "kept.gif").write_text("kept")
    status, _, errors = command(capsys, "run", "chess_env", "--video", tmp_path / name)
    assert (status, errors.count("\n"), problem in errors) == (1, 1, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_an_environment_that_draws_nothing_leaves_nothing(tmp_path, folder, capsys):
    with running_server(counter.TARGET) as server:
        flags = ("--video", tmp_path / "a.mp4", "--record", folder)
        status, output, errors = command(capsys, "run", server.url, *flags)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert "draws no picture" in errors
    assert not list(tmp_path.iterdir())
