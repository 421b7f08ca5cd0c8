"""Names, ids, presets, and how choices combine."""

import json

import ale_py
import pytest
from ale_py import roms
from hypothesis import given, settings
from hypothesis import strategies as st

from atari_env.games import GAMES
from atari_env.scores import ATARI57
from atari_env.server.atari_environment import read_defaults
from atari_env.settings import AtariSettings
from tests.atari.reference import v5_id


def after(*choices):
    """The settings after one reset for each of ``choices``."""
    resolved = {}
    for choice in choices:
        resolved = AtariSettings(**AtariSettings.merge(resolved, choice)).model_dump()
    return resolved


def changed(*choices):
    defaults = AtariSettings().model_dump()
    return {name: value for name, value in after(*choices).items() if value != defaults[name]}


DQN = {
    "preset": "dqn",
    "obs_type": "grayscale",
    "noop_max": 30,
    "max_pool": True,
    "screen_size": 84,
    "frame_stack": 4,
}
V5 = {"preset": "v5", "repeat_action_probability": 0.25}
ENVPOOL = DQN | {"preset": "envpool", "fire_reset": True}


def test_the_list_of_games_is_what_ale_supports():
    supported = ale_py.ALEInterface.isSupportedROM
    playable = {rom for rom in roms.get_all_rom_ids() if supported(roms.get_rom_path(rom))}
    assert set(GAMES) == playable
    assert len(GAMES) == 104
    assert len(ATARI57) == 57
    assert set(ATARI57) <= playable


@pytest.mark.parametrize(
    ("typed", "game"),
    [
        (" Pong\n", "pong"),
        ("space-invaders", "space_invaders"),
        ("SpaceInvaders", "space_invaders"),
        ("SPACE INVADERS", "space_invaders"),
        ("Ms. Pac-Man", "ms_pacman"),
        ("Pac-Man", "pacman"),
        ("Montezuma\u2019s Revenge", "montezuma_revenge"),
        ("Q*bert", "qbert"),
        ("H.E.R.O.", "hero"),
        ("Up'n Down", "up_n_down"),
        ("Yars' Revenge", "yars_revenge"),
        ("Pitfall!", "pitfall"),
        ("Pitfall II", "pitfall2"),
        ("River Raid", "riverraid"),
    ],
)
def test_a_plain_name_chooses_only_the_game(typed, game):
    assert after({"game_name": typed}) == AtariSettings().model_dump() | {"game_name": game}


