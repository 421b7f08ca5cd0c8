"""``init --from-gym`` with what is no id of Gymnasium's: a function, and a Python of its own."""

import shutil

import pytest

from openenv import make
from tests.authoring.support import assert_ruff_is_content, openenv, python, write
from tests.support.servers import ROOT

CARTS = "import gymnasium\n\n\ndef make(name):\n    return gymnasium.make(name)\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/providers/corridor.py", tmp_path)
    monkeypatch.chdir(write(tmp_path, {"carts.py": CARTS}))
    return tmp_path


def init(here, *arguments):
    said = python("-m", "openenv", "init", "walk", "--from-gym", *arguments, cwd=here)
    assert_ruff_is_content("walk", cwd=here)
    return said


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_function_gets_the_arguments_and_the_wrappers_of_its_project(here):
    said = init(here, "carts:make")
    assert "Give name a value" in said and "No installed distribution provides carts" in said
    edit(here / "walk/models.py", "name: object = None", 'name: str = "CartPole-v1"')
    doubling = "lambda env: __import__('gymnasium').wrappers.TransformReward(env, lambda r: 2 * r)"
    edit(here / "walk/server/walk_environment.py", "WRAPPERS = []", f"WRAPPERS = [{doubling}]")
    with make("walk") as env:
        assert env.reset(seed=0)[0].shape == (4,)
        assert env.step(0)[1] == 2


@pytest.mark.extended
def test_a_benchmark_keeps_its_own_python(here):
    init(here, "gym:corridor:Corridor", "--with", "numpy<2")
    shutil.move("corridor.py", "walk")
    assert "images.prepare" in (here / "walk/Dockerfile").read_text()
    assert "1 passed" in python(
        "-m", "pytest", "-q", cwd=here / "walk", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    )
    with make("walk", stride=2) as env:
        env.reset()
        assert env.step(1)[0].tolist() == [2, 1]


def test_packages_without_a_benchmark_are_refused():
    assert "go with --from-gym" in openenv("init", "walk", "--with", "six").err
