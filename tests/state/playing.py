"""What the tests of checkpoints share."""

import dataclasses
from pathlib import Path

from openenv import GenericEnvClient
from openenv.core.env.arrays import equal

FIXTURES = Path(__file__).with_name("fixtures")
WALK = "tests.state.authored:walk"
DICE = "gym:tests.state.authored:dice"


def session(url, **keywords):
    return GenericEnvClient(url, **{"arrays": True, **keywords}).sync()


def same(first, second):
    return equal(dataclasses.asdict(first), dataclasses.asdict(second))


def continues(original, other, choose, steps):
    """Restore `original`'s checkpoint in `other`, and hold both to one future, resets included."""
    result = other.restore(original.checkpoint())
    assert equal(original.state(), other.state())
    for step in range(steps):
        if result.done:
            result, twin = original.reset(), other.reset()
        else:
            action = choose(result)
            result, twin = original.step(action), other.step(action)
        assert same(result, twin), f"step {step} differs"