def test_every_v5_id_names_its_game():
    for game in GAMES:
        assert after({"game_name": v5_id(game)}) == after({"game_name": game, "preset": "v5"})


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ({"game_name": "brekout"}, "Nearest: breakout"),
        ({"game_name": "montezuma"}, "Nearest: montezuma_revenge"),
        ({"game_name": ""}, "Unknown game"),
        ({"game_name": "../../etc/passwd"}, "Unknown game"),
        ({"game_name": "x" * 10**6}, "at most 80 characters"),
        *[({"game_name": name}, "two players") for name in ("Combat", "joust", "Maze Craze")],
        ({"game_name": "ALE/Warlords-v5"}, "two players"),
        ({"game_name": "Pong-v4"}, "random number of frames.*PongNoFrameskip-v4"),
        ({"game_name": "PongDeterministic-v4"}, "not an id that ale-py registers"),
        ({"game_name": "ALE/Pong-ram-v5"}, "not an id that ale-py registers"),
        ({"game_name": "ALE/Pong-v6"}, "not an id that ale-py registers"),
        ({"game_name": "PongNoFrameskip-v4", "preset": "v5"}, "different protocols"),
        ({"game_name": "ALE/Pong-v5", "preset": ["dqn"]}, "'v5', 'dqn' or 'envpool'"),
        ({"game_name": None}, "game_name"),
        ({"preset": "rainbow"}, "'v5', 'dqn' or 'envpool'"),
        ({"preset": "dqn", "obs_type": "ram"}, "not an image"),
        ({"frameskip": 0}, "frameskip"),
        ({"repeat_action_probability": float("nan")}, "repeat_action_probability"),
        ({"screen_size": 224}, "160"),
        ({"max_frames": 2**31}, "max_frames"),
        ({"sticky": True}, "sticky"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_refusals_say_why(choice, reason):
    with pytest.raises(ValueError, match=reason):
        after(choice)


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ([{"preset": "dqn"}, {}], DQN),
        ([{"preset": "dqn", "frame_stack": 2}], DQN | {"frame_stack": 2}),
        ([{"preset": "dqn"}, {"game_name": "Qbert"}], DQN | {"game_name": "qbert"}),
        ([{"frameskip": 2, "clip_rewards": True, "mode": 1}, {"preset": "dqn"}], DQN | {"mode": 1}),
        ([{"preset": "dqn"}, {"preset": "v5"}], V5),
        ([{"preset": "dqn"}, {"preset": None}], {}),
        ([{"frameskip": 2}, {"preset": None}], {"frameskip": 2}),
        ([{"preset": "dqn"}, {"game_name": "ALE/Pong-v5"}], V5),
        ([{"game_name": "ALE/Pong"}], V5),
        ([{"game_name": "ALE/Pong-v5", "frameskip": 1}], V5 | {"frameskip": 1}),
        ([{"obs_type": "ram"}, {"game_name": "PongNoFrameskip-v4"}], {"frameskip": 1}),
        ([{"game_name": "PongNoFrameskip-v4", "preset": "dqn"}], DQN),
        ([{"game_name": "ALE/Pong-v5", "preset": "dqn"}], V5 | DQN),
        ([{"game_name": "Pong-v5", "preset": "dqn"}], V5 | DQN),
        ([{"game_name": "Pong-v5", "preset": "envpool"}], ENVPOOL),
        ([{"game_name": "PongNoFrameskip-v4", "preset": "envpool"}], ENVPOOL),
        ([{"game_name": "ALE/Pong-v5", "preset": "envpool"}], V5 | ENVPOOL),
        ([{"mode": 1, "difficulty": 1}, {"game_name": "boxing"}], {"game_name": "boxing"}),
        ([{"mode": 1}, {"game_name": "PONG"}], {"mode": 1}),
    ],
    ids=str,
)
def test_choices_combine(choices, expected):
    assert changed(*choices) == expected


CHOICES = st.fixed_dictionaries(
    {},
    optional={
        "game_name": st.sampled_from(["Pong", "qbert", "ALE/Boxing-v5"]),
        "preset": st.sampled_from([None, "v5", "dqn"]),
        "frameskip": st.integers(1, 5),
        "mode": st.sampled_from([None, 1]),
        "screen_size": st.sampled_from([None, 64, (80, 100)]),
        "repeat_action_probability": st.sampled_from([0.0, 0.5]),
    },
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(CHOICES, max_size=3), st.lists(CHOICES, max_size=3))
def test_resolved_settings_mean_the_same_in_any_session(history, other_history):
    resolved = after({}, *history)
    assert after(*other_history, json.loads(json.dumps(resolved))) == resolved


def test_variables_set_a_servers_defaults():
    defaults = read_defaults(
        {
            "ATARI_GAME": "Space Invaders",
            "ATARI_OBS_TYPE": "Grayscale",
            "ATARI_FULL_ACTION_SPACE": "True",
            "ATARI_REPEAT_ACTION_PROB": "0.25",
            "ATARI_FRAMESKIP": " 2\r",
            "ATARI_MODE": "3",
            "ATARI_DIFFICULTY": "",
            "ATARI_MAX_FRAMES": "None",
            "ATARI_SCREEN_SIZE": "80,100",
        }
    )
    assert defaults == {
        "game_name": "space_invaders",
        "obs_type": "grayscale",
        "full_action_space": True,
        "repeat_action_probability": 0.25,
        "frameskip": 2,
        "mode": 3,
        "max_frames": None,
        "screen_size": (80, 100),
    }


def test_a_bad_variable_is_named():
    with pytest.raises(ValueError, match=r"^ATARI_FRAMESKIP='fast': [^\n]*integer[^\n]*$"):
        read_defaults({"ATARI_FRAMESKIP": "fast", "ATARI_GAME": "pong"})
