"""Saves or loads a mix of places, with the walker's files copied to the package `walker`."""

import ast
import sys

import numpy as np
from walker.saver import Saver, shared_by

from tests.state.places import Mix


def as_literal(value):
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: as_literal(one) for key, one in value.items()}
    return [as_literal(one) for one in value] if isinstance(value, list) else value


def from_literal(value):
    if isinstance(value, tuple):
        return np.frombuffer(value[2], value[0]).reshape(value[1])
    if isinstance(value, dict):
        return {key: from_literal(one) for key, one in value.items()}
    return [from_literal(one) for one in value] if isinstance(value, list) else value


def play(steps):
    return [mix.play(step % 5, step % 7 == 0) for step in range(steps) for mix in mixes]


shared, first = shared_by(Mix), int(sys.argv[1])
mixes = [Mix(recipe) for recipe in range(first, first + 4)]
saver = Saver(mixes, shared)
if sys.argv[2] == "save":
    play(40)
    print([as_literal(saver.save()), play(300)])
else:
    state, future = ast.literal_eval(sys.stdin.read())
    saver.load(from_literal(state))
    print("same" if play(300) == future else "differs")
