"""An Atari checkpoint holds what ALE's own state leaves out."""

import random

import numpy as np
import pytest
from ale_py import roms

from atari_env.models import AtariAction
from atari_env.server import history
from atari_env.server.atari_environment import AtariEnvironment
from atari_env.server.console import ALE_VERSION
from atari_env.server.machine import past_draws
from openenv.core.protocol import checkpoint
from openenv.errors import InvalidRequest, Unsupported
from tests.state.playing import FIXTURES, continues, same, session

FOR_TWO_PLAYERS = {"combat", "joust", "maze_craze", "warlords"}
GAMES = sorted(set(roms.get_all_rom_ids()) - FOR_TWO_PLAYERS)
TRAINING = {"preset": "envpool", "episodic_life": True, "repeat_action_probability": 0.25}


def shown(observation):
    return observation.model_dump(exclude={"screen"}), observation.screen.tobytes()


def check_every_moment(moments, **settings):
    """Return to many moments of a game, shuffled, in a console that has just been elsewhere."""
    chance, env, saved = random.Random(1), AtariEnvironment(), []
    result = env.reset(seed=3, **{"frameskip": 1, "repeat_action_probability": 0.5, **settings})
    for _ in range(moments):
        if result.done:
            result = env.reset()
        state, picture, future = env.export_state(), env.render(), []
        for _ in range(chance.randrange(1, 12)):
            action = AtariAction(action_id=chance.choice(result.legal_actions))
            future.append((action, shown(result := env.step(action))))
            if result.done:
                break
        saved.append((state, picture, future))
    chance.shuffle(saved)
    other = AtariEnvironment()
    for number, (state, picture, future) in enumerate(saved):
        other.import_state(state)
        if number % 2:
            assert np.array_equal(other.render(), picture)
        assert [shown(other.step(action)) for action, _ in future] == [one for _, one in future]


def check_in_a_new_process(url, steps, **settings):
    chance = random.Random(2)

    def choose(result):
        return {"action_id": chance.choice(result.observation["legal_actions"])}

    with session(url) as original, session(url) as other:
        result = original.reset(seed=7, **settings)
        for _ in range(steps):
            result = original.reset() if result.done else original.step(choose(result))
        assert same(other.restore(original.checkpoint()), result)
        assert np.array_equal(other.render(), original.render())
        continues(original, other, choose, steps)


# With ALE's own state alone, the last three differ in their next frames.
@pytest.mark.parametrize("game", ["pong", "yars_revenge", "tic_tac_toe_3d", "qbert"])
def test_every_moment_continues_exactly(game):
    check_every_moment(30, game_name=game)


@pytest.mark.extended
@pytest.mark.parametrize(
    "settings",
    [
        {"game_name": "pong", "repeat_action_probability": 0.0},
        {"game_name": "pong", "repeat_action_probability": 0.995, "frameskip": 20},
        {"game_name": "pong", "repeat_action_probability": 1.0, "max_frames": 50},
        {"game_name": "breakout", "max_pool": True, "frame_stack": 3, "noop_max": 9},
        {"game_name": "breakout", "obs_type": "ram", "frame_stack": 2, "mode": 8, "difficulty": 1},
        {"game_name": "miniature_golf"},
    ],
    ids=str,
)
def test_every_moment_continues_exactly_under_other_settings(settings):
    check_every_moment(30, **settings)


def test_a_checkpoint_continues_in_a_new_process(url_of):
    check_in_a_new_process(url_of("atari_env"), 70, game_name="breakout", **TRAINING)


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_every_game_continues_exactly(url_of, game):
    assert len(GAMES) == 104
    check_in_a_new_process(url_of("atari_env"), 250, game_name=game, preset="v5")
    check_every_moment(60, game_name=game)


@pytest.mark.slow
@pytest.mark.parametrize("game", sorted(history.DRAWN_WHOLE))
@pytest.mark.parametrize("stickiness", [0.0, 0.25])
def test_the_games_that_skip_the_replay_need_none_in_a_whole_game(game, stickiness):
    check_every_moment(1500, game_name=game, repeat_action_probability=stickiness)


