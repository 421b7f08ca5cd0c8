"""Finds and kills the workers and servers that a test started."""

import contextlib
import json
import os
import signal
import socket
import struct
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


def holders(inodes):
    """Yield each descendant that has one of these sockets."""
    names = {f"socket:[{one}]" for one in inodes}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            if names & set(map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir())):
                yield process.pid


def tcp_inodes(port, peer):
    """Return the sockets between two ports. A listener's peer is port 0."""
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    return [row[9] for row in rows if [int(one[-4:], 16) for one in row[1:3]] == [port, peer]]


def unix_peer(sock):
    """Return the inode of a Unix socket's other end, which only sock_diag(7) tells."""
    inode, any_of = os.fstat(sock.fileno()).st_ino, 2**32 - 1
    head = struct.pack("IHHII", 40, 20, 1, 0, 0)  # A request of SOCK_DIAG_BY_FAMILY.
    body = struct.pack("BBHIIIII", socket.AF_UNIX, 0, 0, any_of, inode, 4, any_of, any_of)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 4) as kernel:
        kernel.send(head + body)
        _, kind, peer = struct.unpack_from("HHI", kernel.recv(4096), 32)
    return [peer] if kind == 2 else []  # UNIX_DIAG_PEER


def flows_of(env, index=0):
    """Return the client of the session that holds a member of what make or make_vec returned."""
    return next(group for group in env.held_pool().groups if index in group.ids).host.flows


def server_of(flows):
    """Return the id of a session's server, or None if it is dead."""
    return next(holders(tcp_inodes(flows.session.address.port, 0)), None)


def worker_of(flows):
    """Return the id of the worker that holds a session's link, or None if none does."""
    if (link := flows.session.link) is None:
        return None
    if link.sock.family == socket.AF_UNIX:
        inodes = unix_peer(link.sock)
    else:
        inodes = tcp_inodes(flows.session.address.port, link.sock.getsockname()[1])
    server = server_of(flows)
    return next((pid for pid in holders(inodes) if pid != server), None)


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
