"""The target ``gym-vector:ID``, against the same batch in process."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import openenv
from openenv.bridges.gym_vector_server import create_gym_vector_app
from openenv.errors import InvalidRequest, SessionLost, Unsupported
from tests.adapters.compare import assert_same
from tests.adapters.test_groups import metric
from tests.adapters.zoo import Clock
from tests.support.relay import Relay

CARTPOLES = "gym-vector:CartPole-v1"
HOOKED = "gym-vector:tests.adapters.hooked:"


def in_process(name, count, **arguments):
    return gymnasium.make_vec(name, count, "vector_entry_point", **arguments)


def play_both(ours, theirs, steps):
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_same(ours.reset(seed=3), theirs.reset(seed=3))
    theirs.action_space.seed(0)
    ends = 0
    for step in range(steps):
        actions = theirs.action_space.sample()
        expected = theirs.step(actions)
        assert_same(ours.step(actions), expected, f"step {step}")
        mask = expected[2] | expected[3]
        ends += mask.sum()
        if mask.any() and ours.autoreset_mode is AutoresetMode.DISABLED:
            assert_same(*(one.reset(options={"reset_mask": mask}) for one in (ours, theirs)))
    return ends


@pytest.mark.parametrize("count", [1, 5, 100])
def test_it_equals_the_batch_in_process(served, closing, count):
    settings = {"max_episode_steps": 15, "sutton_barto_reward": True}
    ours = closing(openenv.make_vec(served(CARTPOLES), count, **settings))
    before = metric(served(CARTPOLES), "openenv_steps_total")
    assert play_both(ours, in_process("CartPole-v1", count, **settings), 40) >= 2 * count
    assert metric(served(CARTPOLES), "openenv_steps_total") - before == 40 * count


def test_each_worker_holds_a_batch_seeded_by_its_first_member(served, closing):
    ours = closing(openenv.make_vec(served(CARTPOLES), 6, num_workers=2))
    halves = [in_process("CartPole-v1", 3) for _ in range(2)]
    firsts = [one.reset(seed=seed)[0] for one, seed in zip(halves, (10, 13), strict=True)]
    assert_same(ours.reset(seed=10)[0], np.concatenate(firsts))
    steps = [one.step(np.ones(3, int))[0] for one in halves]
    assert_same(ours.step([1] * 6)[0], np.concatenate(steps))


def test_what_a_batch_cannot_do_is_refused(served, closing):
    url = served(CARTPOLES)
    for keywords, words in [
        ({"autoreset_mode": "same_step"}, "in the mode 'NextStep'"),
        ({"on_crash": "restart"}, "no on_crash"),
        ({"member_settings": [{}, {"max_episode_steps": 3}]}, "cannot differ"),
    ]:
        with pytest.raises(Unsupported, match=words):
            openenv.make_vec(url, 2, **keywords)
    envs = closing(openenv.make_vec(url, 2))
    envs.reset()
    for call in (
        lambda: envs.send([0], [1]),
        lambda: envs.reset(options={"reset_mask": np.array([True, False])}),
    ):
        with pytest.raises(Unsupported, match="only as a whole"):
            call()
    with pytest.raises(InvalidRequest, match="Member 1: Invalid action"):
        envs.step(np.array([0, 2]))
    with pytest.raises(Unsupported, match="Use gym:Pendulum-v1"):
        create_gym_vector_app("Pendulum-v1")


def test_to_other_tools_it_is_one_environment(served, closing):
    ours, theirs = closing(openenv.make(served(CARTPOLES))), in_process("CartPole-v1", 1)
    assert_same(ours.reset(seed=1)[0], theirs.reset(seed=1)[0][0])
    assert_same(ours.step(1)[0], theirs.step(np.array([1]))[0][0])


@pytest.mark.extended
@pytest.mark.parametrize("mode", AutoresetMode)
def test_its_info_and_mode_survive_a_link_that_is_cut(served, mode):
    name = f"Ragged{mode.value}-v0"
    port = int(served(HOOKED + name).rpartition(":")[2])
    with (
        Relay(port, cut_within=12000, seed=2) as relay,
        openenv.make_vec(relay.url, 4, mode) as ours,
    ):
        before = relay.cuts
        assert play_both(ours, in_process(f"tests.adapters.hooked:{name}", 4), 50) >= 12
        assert relay.cuts - before >= 3


@pytest.mark.extended
def test_a_crash_names_the_batch_and_a_reset_starts_another():
    with openenv.make_vec(HOOKED + "Clocks-v0", 3) as envs:
        first = envs.reset(seed=0)
        with pytest.raises(SessionLost, match="failed too: 1, 2"):
            envs.step([Clock.WALK, Clock.CRASH, Clock.WALK])
        assert_same(envs.reset(seed=0), first)
        assert envs.step([Clock.WALK] * 3)[0][:, 0].tolist() == [1] * 3
