"""`fire_reset` and EnvPool's id. tests/torch compares the recipe with Stable-Baselines3's."""

import warnings

import pytest

from atari_env import AtariAction, AtariEnv
from atari_env.server.atari_environment import AtariEnvironment


def test_fire_reset_launches_each_ball_of_breakout():
    env = AtariEnvironment()
    seen = env.reset(seed=0, game_name="breakout", preset="envpool", episodic_life=True)
    assert seen.screen.shape == (4, 84, 84)
    lives = []
    for _ in range(400):  # Without FIRE, an idle player would wait for ever.
        seen = env.step(AtariAction(action_id=0))
        if seen.done:
            lives.append(seen.lives)
            assert ("episode" in seen.metadata) == seen.game_over
            if seen.game_over:
                break
            env.reset(continue_game=True)
    assert lives == [4, 3, 2, 1, 0]
    assert seen.metadata["episode"] == {"r": seen.score, "l": seen.episode_frame_number}


def test_envpools_id_warns_unless_the_protocol_is_stated(atari_url):
    with AtariEnv(atari_url).sync() as env:
        with pytest.warns(UserWarning, match='preset="envpool"'):
            env.reset(game_name="Breakout-v5", preset="dqn")
        assert env.state().repeat_action_probability == 0.25
        with warnings.catch_warnings(action="error"):
            env.reset()
            env.reset(game_name="ALE/Breakout-v5", preset="dqn")
            env.reset(game_name="Breakout-v5", preset="envpool")
        assert env.state().repeat_action_probability == 0
