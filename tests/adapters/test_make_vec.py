"""``openenv.make_vec`` against Gymnasium's ``SyncVectorEnv``."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import openenv
from openenv.errors import InvalidRequest
from tests.adapters.compare import assert_same
from tests.adapters.zoo import PREFIX, Clock
from tests.support.servers import running_server


def in_process(name, count, mode=AutoresetMode.NEXT_STEP, **arguments):
    def build():
        return gymnasium.make(name.removeprefix("gym:"), disable_env_checker=True, **arguments)

    return SyncVectorEnv([build] * count, autoreset_mode=mode)


def play_both(ours, theirs, mode, steps):
    """Compare every result, and return how many episodes ended."""
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.metadata["autoreset_mode"] is mode
    assert_same(ours.reset(seed=7), theirs.reset(seed=7))
    theirs.action_space.seed(0)
    ends = 0
    for step in range(steps):
        actions = theirs.action_space.sample()
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected, f"step {step}")
        mask = expected[2] | expected[3]
        ends += mask.sum()
        if mode is not AutoresetMode.DISABLED:
            mask = (np.arange(ours.num_envs) == 1) & (step == 9)
        if mask.any():
            assert_same(*(one.reset(options={"reset_mask": mask}) for one in (ours, theirs)))
    return ends


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("target", ["gym:CartPole-v1", "gym:Pendulum-v1", "Mirror-v0"])
def test_it_equals_sync_vector_env(served, closing, target, mode):
    ours = closing(openenv.make_vec(served(target), 3, mode, max_episode_steps=20))
    assert play_both(ours, in_process(target, 3, mode, max_episode_steps=20), mode, 70) >= 6


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("chess_env", {"opponent": "random", "agent_color": "random", "max_refused_moves": 20}),
        pytest.param(
            "atari_env",
            {"game_name": "breakout", "preset": "dqn", "episodic_life": True},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_equals_a_sync_vector_of_single_environments(served, closing, target, settings, mode):
    url = served(target)
    ours = closing(openenv.make_vec(url, 2, mode, **settings))
    theirs = SyncVectorEnv([lambda: openenv.make(url, **settings)] * 2, autoreset_mode=mode)
    assert play_both(ours, closing(theirs), mode, 45 if target == "chess_env" else 400) >= 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_timing_with_a_limit_of_four_steps(served, closing, mode):
    envs = closing(openenv.make_vec(served("Clock-v0"), 1, mode.name.lower()))
    envs.reset()
    observations, _, _, truncated, info = [envs.step([0]) for _ in range(4)][-1]
    assert truncated[0]
    if mode is AutoresetMode.SAME_STEP:
        assert (observations[0, 0], info["final_obs"][0][0]) == (0, 4)
        assert envs.step([0])[0][0, 0] == 1
    elif mode is AutoresetMode.NEXT_STEP:
        fifth = envs.step([0])
        assert (observations[0, 0], fifth[0][0, 0], fifth[1][0]) == (4, 0, 0)
    else:
        with pytest.raises(gymnasium.error.ResetNeeded, match="Member 0: The episode has ended"):
            envs.step([0])


def test_autoreset_goes_on_to_the_next_life_and_reset_starts_a_game(served, closing):
    settings = {"game_name": "breakout", "episodic_life": True, "obs_type": "ram"}
    envs = closing(openenv.make_vec(served("atari_env"), 1, **settings))

    def lose_a_life():
        while not envs.step([1])[2][0]:
            pass

    envs.reset()
    lose_a_life()
    assert envs.step([0])[4]["lives"][0] == 4
    lose_a_life()
    assert envs.reset()[1]["lives"][0] == 5


def test_standard_vector_wrappers_work_on_top(served, closing):
    def wrap(envs):
        envs = wrappers.RecordEpisodeStatistics(wrappers.ClipAction(envs))
        envs = wrappers.NormalizeReward(wrappers.NormalizeObservation(envs))
        envs = wrappers.FlattenObservation(wrappers.ClipReward(envs, -1, 1))
        return wrappers.DictInfoToList(envs)

    arguments = {"max_episode_steps": 5, "render_mode": "rgb_array"}
    ours = closing(wrap(openenv.make_vec(served("gym:Pendulum-v1"), 2, **arguments)))
    theirs = closing(wrap(in_process("Pendulum-v1", 2, **arguments)))
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    episodes = 0
    for actions in np.linspace(-3, 3, 24, dtype=np.float32).reshape(12, 2, 1):
        results = ours.step(actions), theirs.step(actions)
        for info in (*results[0][4], *results[1][4]):
            episodes += info.get("episode", {}).pop("t", None) is not None
        assert_same(*results)
    assert episodes == 8
    assert_same(ours.render(), theirs.render())


def test_members_have_their_own_seeds_and_settings_on_several_servers(served):
    own = [{}, {}, {"stride": 7}]
    with (
        running_server(PREFIX + "Clock-v0", "--set", "stride=3") as second,
        openenv.make_vec([served("Clock-v0"), second.url], member_settings=own) as envs,
    ):
        first, _ = envs.reset(seed=[5, 9, 5])
        assert_same(first, in_process("Clock-v0", 3).reset(seed=[5, 9, 5])[0])
        assert envs.step([0, 0, 0])[0][:, 0].tolist() == [1, 3, 7]
        assert not first[:, 0].any()  # A later step leaves earlier results alone.


def test_members_step_at_the_same_time(served, closing, tmp_path):
    envs = closing(openenv.make_vec(served("Clock-v0"), 4, gate=str(tmp_path), party=4))
    envs.reset()
    # No member's step returns until all four have begun theirs.
    assert envs.step([Clock.MEET] * 4)[1].tolist() == [1] * 4


def test_a_slow_member_does_not_hold_up_the_rest(served, closing, tmp_path):
    envs = closing(openenv.make_vec(served("Clock-v0"), 3, gate=str(tmp_path)))
    envs.async_reset(seed=0)
    assert envs.recv()[4]["env_id"].tolist() == [0, 1, 2]
    envs.send([Clock.WALK, Clock.WAIT, Clock.WALK])
    for count in (1, 2, 3, 4, 0):  # The last is an autoreset.
        observations, *_, info = envs.recv(2)
        assert (info["env_id"].tolist(), observations[:, 0].tolist()) == ([0, 2], [count] * 2)
        if count:
            envs.send([Clock.WALK] * 2, info["env_id"])
    assert envs.recv(timeout=0.01)[0].shape == (0, 2)
    with pytest.raises(InvalidRequest, match="not collected: 1"):
        envs.step([0, 0, 0])
    envs.reset(options={"reset_mask": np.array([True, False, False])})
    (tmp_path / "open").touch()
    observations, *_, info = envs.recv()
    assert (info["env_id"].tolist(), observations[0, 0]) == ([1], 1)


def test_chess_masks_come_in_rows(served, closing):
    envs = closing(openenv.make_vec(served("chess_env"), 2, opponent="random"))
    observations, _ = envs.reset(seed=0)
    assert envs.action_masks().sum(axis=1).tolist() == [20, 20]
    actions = envs.action_masks().argmax(axis=1)
    assert "error" not in envs.step(actions)[4]
    assert observations["planes"].shape == (2, 113, 8, 8)


def test_a_refused_call_steps_nobody(served, closing):
    envs = closing(openenv.make_vec(served("Clock-v0"), 2))
    with pytest.raises(InvalidRequest, match="first reset must include every member"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    envs.reset()
    for call, words in [
        (lambda: envs.step([0, 8]), "Member 1: Invalid action: expected 0 to 7, not 8"),
        (lambda: envs.step([0]), "need 2 actions"),
        (lambda: envs.step(0), "do not fit"),
        (lambda: envs.send([0, 0], [1, 1]), "each once"),
        (lambda: envs.send([0], [-1]), "from 0 to 1"),
        (lambda: envs.recv(), "nothing to receive"),
        (lambda: envs.reset(seed=[1]), "need 2 seeds"),
        (lambda: envs.reset(options={"reset_mask": [0, 1]}), "2 booleans"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            call()
    assert envs.step([0, 0])[0][:, 0].tolist() == [1, 1]
    envs.close()
    with pytest.raises(InvalidRequest, match="closed"):
        envs.step([0, 0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"num_envs": 0}, "num_envs"),
        ({"autoreset_mode": "samestop"}, "Did you mean 'same_step'"),
        ({"on_crash": "ignore"}, "on_crash"),
        ({"num_envs": 2, "member_settings": [{}]}, "list of 2 dicts"),
        ({"member_settings": [{}, {"width": 3}]}, "Member 1 has the observation space"),
        ({"member_settings": [{}, {"wide": 3}]}, "Member 1: Unknown reset option 'wide'"),
    ],
)
def test_bad_arguments_are_refused_by_make_vec(served, arguments, words):
    with pytest.raises(InvalidRequest, match=words):
        openenv.make_vec(served("Clock-v0"), **arguments)


@pytest.mark.slow
def test_a_started_server_has_room_for_every_member():
    with openenv.make_vec("gym:CartPole-v1", 260) as envs:
        assert_same(envs.reset(seed=0), in_process("CartPole-v1", 260).reset(seed=0))
