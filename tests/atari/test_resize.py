import cv2
import numpy as np
import pytest

from atari_env.server.resize import resizer

# Fractional scales, whole ones, one of each, and the extremes.
SIZES = [(84, 84), (64, 96), (80, 105), (40, 70), (160, 210), (80, 110), (159, 209), (1, 1), (3, 1)]


@pytest.mark.parametrize("shape", [(210, 160), (250, 160), (210, 160, 3)], ids=str)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_every_byte_equals_opencv(shape, size):
    random = np.random.default_rng(0)
    resize = resizer(shape, *size)
    image = random.integers(256, size=shape, dtype=np.uint8)
    for changed_bytes in (0, 0, 1, 50, 5000):
        image.ravel()[random.integers(image.size, size=changed_bytes)] += 101
        assert np.array_equal(resize(image), cv2.resize(image, size, interpolation=cv2.INTER_AREA))
