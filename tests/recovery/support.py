"""Finds and kills the workers and servers that a test started."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil

from tests.adapters.compare import assert_same
from tests.support.servers import ROOT, alive, wait_until

REPLAYED, EXPORTED = "tests.recovery.mortal:replayed", "tests.recovery.mortal:exported"


def kill(pid):
    """Kill a descendant, and wait for its own: a server's workers outlive it for a moment."""
    assert pid in {one.pid for one in psutil.Process().children(recursive=True)}
    doomed = [pid, *(one.pid for one in psutil.Process(pid).children(recursive=True))]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, doomed)))


def holders(port):
    """Yield each descendant with sockets on `port`, and their peers' ports. None is a listener."""
    peers = {}  # psutil would read this table again for each process.
    for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:]):
        if int(row[1][-4:], 16) == port:
            peers[f"socket:[{row[9]}]"] = int(row[2][-4:], 16) or None
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            held = map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir())
            yield process.pid, {peers[one] for one in held if one in peers}


def flows_of(env, index=0):
    """Return the client of the session that holds a member of what make or make_vec returned."""
    return next(group for group in env.held_pool().groups if index in group.ids).host.flows


def server_of(flows):
    """Return the id of a session's server, or None if it is dead."""
    return next((pid for pid, peers in holders(flows.session.address.port) if None in peers), None)


def worker_of(flows):
    """Return the id of the worker that holds a session's link, or None if none does."""
    link = flows.session.link
    ours = link and {link.sock.getsockname()[1]}
    return next((pid for pid, peers in holders(flows.session.address.port) if peers == ours), None)


def kill_worker_of(flows):
    kill(wait_until(lambda: worker_of(flows)))


def kill_server_of(flows):
    kill(wait_until(lambda: server_of(flows)))


def agree(ours, calm, steps, seed=0):
    """Step two vectors, or two environments, alike. Return how many episodes ended."""
    ours.action_space.seed(seed)
    endings = 0
    for _ in range(steps):
        actions = legal_actions(ours)
        result = ours.step(actions)
        assert_same(result, calm.step(actions))
        endings += int(np.sum(result[2] | result[3]))
        if not hasattr(ours, "num_envs") and (result[2] or result[3]):
            assert_same(ours.reset(), calm.reset())
    return endings


def legal_actions(env):
    """Draw actions: legal ones in chess, and for the dice only those that do no harm."""
    space = getattr(env, "single_action_space", env.action_space)
    size = getattr(space, "n", None)
    if size == 8:
        return env.action_space.sample() % 2
    if size is None or size < 1000:
        return env.action_space.sample()
    masks = env.action_masks()
    return (masks * env.action_space.np_random.random(masks.shape)).argmax(-1)


def check_a_killed_trainer_resumes(folder, target, settings, steps):
    """The second trainer has a server of its own, and three workers where the first had one."""
    printed = {}
    for role, status in (("save", -signal.SIGKILL), ("resume", 0)):
        arguments = [role, folder / "saved", target, json.dumps(settings), str(steps)]
        command = [sys.executable, "-m", "tests.recovery.trainer", *arguments]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        printed[role] = done.stdout.splitlines()
    assert printed["resume"] == printed["save"][steps:] and len(set(printed["resume"])) > steps / 2
    for part in (printed["save"][:steps], printed["resume"]):
        assert any(not line.endswith(" 0") for line in part), "No episode ended."
