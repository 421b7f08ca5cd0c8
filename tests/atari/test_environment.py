"""The environment's own rules, in this process."""

import subprocess
import sys

import numpy as np
import pytest

from atari_env import AtariAction, AtariObservation, AtariState
from atari_env.games import GAMES
from atari_env.server.atari_environment import AtariEnvironment
from openenv.errors import InvalidRequest
from tests.atari.reference import gymnasium_dqn, play

FIRE = AtariAction(action_id=1)


@pytest.fixture(scope="module")
def shared():
    return AtariEnvironment()


@pytest.fixture
def env(shared):
    shared.reset(seed=0, game_name="ALE/Breakout-v5", mode=None, difficulty=None)
    return shared


def test_a_step_before_reset_is_refused():
    with pytest.raises(InvalidRequest, match="reset first"):
        AtariEnvironment().step(FIRE)


def test_a_step_after_the_end_is_refused(env):
    last = play(env, 2000)[-1]
    assert (last.done, last.truncated, last.game_over, last.lives) == (True, False, True, 0)
    with pytest.raises(InvalidRequest, match="has ended"):
        env.step(FIRE)


def test_an_ending_on_the_last_allowed_frame_is_a_termination(env):
    frames = play(env, 2000)[-1].episode_frame_number
    for cap, truncated in [(frames, False), (frames - 1, True)]:
        capped = AtariEnvironment()
        capped.reset(seed=0, game_name="ALE/Breakout-v5", max_frames=cap)
        last = play(capped, 2000)[-1]
        assert (last.done, last.truncated) == (True, truncated)


def test_a_seed_fixes_the_episode_whatever_ran_before(env):
    first = [env.reset(seed=5), *play(env, 100)]
    env.reset(mode=4, difficulty=1, noop_max=9)
    play(env, 33, seed=1)
    assert [env.reset(seed=5, mode=None, difficulty=None, noop_max=0), *play(env, 100)] == first
    env.reset(seed=6)
    assert play(env, 100) != first[1:]


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_a_finished_game_leaves_no_trace_in_a_seeded_reset(game):
    env = AtariEnvironment(game_name=game, preset="v5", obs_type="ram", frameskip=12)

    def whole_game():
        start = env.reset(seed=1, max_frames=9000)
        return [start, *play(env, 9000, actions=len(start.legal_actions))]

    assert whole_game() == whole_game()


def test_one_seed_fixes_later_resets_under_other_settings(env):
    def session():
        env.reset(seed=3, preset="v5")
        return [env.reset(noop_max=30), *play(env, 30)]

    assert session() == session()


def test_unseeded_sessions_differ():
    def session():
        env = AtariEnvironment()
        return [env.reset(noop_max=100).frame_number for _ in range(5)]

    assert session() != session()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"mode": 3}, "breakout has no mode 3. Choose from 0, 4, 8"),
        ({"game_name": "pong", "difficulty": 9}, "pong has no difficulty 9"),
        ({"game_name": "warlords"}, "two players"),
        ({"preset": "dqn", "frameskip": -1}, "frameskip"),
        ({"seed": -1}, "seed"),
        ({"seed": 1.5}, "seed"),
        ({"seed": 1, "continue_game": True}, "starts a new game"),
    ],
    ids=str,
)
def test_a_refused_reset_changes_nothing(env, options, reason):
    def session(interrupt):
        env.reset(seed=1, episode_id="one", noop_max=30)
        play(env, 10)
        interrupt()
        return env.state, play(env, 20), env.reset()

    def refused():
        with pytest.raises(InvalidRequest, match=reason):
            env.reset(**options)

    assert session(refused) == session(lambda: None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"action_id": 4}, r"takes 0 to 3 \(NOOP, FIRE, RIGHT, LEFT\)"),
        ({"action_id": 0, "game_name": "boxing"}, r"reset\(game_name='boxing'\)"),
        ({"action_id": 0, "game_name": "bxing"}, "Unknown game"),
        ({"action_id": 0, "obs_type": "ram"}, "obs_type"),
        ({"action_id": 0, "full_action_space": True}, "full_action_space"),
    ],
    ids=str,
)
def test_a_refused_action_changes_nothing(env, fields, reason):
    with pytest.raises(InvalidRequest, match=reason):
        env.step(AtariAction(**fields))
    assert env.step(FIRE).episode_frame_number == 4
    assert env.state.step_count == 1


@pytest.mark.parametrize("game_name", ["pong", "Breakout"])
def test_openenvs_extra_action_fields_are_accepted(env, game_name):
    action = AtariAction(action_id=1, game_name=game_name, obs_type="rgb", full_action_space=False)
    assert env.step(action).episode_frame_number == 4


