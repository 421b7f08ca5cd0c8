"""The benchmarks that CI builds. Each has a script that plays it with none of our code."""

import json
import subprocess
import zlib
from typing import NamedTuple

import numpy as np

from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import OwnPython


class Benchmark(NamedTuple):
    target: str
    python: str | None
    requires: list[str]
    settings: dict
    #: Defines `first` and `step(action)`, for the seed 7.
    script: str

    @property
    def keywords(self):
        return {"python": self.python, "requires": self.requires, **self.settings}

    def interpreter(self):
        return interpreter_of(OwnPython(self.python, tuple(self.requires)))

    def played_alone(self, actions):
        program = _PLAY.format(script=self.script)
        text = json.dumps([np.asarray(one).tolist() for one in actions])
        output = subprocess.check_output([self.interpreter(), "-c", program], input=text.encode())
        return json.loads(output.splitlines()[-1])


_PLAY = """
import json, sys, zlib
{script}
rows = [zlib.crc32(first.tobytes())]
for action in json.load(sys.stdin):
    observation, reward, done = step(action)[:3]
    rows.append([zlib.crc32(observation.tobytes()), float(reward), bool(done)])
    if done:
        break
print("\\n" + json.dumps(rows))
"""


def played(env, actions):
    rows = [zlib.crc32(env.reset(seed=7)[0].tobytes())]
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        rows.append([zlib.crc32(observation.tobytes()), reward, terminated or truncated])
        if terminated or truncated:
            break
    return rows


PROCGEN = Benchmark(
    "gym:procgen:procgen-coinrun-v0",
    "3.10",
    ["procgen==0.10.7", "gym==0.23.1", "numpy<2"],
    {},
    "import gym, procgen\n"
    "env = gym.make('procgen-coinrun-v0', rand_seed=7)\n"
    "first, step = env.reset(), env.step",
)
RETRO = Benchmark(
    "gym:retro:make",
    "3.8",
    ["gym-retro==0.8.0", "gym==0.23.1"],
    {"game": "Airstriker-Genesis"},
    "import retro\nenv = retro.make('Airstriker-Genesis')\nfirst, step = env.reset(), env.step",
)
MARIO = Benchmark(
    "gym:gym_super_mario_bros:SuperMarioBros-v0",
    None,
    ["gym-super-mario-bros==7.4.0", "nes-py==8.2.1", "gym==0.26.2", "numpy<2"],
    {},
    "import gym, gym_super_mario_bros\n"
    "env = gym.make('SuperMarioBros-v0').unwrapped\n"
    "first, step = env.reset(seed=7), env.step",
)
CRAFTER = Benchmark(
    "gym:crafter:Env",
    None,
    ["crafter==1.8.3"],
    {},
    "import crafter\nenv = crafter.Env(seed=7)\nfirst, step = env.reset(), env.step",
)
BSUITE = Benchmark(
    "dm_env:bsuite.environments.catch:Catch",
    None,
    ["bsuite==0.3.6"],
    {},
    "from bsuite.environments.catch import Catch\n"
    "env = Catch(seed=7)\n"
    "first = env.reset().observation\n"
    "def step(action):\n"
    "    one = env.step(action)\n"
    "    return one.observation, one.reward, one.last()",
)
#: The oldest that is supported.
OLDEST = Benchmark(
    "gym:CartPole-v1",
    "3.8",
    ["gym==0.17.3", "numpy==1.17.5"],
    {},
    "import gym, numpy\n"
    "env = gym.make('CartPole-v1')\n"
    "env.seed(7)\n"
    "first = env.reset().astype('float32')\n"
    "def step(action):\n"
    "    observation, *rest = env.step(action)\n"
    "    return (observation.astype('float32'), *rest)",
)
