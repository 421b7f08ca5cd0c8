"""Real benchmarks, each in an environment that uv builds."""

import copy
import re
import subprocess
import zlib

import numpy as np
import pytest
from gymnasium.spaces import flatdim, flatten

import openenv
from openenv.errors import Unsupported
from tests.pythons.benchmarks import BSUITE, CRAFTER, MARIO, OLDEST, PROCGEN, RETRO, played
from tests.support.servers import ROOT

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("benchmark", "steps", "saves"),
    [
        (PROCGEN, 300, True),
        (RETRO, 200, False),
        (MARIO, 40, True),
        # From its tenth step on, Crafter goes through sets that are ordered by address.
        (CRAFTER, 9, False),
        (BSUITE, 20, True),
        (OLDEST, 200, True),
    ],
    ids=["procgen", "retro", "mario", "crafter", "bsuite", "oldest"],
)
def test_it_equals_itself_in_its_own_interpreter(benchmark, steps, saves):
    assert int(np.__version__[0]) >= 2
    with openenv.make(benchmark.target, **benchmark.keywords) as env:
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(steps)]
        rows = played(env, actions)
        assert len(rows) > 8
        assert rows == benchmark.played_alone(actions)

        env.reset(seed=1)
        env.step(actions[0])
        if not saves:
            for attempt in (env.state_dict, lambda: copy.deepcopy(env)):
                with pytest.raises(Unsupported, match="cannot be saved exactly"):
                    attempt()
            env.step(actions[0])
            return
        saved = env.state_dict()
        future = [env.step(action)[:4] for action in actions[:5]]
        env.load_state_dict(saved)
        np.testing.assert_equal([env.step(action)[:4] for action in actions[:5]], future)


def test_a_group_of_procgens_plays_as_each_does_alone():
    actions = np.random.default_rng(0).integers(15, size=(60, 3))
    with openenv.make_vec(PROCGEN.target, 3, num_workers=1, **PROCGEN.keywords) as envs:
        envs.reset(seed=[1, 7, 3])
        pictures = [envs.step(row)[0][1] for row in actions]
        before = envs.step(actions[0])[0]
        after = envs.reset()[0]  # Procgen's own ignores a reset within an episode.
        assert all((one != other).mean() > 0.3 for one, other in zip(before, after, strict=True))
    alone = PROCGEN.played_alone(actions[:, 1])[1:]
    assert [zlib.crc32(one.tobytes()) for one in pictures[: len(alone)]] == [r[0] for r in alone]


_BIGFISH = """
import zlib
def row(picture, reward, done, info):
    told = [(key, one.dtype.name, int(one)) for key, one in sorted(info.items())]
    return zlib.crc32(picture.tobytes()), float(reward), bool(done), told
def rows(env, step):
    for at in range(600):
        yield (one := row(*step(at * at % 15)))
        if one[2]:
            env.reset()
"""


def test_procgen_is_stepped_as_its_wrappers_would_across_endings():
    program = _BIGFISH + (
        "import gym, procgen\n"
        "env = gym.make('procgen-bigfish-v0', rand_seed=7)\n"
        "env.reset()\n"
        "print(list(rows(env, env.step)))"
    )
    alone = subprocess.check_output([PROCGEN.interpreter(), "-c", program], text=True)
    exec(_BIGFISH, script := {})
    with openenv.make("gym:procgen:procgen-bigfish-v0", **PROCGEN.keywords) as env:
        env.reset(seed=7)
        ours = list(script["rows"](env, lambda action: (one := env.step(action))[:3] + one[4:]))
    assert sum(row[2] for row in ours) > 1
    assert repr(ours) == alone.splitlines()[-1]


LINES = re.findall(
    r'(?m)^\| ([\w-]+) \| `(".*)` \|$', (ROOT / "docs/reference/own-python.md").read_text()
)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), LINES, ids=[name for name, _ in LINES])
def test_each_line_of_the_manual_plays(name, arguments):
    game = arguments.startswith('"pettingzoo:')
    env = eval(f"openenv.{'make_parallel' if game else 'make'}({arguments})")
    try:
        env.reset()
        if game:
            shown = env.step({one: env.action_space(one).sample() for one in env.agents})[0]
            assert all(shown[one] in env.observation_space(one) for one in env.agents)
        else:
            shown = env.step(env.action_space.sample())[0]
            assert len(flatten(env.observation_space, shown)) == flatdim(env.observation_space)
    finally:
        env.close()
