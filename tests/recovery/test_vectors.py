"""`on_crash="recover"`: a vector equals one that was left alone."""

import functools
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import openenv
from openenv.core.client import journal
from openenv.errors import SessionLost
from tests.adapters.compare import assert_same
from tests.recovery.mortal import ENTROPY
from tests.recovery.support import (
    EXPORTED,
    REPLAYED,
    agree,
    flows_of,
    kill,
    kill_server_of,
    kill_worker_of,
)
from tests.stalls.test_signals import NAMESPACE
from tests.support.servers import ROOT, running_server

CARTPOLE = "gym:CartPole-v1"


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(journal, "CALLS_BETWEEN_CHECKPOINTS", 7)
    monkeypatch.setattr(journal, "PLAY_PER_CHECKPOINT", 0)


def kill_member(envs, index):
    kill_worker_of(flows_of(envs, index))


@pytest.mark.parametrize(
    ("target", "mode", "num_workers"),
    [
        (REPLAYED, "next_step", None),
        (REPLAYED, "same_step", 2),
        (EXPORTED, "next_step", 2),
        (EXPORTED, "same_step", None),
    ],
)
def test_deaths_are_invisible(served, target, mode, num_workers):
    own = [{"salt": index, "length": 3 + index} for index in range(4)]
    make = functools.partial(openenv.make_vec, served(target), 4, mode, member_settings=own)
    with make(num_workers=num_workers, on_crash="recover") as ours, make() as calm:
        kill_member(ours, 0)
        for seed in (1, 2, None):
            assert_same(ours.reset(seed=seed), calm.reset(seed=seed))
            for index in (0, 3):
                assert agree(ours, calm, 6)
                kill_member(ours, index)
        mask = {"reset_mask": np.array([False, True, False, False])}
        assert_same(ours.reset(seed=9, options=mask), calm.reset(seed=9, options=mask))
        for envs in (ours, calm):
            envs.send([1], [1])
            envs.recv()
        kill_member(ours, 1)
        agree(ours, calm, 6)
        assert (ours.recoveries, calm.recoveries) == (8, 0)


@pytest.mark.parametrize("target", [REPLAYED, EXPORTED])
def test_members_with_no_seed_are_recovered(served, target):
    with openenv.make_vec(served(target), 4, num_workers=1, on_crash="recover") as envs:
        values, _ = envs.reset()
        assert len(set(values)) == 4
        for _ in range(2):
            kill_member(envs, 0)
            expected = (values * 48271 + 1) % (2**31 - 1)
            values = envs.step([0] * 4)[0]
            assert values.tolist() == expected.tolist()


@pytest.mark.parametrize("num_workers", [None, 1])
def test_a_replay_that_differs_is_an_error_until_a_reset(served, num_workers):
    with openenv.make_vec(served(REPLAYED), 2, num_workers=num_workers, on_crash="recover") as envs:
        first = envs.reset(seed=0)
        envs.step([0, 0])
        envs.step([0, ENTROPY])
        kill_member(envs, 1)
        with pytest.raises(SessionLost, match=r"^Member \d: Step 2 gave another result") as lost:
            envs.step([0, 0])
        assert lost.value.details["step"] == 2 and 1 in lost.value.details["members"]
        assert_same(envs.reset(seed=0), first)


class Entropy(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2**24), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return int.from_bytes(os.urandom(3)), 0.0, False, False, {}


@pytest.mark.extended
def test_gymnasiums_urandom_gets_the_error_before_and_after_a_checkpoint():
    with openenv.make_vec(Entropy, 2, num_workers=1, on_crash="recover") as envs:
        for steps in (2, 7, 9):
            envs.reset(seed=0)
            for _ in range(steps):
                envs.step([0, 0])
            kill_member(envs, 0)
            with pytest.raises(SessionLost, match=r"[Ss]tep \d"):
                envs.step([0, 0])


@pytest.mark.extended
def test_a_private_server_comes_back_with_its_wrappers_and_attributes():
    make = functools.partial(openenv.make_vec, CARTPOLE, 4, num_workers=2)
    timed = [gymnasium.wrappers.RecordEpisodeStatistics]
    with make(on_crash="recover", wrappers=timed) as ours, make() as calm:
        for envs in (ours, calm):
            envs.reset(seed=0)
            envs.set_attr("gravity", 20.0)
        for step in range(60):
            if step == 50:
                kill_server_of(flows_of(ours))
            elif step % 6 == 5 and step < 50:
                kill_member(ours, 0)
            # An episode's duration, in `info`, is the one thing that a replay need not repeat.
            assert_same(ours.step([1, 1, 0, 1])[:4], calm.step([1, 1, 0, 1])[:4])
        assert ours.get_attr("gravity") == (20.0,) * 4 and ours.recoveries >= 8


@pytest.mark.extended
def test_a_batch_is_replayed():
    with running_server("gym-vector:CartPole-v1") as server:
        make = functools.partial(openenv.make_vec, server.url, 64)
        with make(on_crash="recover") as ours, make() as calm:
            assert_same(ours.reset(seed=0), calm.reset(seed=0))
            assert agree(ours, calm, 30)
            kill_member(ours, 0)
            agree(ours, calm, 5)
            assert ours.recoveries == 1


@pytest.mark.extended
def test_a_group_moves_to_another_of_the_targets(served):
    with running_server(EXPORTED, "--set", "salt=4") as doomed:
        targets = [doomed.url, served(EXPORTED)]
        options = {"recover": True, "reconnect_timeout_s": 3600}  # It does not wait that out.
        ours = openenv.make_vec(targets, 4, num_workers=1, client_options=options, length=4)
        own = [{"salt": 4}, {}] * 2
        with ours, openenv.make_vec(targets[1], member_settings=own, length=4) as calm:
            assert_same(ours.reset(seed=0), calm.reset(seed=0))
            agree(ours, calm, 3)
            kill_member(ours, 0)
            kill(doomed.pid)
            assert agree(ours, calm, 10)
            assert ours.recoveries == 1


def test_make_recovers(served):
    make = functools.partial(openenv.make, served(EXPORTED), length=5)
    with make(client_options={"recover": True}) as ours, make() as calm:
        assert_same(ours.reset(seed=0), calm.reset(seed=0))
        for _ in range(2):
            assert agree(ours, calm, 8)
            kill_worker_of(flows_of(ours))
        assert_same(ours.reset(), calm.reset())
        assert ours.recoveries == 2


@pytest.mark.parametrize(
    ("steps", "kills", "num_workers", "between_checkpoints"),
    [
        pytest.param(3_200, 4, 2, 40, marks=pytest.mark.extended),
        pytest.param(100_000, 30, 0, 1000, marks=pytest.mark.slow),
    ],
)
def test_breakout_equals_an_undisturbed_run(steps, kills, num_workers, between_checkpoints):
    apart = NAMESPACE if subprocess.run([*NAMESPACE, "true"]).returncode == 0 else []
    arguments = map(str, (steps, kills, num_workers, between_checkpoints))
    command = [*apart, sys.executable, "-m", "tests.recovery.chaos", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith(f"{steps} steps and "), done.stderr[-4000:]
    print(done.stdout)
