"""Gymnasium's Atari, and a frame-for-frame comparison with it."""

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from atari_env import AtariAction

gymnasium.register_envs(ale_py)


def v5_id(game):
    return f"ALE/{game.title().replace('_', '')}-v5"


def gymnasium_dqn(game, *, sticky=0.0, max_frames=108_000, stack=4, **preprocessing):
    env = gymnasium.make(
        v5_id(game),
        frameskip=1,
        repeat_action_probability=sticky,
        max_num_frames_per_episode=max_frames,
    )
    env = AtariPreprocessing(env, **preprocessing)
    return FrameStackObservation(env, stack) if stack > 1 else env


class Remote:
    """Gives a client the calls of an environment in this process."""

    def __init__(self, client):
        self._client = client

    def reset(self, **options):
        return self._client.reset(**options).observation

    def step(self, action):
        return self._client.step(action).observation


def assert_same_moment(observation, screen, info):
    assert observation.screen.dtype == np.uint8
    assert observation.screen_shape == list(screen.shape)
    assert np.array_equal(observation.screen, screen), f"frame {info['frame_number']} differs"
    for counter in ("lives", "episode_frame_number", "frame_number"):
        assert getattr(observation, counter) == info[counter]


def compare(ours, theirs, *, steps, seed=7, **settings):
    """Play both with the same actions, through any number of episodes. Return our observations."""
    seen = [ours.reset(seed=seed, **settings)]
    assert_same_moment(seen[0], *theirs.reset(seed=seed))
    assert seen[0].legal_actions == list(range(theirs.action_space.n))
    for action in np.random.default_rng(seed).integers(theirs.action_space.n, size=steps):
        observation = ours.step(AtariAction(action_id=int(action)))
        screen, reward, terminated, truncated, info = theirs.step(action)
        assert_same_moment(observation, screen, info)
        assert observation.reward == reward
        assert observation.done == (terminated or truncated)
        assert observation.truncated == (truncated and not terminated)
        seen.append(observation)
        if observation.done:
            assert_same_moment(ours.reset(), *theirs.reset())
    return seen


def play(env, steps, seed=0, actions=4):
    """Random steps until ``steps`` or the episode's end. Return the observations."""
    seen = []
    for action in np.random.default_rng(seed).integers(actions, size=steps):
        seen.append(env.step(AtariAction(action_id=int(action))))
        if seen[-1].done:
            break
    return seen
