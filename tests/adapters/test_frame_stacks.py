"""A stack's older frames stay with the client, which must still return the whole stack."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

import openenv
from openenv.errors import InvalidRequest
from tests.adapters.compare import assert_same
from tests.adapters.test_make_vec import play_both
from tests.recovery.support import flows_of, kill_worker_of

pytestmark = pytest.mark.extended

GAME = {"game_name": "seaquest", "preset": "dqn"}
FRAME = 84 * 84


@pytest.fixture
def stacked_here(served, closing):
    """Gymnasium's stacks, of frames that each came whole."""

    def one(depth=4, **settings):
        env = openenv.make(served("atari_env"), **GAME | settings | {"frame_stack": 1})
        return closing(FrameStackObservation(env, depth))

    return one


def reply_size(envs):
    return len(flows_of(envs).session.received)


def step_both(ours, theirs, steps, ids=None):
    """Step a vector, or some of it, beside a list of environments."""
    for action in np.random.default_rng(steps).integers(5, size=steps):
        if ids is None:
            seen = ours.step(np.full(len(theirs), action))[0]
        else:
            ours.send(np.full(len(ids), action), ids)
            seen = ours.recv()[0]
        chosen = theirs if ids is None else [theirs[at] for at in ids]
        assert_same(seen, np.stack([env.step(action)[0] for env in chosen]))


@pytest.fixture
def begun(served, closing, stacked_here):
    def begin(target="atari_env", **keywords):
        ours = closing(openenv.make_vec(served(target), 3, num_workers=1, **GAME, **keywords))
        theirs = [stacked_here() for _ in range(3)]
        ours.reset(seed=0)
        for seed, env in enumerate(theirs):
            env.reset(seed=seed)
        step_both(ours, theirs, 40)
        assert reply_size(ours) < 4 * FRAME
        return ours, theirs

    return begin


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("far", [False, True])
def test_it_equals_gymnasiums_stacks(served, closing, stacked_here, monkeypatch, mode, far):
    monkeypatch.setattr("openenv.vector.group.is_loopback", lambda host: not far)
    settings = GAME | {"max_frames": 120, "frame_stack": 3}
    ours = closing(openenv.make_vec(served("atari_env"), 3, mode, num_workers=2, **settings))
    theirs = SyncVectorEnv([lambda: stacked_here(3, max_frames=120)] * 3, autoreset_mode=mode)
    assert play_both(ours, theirs, mode, 70) >= 6


@pytest.mark.parametrize("settings", [{"obs_type": "rgb"}, {"obs_type": "ram", "preset": "v5"}])
def test_so_does_one_environment(served, closing, stacked_here, settings):
    ours = closing(openenv.make(served("atari_env"), **GAME | settings, frame_stack=2))
    theirs = stacked_here(2, **settings)
    for seed in (0, 1):
        assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
        for action in range(12):
            assert_same(ours.step(action), theirs.step(action))


def test_what_a_trainer_writes_on_a_stack_stays_there(begun):
    ours, theirs = begun()
    ours.step(np.zeros(3, int))[0][:] = 7
    for env in theirs:
        env.step(0)
    step_both(ours, theirs, 3)


def test_some_members_step_between_steps_of_all(begun):
    ours, theirs = begun()
    for ids in ([1], None, [0, 1, 2], [0, 2], None):
        step_both(ours, theirs, 3, ids)
    assert reply_size(ours) < 4 * FRAME


@pytest.mark.parametrize("way", ["state_dict", "snapshot"])
def test_going_back_leaves_no_frame_of_the_future(begun, way):
    ours, theirs = begun()
    past = getattr(ours, way)()
    for _ in range(30):
        ours.step(np.full(3, 3))
    if way == "state_dict":
        ours.load_state_dict(past)
    else:
        ours.restore(past)
    ours.release(ours.expand(ours.snapshot(), [1, 2, 3])[0])
    step_both(ours, theirs, 6)


def test_a_recovered_worker_goes_on_with_the_same_stacks(begun):
    ours, theirs = begun(on_crash="recover")
    for recoveries in (1, 2):
        kill_worker_of(flows_of(ours))
        step_both(ours, theirs, 6)
        assert ours.recoveries == recoveries


def test_a_refused_step_does_not_move_that_members_stack(begun):
    ours, theirs = begun("tests.adapters.stacked:fussy")
    with pytest.raises(InvalidRequest, match="Member 1: Not that one"):
        ours.step(np.array([2, 5, 2]))
    assert_same(ours.recv()[0], np.stack([theirs[at].step(2)[0] for at in (0, 2)]))
    step_both(ours, theirs, 6)


@pytest.mark.parametrize("app", ["marked", "unsure"])
def test_a_subclass_that_changes_the_step_sends_whole_stacks(served, closing, app):
    envs = closing(openenv.make_vec(served(f"tests.adapters.stacked:{app}"), 1, **GAME))
    envs.reset(seed=0)
    for _ in range(5):
        seen, *_, info = envs.step([0])
        assert seen[0, 0, 0, 0] == info["frame_number"][0] % 256
