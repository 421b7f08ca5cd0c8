"""`state_dict` and `load_state_dict`, of a vector and of one environment."""

import functools
from pathlib import Path

import msgspec
import numpy as np
import pytest

import openenv
from openenv.errors import EnvError, InvalidRequest, SessionLost, Unsupported
from tests.adapters.compare import assert_same
from tests.recovery.mortal import ABORT, RAISE
from tests.recovery.support import EXPORTED, REPLAYED, agree, check_a_killed_trainer_resumes

FIXTURE = Path(__file__).with_name("fixtures") / "state_dict_v1.json"
OWN = [{"salt": index, "length": 2 + index} for index in range(4)]


@pytest.fixture
def make(served):
    return functools.partial(openenv.make_vec, served(EXPORTED), 4)


@pytest.mark.parametrize(
    ("mode", "saver", "loader"), [("next_step", 1, None), ("same_step", None, 2)]
)
def test_every_moment_resumes_in_another_grouping(make, mode, saver, loader):
    first = make(mode, num_workers=saver, member_settings=OWN)
    with first, make(mode, num_workers=loader) as second:
        first.reset(seed=3)
        for steps in range(1, 6):  # Autoresets are pending at some of them.
            second.load_state_dict(first.state_dict())
            agree(second, first, steps)
            second.reset(seed=99)
        second.load_state_dict(first.state_dict())
        mask = {"reset_mask": np.array([False, True, False, False])}
        assert_same(second.reset(options=mask), first.reset(options=mask))
        assert (second.np_random.random(), second.np_random_seed) == (first.np_random.random(), 3)


def test_a_state_from_before_the_first_reset_needs_that_reset(make):
    with make(member_settings=OWN) as first, make() as second:
        second.reset(seed=0)
        second.load_state_dict(first.state_dict())
        with pytest.raises(InvalidRequest, match="No episode has started"):
            second.step([0] * 4)
        assert_same(second.reset(seed=1), first.reset(seed=1))
        assert agree(second, first, 4)


def test_a_pending_restart_and_its_seeds_are_kept(make):
    make = functools.partial(make, on_crash="restart", member_settings=OWN)
    with make() as first, make(num_workers=2) as second:
        first.reset(seed=3)
        for _ in range(2):
            assert first.step([0, 0, 0, ABORT])[3][3]
            second.load_state_dict(first.state_dict())
            agree(second, first, 1)


def test_a_vector_that_lost_a_worker_or_owes_results_loads(make):
    with make(num_workers=2) as envs, make() as calm:
        calm.reset(seed=1)
        envs.reset(seed=0)
        with pytest.raises(SessionLost):
            envs.step([0, ABORT, 0, 0])
        envs.load_state_dict(calm.state_dict())
        agree(envs, calm, 3)


def test_a_state_that_would_be_ahead_of_the_trainer_is_refused(make):
    with make() as envs:
        envs.reset(seed=0)
        envs.send([0], [2])
        with pytest.raises(InvalidRequest, match="Call recv"):
            envs.state_dict()
        envs.recv()
        with pytest.raises(EnvError):
            envs.step([0, RAISE, 0, 0])
        envs.recv()
        with pytest.raises(InvalidRequest, match=r"Member 1: .* or saved"):
            envs.state_dict()


def test_an_environment_with_no_export_says_so(served):
    with openenv.make_vec(served(REPLAYED), 2) as envs:
        envs.reset(seed=0)
        with pytest.raises(Unsupported, match="export_state"):
            envs.state_dict()
        envs.step([0, 0])


def test_a_bad_state_is_refused_by_name_and_changes_nothing(make, served):
    with make(num_workers=2) as envs, make() as calm:
        envs.reset(seed=5)
        good = envs.state_dict()
        assert_same(envs.reset(seed=0), calm.reset(seed=0))
        with make("same_step") as other_mode, openenv.make(served(EXPORTED)) as single:
            others = other_mode.state_dict(), single.state_dict()
        first, *rest = good["checkpoints"]
        for state, cause in [
            (None, "not what state_dict returns"),
            ({"envs": good}, "not what state_dict returns"),
            (good | {"version": 2}, "version 2"),
            ({"version": 1}, "lacks checkpoints, client, sha256"),
            (good | {"client": good["client"][:-1]}, "damaged"),
            (good | {"client": str(good["client"])}, "damaged"),
            (good | {"checkpoints": [first[:-1] + b"?", *rest]}, "checksum"),
            (good | {"checkpoints": [*rest, first]}, "checksum"),
            (others[0], "autoreset SameStep, not a vector of 4 with autoreset NextStep"),
            (others[1], "of one environment"),
        ]:
            with pytest.raises(InvalidRequest, match=cause):
                envs.load_state_dict(state)
        agree(envs, calm, 2)
    with openenv.make_vec(served(REPLAYED), 4) as envs, make() as calm:
        assert_same(envs.reset(seed=0), calm.reset(seed=0))
        with pytest.raises((InvalidRequest, Unsupported), match="Member 0"):
            envs.load_state_dict(good)
        agree(envs, calm, 2)


def test_one_environment_resumes(served):
    url = served(EXPORTED)
    with openenv.make(url, salt=2, length=4) as first, openenv.make(url) as second:
        first.reset(seed=3)
        for _ in range(4):
            first.step(1)
        second.load_state_dict(first.state_dict())
        with pytest.raises(InvalidRequest, match="has ended"):
            second.step(1)
        assert_same(second.reset(), first.reset())
        first.step(1)
        second.load_state_dict(first.state_dict())
        assert agree(second, first, 6)
        assert second.np_random.random() == first.np_random.random()


class Kept(msgspec.Struct):
    version: int
    checkpoints: list[bytes]
    client: bytes
    sha256: str


def test_a_state_of_version_1_still_loads(make):
    state = msgspec.structs.asdict(msgspec.json.decode(FIXTURE.read_bytes(), type=Kept))
    with make(num_workers=2) as envs, make(member_settings=OWN) as calm:
        calm.reset(seed=3)
        for _ in range(3):
            calm.step([1] * 4)
        envs.load_state_dict(state)
        assert agree(envs, calm, 6)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("target", "settings", "steps"),
    [
        (
            "atari_env",
            {
                "game_name": "breakout",
                "preset": "dqn",
                "repeat_action_probability": 0.25,
                "episodic_life": True,
            },
            60,
        ),
        ("chess_env", {"opponent": "random", "max_moves": 12}, 20),
        ("gym:CartPole-v1", {}, 40),
    ],
    ids=["atari", "chess", "cartpole"],
)
def test_a_killed_trainer_resumes_with_the_same_transitions(tmp_path, target, settings, steps):
    check_a_killed_trainer_resumes(tmp_path, target, settings, steps)
