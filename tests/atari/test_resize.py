import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest

from atari_env.server import native
from atari_env.server.resize import Shrinker
from atari_env.server.screens import Pool

# Fractional scales, whole ones, one of each, and the extremes.
SIZES = [(84, 84), (64, 96), (80, 105), (40, 70), (160, 210), (80, 110), (159, 209), (1, 1), (3, 1)]
SHAPES = [(210, 160), (250, 160), (210, 160, 3)]


class Television:
    """ALE's two readers, over a random palette."""

    def __init__(self, shape):
        self.random = np.random.default_rng(0)
        self.palette = self.random.integers(256, size=(256, *shape[2:]), dtype=np.uint8)
        self.shown = self.random.integers(100, size=shape[:2], dtype=np.uint8)

    def change(self, pixels):
        self.shown.ravel()[self.random.integers(self.shown.size, size=pixels)] += 101

    def indices(self, out):
        out[...] = self.shown

    def colours(self, out=None):
        return self.palette.take(self.shown, 0, out)


def shrunk(image, size):
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_every_byte_equals_opencv(shape, size):
    screen, shrinker = Television(shape), Shrinker(shape, *size)
    shrinker.attach(screen.indices, screen.colours)
    for changed_pixels in (0, 0, 1, 50, 5000, 50_000):  # Each brings colours that are new.
        screen.change(changed_pixels)
        shrinker.capture(0)
        assert np.array_equal(shrinker.frame(), shrunk(screen.colours(), size))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_steps_that_end_early_and_loaded_frames_pool_as_at_full_size(shape):
    screen, shrinker, pool = Television(shape), Shrinker(shape, 84, 84), Pool(shape)
    for one in (shrinker, pool):
        one.attach(screen.indices, screen.colours)
    saved = pool.export()
    for _ in range(200):
        if screen.random.random() < 0.2:
            shrinker.load(*saved)
            pool.load(*saved)
        for slot in [(1, 0), (1, 0), (1,), (0,), ()][screen.random.integers(5)]:
            screen.change(screen.random.choice([0, 20]))
            shrinker.capture(slot)
            pool.capture(slot)
        assert np.array_equal(shrinker.frame(), shrunk(pool.frame(), (84, 84)))
        assert np.array_equal(shrinker.export(), pool.export())
        if screen.random.random() < 0.2:
            saved = pool.export()


def test_a_thread_that_captures_meanwhile_does_not_change_another_games_frame():
    ours, theirs = Television((210, 160)), Television((210, 160))
    theirs.change(5000)
    first, second = Shrinker((210, 160), 84, 84), Shrinker((210, 160), 84, 84)

    def read_and_give_way(out):
        ours.indices(out)
        thread = threading.Thread(target=second.capture, args=[0])
        thread.start()
        thread.join()

    first.attach(read_and_give_way, ours.colours)
    second.attach(theirs.indices, theirs.colours)
    first.capture(0)
    np.testing.assert_array_equal(first.frame(), shrunk(ours.colours(), (84, 84)))
    np.testing.assert_array_equal(second.frame(), shrunk(theirs.colours(), (84, 84)))


def test_a_screen_of_another_width_is_refused():
    with pytest.raises(ValueError, match="320x210"):
        Shrinker((210, 320), 84, 84)


def test_only_a_session_that_resizes_loads_llvm_and_none_loads_numba():
    program = """
import sys
from atari_env.server import app
env = app.AtariEnvironment()
for settings in ({"max_pool": True, "frame_stack": 2}, {"preset": "dqn"}):
    env.reset(**settings)
    print([name for name in ("llvmlite", "numba") if name in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[]", "['llvmlite']"]


class TestTheCache:
    @pytest.fixture(autouse=True)
    def folders(self, tmp_path, monkeypatch):
        monkeypatch.setattr(native, "_BESIDE", tmp_path / "beside")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "users"))
        self.builds = []

    def build(self):
        self.builds.append(time.sleep(0.05))
        return b"machine code"

    def get(self):
        return native._cached("name", self.build)

    def test_many_at_once_compile_once(self):
        results = []
        threads = [threading.Thread(target=lambda: results.append(self.get())) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == [b"machine code"] * 8 and len(self.builds) == 1

    @pytest.mark.parametrize("damage", [lambda data: data[:-2], lambda data: b"", bytes.swapcase])
    def test_a_damaged_file_is_built_again(self, tmp_path, damage):
        self.get()
        path = tmp_path / "beside" / "name"
        path.write_bytes(damage(path.read_bytes()))
        assert [self.get(), self.get()] == [b"machine code"] * 2 and len(self.builds) == 2

    @pytest.mark.parametrize(("blocked", "builds"), [(["beside"], 1), (["beside", "users"], 2)])
    def test_a_folder_that_cannot_be_written_is_passed_over(self, tmp_path, blocked, builds):
        for name in blocked:
            (tmp_path / name).touch()
        assert [self.get(), self.get()] == [b"machine code"] * 2 and len(self.builds) == builds
