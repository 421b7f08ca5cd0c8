"""What the tests ask of every route."""

import random
import traceback

import pytest

from openenv.errors import ConnectionFailed
from tests.support.counter import CounterEnv

#: Far more than a socket's buffers hold, and it does not compress.
LARGE = random.Random(0).randbytes(3 << 20).hex()


def plays(url, **keywords):
    """Play an episode with a large step, a fork and a broken link in it."""
    with CounterEnv(url, **keywords).sync() as env:
        env.reset()
        assert [env.step({"add": n}).observation.total for n in (1, 2, 3)] == [1, 3, 6]
        assert env.step({"add": 0, "echo": LARGE}).observation.echo == LARGE
        with env.fork() as twin:
            assert twin.step({"add": 100}).observation.total == 106
        env._connection.session.drop_link()
        assert env.step({"add": 4}).observation.total == 10


def fails(match, url, error=ConnectionFailed, **keywords):
    """Check the error's words, and that nothing which is printed with it holds a secret."""
    with pytest.raises(error, match=match) as caught:
        CounterEnv(url, **keywords).reset()
    printed = "".join(traceback.format_exception(caught.value))
    assert "hunter" not in printed and "sesame" not in printed
