"""Plays 16 Breakouts while workers and servers are killed, beside 16 that are left alone."""

import os
import random
import signal
import sys
import threading

import openenv
from openenv.core.client import journal
from openenv.core.containers.runtime import LocalProcessProvider
from tests.adapters.compare import assert_same
from tests.recovery.support import agree, flows_of, server_of, worker_of

MEMBERS = 16
BREAKOUT = {"game_name": "breakout", "preset": "dqn", "repeat_action_probability": 0.25}


def main(steps, kills, num_workers, between_checkpoints):
    journal.CALLS_BETWEEN_CHECKPOINTS, journal.PLAY_PER_CHECKPOINT = between_checkpoints, 0
    chance, options = random.Random(steps), {"provider": LocalProcessProvider(replicas=2)}
    ours = openenv.make_vec(
        "atari_env",
        MEMBERS,
        num_workers=num_workers or None,
        on_crash="recover",
        client_options=options,
        **BREAKOUT,
    )
    with ours, openenv.make_vec("atari_env", MEMBERS, num_workers=4, **BREAKOUT) as calm:
        assert_same(ours.reset(seed=0), calm.reset(seed=0))
        rounds = steps // MEMBERS
        edges = [0, *sorted(chance.sample(range(5, rounds - 5, 5), kills)), rounds]
        endings, killed = agree(ours, calm, edges[1]), {server_of: 0, worker_of: 0}
        for number in range(1, kills + 1):
            find = server_of if number % 3 == 2 else worker_of
            members = chance.sample([flows_of(ours, at) for at in range(ours.num_envs)], MEMBERS)
            # A dead server's workers outlive it for a moment, so a member may have neither.
            pid = next(filter(None, map(find, members * 3)), None)
            # It strikes at any moment of a step or between two, but never one step twice.
            killer = threading.Timer(chance.random() / 50, os.kill, (pid, signal.SIGKILL))
            if pid is not None:
                killer.start()
                killed[find] += 1
            endings += agree(ours, calm, edges[number + 1] - edges[number] - 2, number)
            if pid is not None:
                killer.join()
            endings += agree(ours, calm, 2, -number % 1000)
        assert all(killed.values()) and ours.recoveries >= kills // 2 and endings
        print(
            f"{rounds * MEMBERS} steps and {endings} endings were equal, with "
            f"{killed[worker_of]} workers and {killed[server_of]} servers killed, and "
            f"{ours.recoveries} recoveries"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
