"""Frames, rewards, counters and endings equal those of Gymnasium's ALE."""

import gymnasium
import pytest
from gymnasium.wrappers import ClipReward, FrameStackObservation, ResizeObservation

from atari_env.games import GAMES
from atari_env.server.atari_environment import AtariEnvironment
from tests.atari.reference import compare, gymnasium_dqn, v5_id

pytestmark = pytest.mark.extended

# Among them: paddles, a taller screen (air_raid), a start-up that draws random numbers (berzerk).
TEN_GAMES = [
    "air_raid",
    "berzerk",
    "boxing",
    "breakout",
    "freeway",
    "ms_pacman",
    "pong",
    "qbert",
    "seaquest",
    "space_invaders",
]


def compare_both_protocols(game, steps):
    ours = AtariEnvironment()
    compare(ours, gymnasium.make(v5_id(game)), steps=steps, game_name=game, preset="v5")
    # The same console, now used, must start afresh. Gymnasium refuses no-op starts in a game
    # whose first action is not NOOP.
    noop_max = 30 if ours.state.action_meanings[0] == "NOOP" else 0
    theirs = gymnasium_dqn(game, sticky=0.25, noop_max=noop_max)
    settings = {"preset": "dqn", "repeat_action_probability": 0.25, "noop_max": noop_max}
    compare(ours, theirs, steps=steps, seed=8, **settings)
    return ours


@pytest.mark.parametrize("game", TEN_GAMES)
def test_sticky_actions_and_preprocessing(game):
    compare_both_protocols(game, steps=100)


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_every_game(game):
    ours = compare_both_protocols(game, steps=500)
    compare(ours, gymnasium_dqn(game, noop_max=0), steps=100, preset="dqn", noop_max=0)

    # The last mode and difficulty, then back to the first, which must leave no trace of them.
    theirs = gymnasium.make(v5_id(game), obs_type="ram", full_action_space=True)
    ale = theirs.unwrapped.ale
    variant = {
        "mode": ale.getAvailableModes()[-1],
        "difficulty": ale.getAvailableDifficulties()[-1],
    }
    shared = {"obs_type": "ram", "full_action_space": True}
    varied = gymnasium.make(v5_id(game), **shared, **variant)
    compare(ours, varied, steps=100, seed=9, preset="v5", **shared, **variant)
    compare(ours, theirs, steps=100, seed=10, mode=None, difficulty=None)


def test_later_episodes_continue_the_seeded_streams():
    for theirs, settings in [
        (gymnasium.make("ALE/Breakout-v5"), {"preset": "v5"}),
        (gymnasium_dqn("breakout"), {"preset": "dqn"}),
    ]:
        seen = compare(AtariEnvironment(), theirs, steps=600, game_name="breakout", **settings)
        assert sum(observation.done for observation in seen) >= 2
        assert any(observation.reward for observation in seen)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"obs_type": "ram", "frameskip": 1, "repeat_action_probability": 0.6},
        {"obs_type": "grayscale", "frameskip": 3, "full_action_space": True},
        {"mode": 1, "difficulty": 3},
    ],
    ids=str,
)
def test_emulator_settings(settings):
    theirs = gymnasium.make("ALE/Pong-v5", **{"repeat_action_probability": 0.0, **settings})
    compare(AtariEnvironment(), theirs, steps=80, seed=2**40, **settings)


@pytest.mark.parametrize("name", ["PongNoFrameskip-v0", "PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_an_id_plays_as_gymnasium_plays_it(name):
    compare(AtariEnvironment(), gymnasium.make(name), steps=80, game_name=name)


def test_a_frame_cap_within_a_step_truncates():
    theirs = gymnasium.make("ALE/Pong-v5", max_num_frames_per_episode=102)
    seen = compare(AtariEnvironment(), theirs, steps=60, preset="v5", max_frames=102)
    ends = [(one.truncated, one.game_over, one.episode_frame_number) for one in seen if one.done]
    assert ends == [(True, True, 102)] * 2


def test_a_game_that_ends_during_its_no_ops_starts_again():
    theirs = gymnasium_dqn("pong", max_frames=6)
    seen = compare(AtariEnvironment(), theirs, steps=12, preset="dqn", max_frames=6)
    assert not seen[0].done
    assert seen[-1].frame_number > 60


def test_a_lost_life_ends_the_episode_at_the_same_frame():
    theirs = gymnasium_dqn("breakout", terminal_on_life_loss=True)
    settings = {"game_name": "breakout", "preset": "dqn", "episodic_life": True}
    seen = compare(AtariEnvironment(), theirs, steps=150, **settings)
    assert {(one.lives, one.game_over) for one in seen if one.done} == {(4, False)}


@pytest.mark.parametrize(("frameskip", "size"), [(1, 64), (2, (96, 120))])
def test_preprocessing_in_colour(frameskip, size):
    theirs = gymnasium_dqn(
        "ms_pacman", stack=1, frame_skip=frameskip, screen_size=size, grayscale_obs=False
    )
    settings = {"frameskip": frameskip, "screen_size": size, "max_pool": True, "noop_max": 30}
    compare(AtariEnvironment(), theirs, steps=60, game_name="ms_pacman", **settings)


def test_resizing_stacking_and_clipping_without_pooling():
    theirs = ResizeObservation(gymnasium.make("ALE/SpaceInvaders-v5"), (84, 84))
    theirs = ClipReward(FrameStackObservation(theirs, 2), -1, 1)
    settings = {"screen_size": 84, "frame_stack": 2, "clip_rewards": True}
    seen = compare(
        AtariEnvironment(), theirs, steps=150, game_name="ALE/SpaceInvaders-v5", **settings
    )
    assert seen[-1].score > sum(one.reward for one in seen) > 0