@pytest.mark.parametrize("max_pool", [False, True])
def test_only_continue_game_plays_on_after_a_lost_life(env, max_pool):
    env.reset(episodic_life=True, max_pool=max_pool)
    assert env.describe().continue_options == {"continue_game": True}
    lost = play(env, 500)[-1]
    assert (lost.done, lost.truncated, lost.game_over, lost.lives) == (True, False, False, 4)
    with pytest.raises(InvalidRequest, match="continue_game"):
        env.step(FIRE)
    with pytest.raises(InvalidRequest, match="cannot change the settings"):
        env.reset(continue_game=True, frameskip=2)
    resumed = env.reset(continue_game=True)
    assert (resumed.done, resumed.lives) == (False, 4)
    assert resumed.episode_frame_number == lost.episode_frame_number
    assert np.array_equal(resumed.screen, env.render())
    assert play(env, 500)[-1].lives == 3
    restarted = env.reset()
    assert (restarted.lives, restarted.episode_frame_number, restarted.score) == (5, 0, 0)


def test_the_score_is_unclipped_and_spans_lives():
    ours, theirs = AtariEnvironment(), gymnasium_dqn("qbert", terminal_on_life_loss=True)
    settings = {"game_name": "qbert", "preset": "dqn", "episodic_life": True, "clip_rewards": True}
    observation = ours.reset(seed=1, **settings)
    theirs.reset(seed=1)
    random, score, episodes = np.random.default_rng(1), 0, 0
    while not observation.game_over:
        if observation.done:
            ours.reset(continue_game=True)
        action = int(random.integers(6))
        observation = ours.step(AtariAction(action_id=action))
        _, reward, terminated, _, _ = theirs.step(action)
        score, episodes = score + reward, episodes + terminated
        assert (observation.reward, observation.score) == (np.sign(reward), score)
        assert observation.done == terminated
    assert episodes == 4
    assert score >= 25
    assert ours.reset(continue_game=True).score == 0


@pytest.mark.parametrize(
    "settings", [{}, {"max_pool": True}, {"screen_size": 84}, {"frame_stack": 2}], ids=str
)
def test_an_observation_is_the_callers_own(env, settings):
    def screens(scribble):
        kept = []
        for step in range(20):
            screen = (env.step(FIRE) if step else env.reset(seed=0, **settings)).screen
            kept.append(screen.copy() if scribble else screen)
            if scribble:
                screen[:] = 255
        return np.stack(kept)

    assert np.array_equal(screens(scribble=True), screens(scribble=False))


def test_description_and_rendering(env):
    assert AtariEnvironment(game_name="Boxing").describe().score.reference == 12.1
    env.reset(obs_type="ram", frameskip=2)
    description = env.describe()
    assert description.render_fps == 30
    assert description.score.normalise(30.5) == 1
    assert description.score.normalise(1.7) == 0
    assert "DeepMind" in description.score.credit
    picture = env.render()
    assert np.array_equal(picture, env.reset(obs_type="rgb").screen)
    env.reset(game_name="tetris")
    assert env.describe().score.normalise(1) is None


def test_the_screen_is_flat_in_json_and_regains_its_shape(env):
    observation = env.step(FIRE)
    sent = observation.model_dump(mode="json")
    assert sent["screen"] == observation.screen.ravel().tolist()
    received = AtariObservation(**sent)
    assert received == observation
    assert received.screen.dtype == np.uint8


@pytest.mark.parametrize("screen", [[1, 2, 3], [0, 0, 0, 256], [0, 0, 0, 0.5], [[1, 2, 3, 4]]])
def test_a_screen_that_does_not_fit_is_refused(screen):
    with pytest.raises(ValueError, match="screen"):
        AtariObservation(screen=screen, screen_shape=[2, 2], legal_actions=[0])


def test_the_models_speak_openenvs_shapes():
    assert AtariAction(action_id=2).model_dump() == {"action_id": 2, "metadata": {}}
    observation = AtariObservation(
        screen=[1, 2, 3, 4, 5, 6],
        screen_shape=[2, 3],
        legal_actions=[0, 1],
        lives=0,
        episode_frame_number=4,
        frame_number=4,
        metadata={"game_name": "pong", "action_meanings": ["Action.NOOP", "Action.FIRE"]},
    )
    assert observation.screen.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert observation.score is None
    state = AtariState(episode_id="e", step_count=1, game_name="boxing", mode=None, frameskip=4)
    assert state.game_name == "boxing"


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_the_client_imports_no_server_library():
    heavy = "{'ale_py', 'gymnasium', 'fastapi', 'cv2'}"
    result = run_python(
        f"from atari_env import AtariEnv; import sys; print({heavy} & {{*sys.modules}})"
    )
    assert result.stdout == "set()\n", result.stderr


def test_the_environment_needs_neither_gymnasium_nor_opencv():
    result = run_python(
        "import sys; sys.modules.update(gymnasium=None, cv2=None)\n"
        "from atari_env.server.atari_environment import AtariEnvironment\n"
        "print(AtariEnvironment().reset(preset='dqn').screen_shape)"
    )
    assert (result.stdout, result.stderr) == ("[4, 84, 84]\n", "")


def test_a_missing_emulator_names_the_extra():
    result = run_python("import sys; sys.modules['ale_py'] = None; import atari_env.server.app")
    assert result.stderr.splitlines()[-1].startswith(
        "ModuleNotFoundError: The Atari server needs the 'atari' extra"
    )