def test_the_next_life_starts_from_the_saved_screen():
    env, other = AtariEnvironment(), AtariEnvironment()
    result = env.reset(seed=0, game_name="breakout", episodic_life=True)
    while not result.done:
        result = env.step(AtariAction(action_id=1))
    other.import_state(env.export_state())
    first, second = (one.reset(continue_game=True) for one in (env, other))
    assert first.lives == 4
    assert shown(first) == shown(second)


@pytest.mark.extended
def test_a_long_game_keeps_only_its_last_frames(monkeypatch):
    monkeypatch.setattr(history, "_LONGEST", 200)
    check_every_moment(20, game_name="breakout", frameskip=4)
    env = AtariEnvironment()
    env.reset(seed=0, game_name="breakout", frameskip=100)
    for _ in range(9):
        env.step(AtariAction(action_id=0))
    _, start, marks, actions, _ = env.export_state()["game"][0]
    assert (start, len(marks), len(actions)) == (None, 2, 100)
    env.reset(game_name="miniature_golf", frameskip=201)
    env.step(AtariAction(action_id=0))
    with pytest.raises(Unsupported, match="cannot be restored exactly after 200 frames"):
        env.export_state()


@pytest.mark.parametrize("game", ["qbert", "pong"])
@pytest.mark.parametrize("steps", [127, 129, 255])
def test_a_first_export_long_after_a_mark_loads_exactly(game, steps):
    played, loaded = AtariEnvironment(), AtariEnvironment()
    played.reset(seed=3, game_name=game, repeat_action_probability=0.25)
    for number in range(steps):
        played.step(AtariAction(action_id=number % 5))
    loaded.import_state(played.export_state())
    for action in [AtariAction(action_id=number % 4) for number in range(8)]:
        np.testing.assert_array_equal(loaded.step(action).screen, played.step(action).screen)


def test_past_draws_go_back_across_the_generators_refills():
    generator = np.random.RandomState(4)
    drawn = generator.randint(2**32, size=1400, dtype=np.uint32) / 2**32
    _, words, used, *_ = generator.get_state()
    draws = past_draws(" ".join(map(str, [*words, used])).encode())
    assert [next(draws) for _ in drawn] == drawn[::-1].tolist()


@pytest.mark.skipif(ALE_VERSION != "0.12.1", reason="Only the ALE that made a state reads it")
def test_a_checkpoint_of_version_1_still_loads(url_of):
    with session(url_of("atari_env")) as env, session(url_of("atari_env")) as played:
        env.restore((FIXTURES / "breakout-v1.checkpoint").read_bytes())
        played.reset(seed=5, game_name="breakout", preset="v5", obs_type="ram")
        for action in [1, 2, 2, 3] * 10:
            played.step({"action_id": action})
        for action in [2, 3] * 5:
            assert same(env.step({"action_id": action}), played.step({"action_id": action}))


def another_version(state):
    state["simulator"] = "ale-py 0.9.0, layout 1"


def short_body(state):
    machine = state["game"][0][1]
    machine[0] = machine[0][:-40]


def another_cartridge(state):
    state["settings"] = state["settings"].replace(b"breakout", b"pong")


def unknown_action(state):
    state["game"][0][3][0] = 200


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        (another_version, "simulator", "another simulator: ale-py 0.9.0"),
        (short_body, "state", "is not one of breakout"),
        (another_cartridge, "state", "is not one of pong"),
        (unknown_action, "state", "actions that lead"),
    ],
)
def test_a_state_that_ale_cannot_read_is_refused_and_the_game_goes_on(url_of, change, cause, words):
    with session(url_of("atari_env")) as env:
        env.reset(seed=1, game_name="breakout", preset="v5")
        env.step({"action_id": 1})
        saved = checkpoint.read(env.checkpoint(), 2**30)
        change(saved.state)
        with env.fork() as untouched:
            with pytest.raises(InvalidRequest, match=words) as caught:
                env.restore(checkpoint.write(saved))
            assert caught.value.details["checkpoint"] == cause
            for action in [2, 3, 1] * 5:
                assert same(env.step({"action_id": action}), untouched.step({"action_id": action}))
