"""Targets that have no project, with a Python of their own and without."""

import json
import shutil
import zlib
from contextlib import closing

import numpy as np
import pytest

import openenv
from openenv.core.containers.images.build import default_image
from openenv.core.containers.images.dockerfile import FULL_BASE
from openenv.core.containers.runtime import (
    KubernetesProvider,
    LocalDockerProvider,
    RayProvider,
    SlurmProvider,
    UVProvider,
)
from openenv.core.loading.own_python import with_python
from tests.containers import engines
from tests.providers.support import ROOT

CRAFTER = ["crafter==1.8.3", "numpy<2"]
ACTIONS = [1, 1, 3, 5, 2, 4, 4, 5]  # From its tenth step on, Crafter does not repeat.
ALONE = f"""
import crafter, numpy, zlib
env = crafter.Env(seed=7)
frames = [env.reset(), *(env.step(action)[0] for action in {ACTIONS})]
print([zlib.crc32(frame.tobytes()) for frame in frames])
"""
CORRIDOR, OLD_NUMPY = "gym:corridor:Corridor", ["numpy<2"]


def test_crafter_plays_from_a_built_image_as_it_does_alone():
    engines.require("docker")
    image = engines.build("gym:crafter:Env", *(f"--with={one}" for one in CRAFTER))
    provider = LocalDockerProvider()
    with openenv.make("gym:crafter:Env", requires=CRAFTER, provider=provider) as env:
        frames = [env.reset(seed=7)[0], *(env.step(action)[0] for action in ACTIONS)]
        (container,) = engines.docker().containers.list(filters={"label": engines.OWNED})
        assert image in container.image.tags
        assert "Building a Python" not in provider.logs()[0]
        alone = container.exec_run(["sh", "-c", '/opt/openenv/pythons/*/bin/python -c "$0"', ALONE])
    assert alone.exit_code == 0, alone.output
    expected = json.loads(alone.output.splitlines()[-1])
    assert [zlib.crc32(frame.tobytes()) for frame in frames] == expected
    assert len(set(expected)) > 3


@pytest.fixture
def corridor(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/providers/corridor.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_it_walks(provider, requires=OLD_NUMPY):
    envs = openenv.make_vec(CORRIDOR, 2, requires=requires, provider=provider, stride=3)
    with closing(envs):
        envs.reset()
        numpy = 1 if requires else 2
        assert envs.step(np.array([0, 1]))[0].tolist() == [[0, numpy], [3, numpy]]


@pytest.mark.parametrize("requires", [OLD_NUMPY, pytest.param(None, marks=pytest.mark.slow)])
def test_uv_serves_a_bridge(corridor, requires):
    assert_it_walks(UVProvider(), requires)


def test_ray_is_sent_the_users_module(ray_cluster, corridor):
    assert_it_walks(RayProvider())


def test_slurm_serves_a_bridge(corridor):
    engines.require("slurm")
    assert_it_walks(SlurmProvider())


@pytest.fixture
def full_base():
    """Give the stand-in the default base's name, since a provider's build takes no arguments."""
    engines.require("docker")
    if stand_in := not engines.docker().images.list(FULL_BASE):
        engines.docker().api.tag(engines.BASE_IMAGE, FULL_BASE)
    yield
    if stand_in:
        engines.docker().images.remove(FULL_BASE)


@pytest.mark.slow
def test_docker_builds_a_missing_image_and_kubernetes_runs_it(corridor, full_base):
    assert_it_walks(LocalDockerProvider())
    engines.require("kubernetes")
    engines.on_nodes(default_image(with_python(CORRIDOR, None, OLD_NUMPY)))
    assert_it_walks(KubernetesProvider())
