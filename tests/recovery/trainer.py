"""A trainer in small: it plays and saves and is killed, or resumes. Each step prints a digest."""

import hashlib
import json
import os
import pickle
import signal
import sys
from pathlib import Path

import openenv
from openenv.core.protocol import codec
from tests.recovery.support import legal_actions

MEMBERS = 4


def play(envs, steps, seed):
    envs.action_space.seed(seed)
    for _ in range(steps):
        result = envs.step(legal_actions(envs))
        ended = int((result[2] | result[3]).sum())
        print(hashlib.sha256(codec.encode(result)).hexdigest(), ended)


def main(role, path, target, settings, steps):
    saves, path, steps = role == "save", Path(path), int(steps)
    workers = 1 if saves else 3
    with openenv.make_vec(target, MEMBERS, num_workers=workers, **json.loads(settings)) as envs:
        if saves:
            envs.reset(seed=0)
            play(envs, steps, 1)
            path.write_bytes(pickle.dumps(envs.state_dict()))
        else:
            envs.load_state_dict(pickle.loads(path.read_bytes()))
        play(envs, steps, 2)
        if saves:
            sys.stdout.flush()
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
