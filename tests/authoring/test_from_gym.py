import re
import runpy

import gymnasium
import numpy as np
import pydantic
import pytest

from openenv import make
from openenv.bridges.gym_spaces import to_gym
from tests.authoring.support import assert_ruff_is_content, openenv, python
from tests.support.servers import ROOT

ODD = "tests.authoring.odd_gym"
IDS = {
    "cart": "CartPole-v1",
    "swing": "Pendulum-v1",
    "cards": "Blackjack-v1",
    "nested": f"{ODD}:Nested-v0",
    "awkward": f"{ODD}:Awkward-v0",
}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """Generated in a process of its own, since trying to draw starts pygame's threads."""
    parent = tmp_path_factory.mktemp("from_gym")
    script = (
        f"from openenv.cli import main\nfor name, env_id in {IDS}.items():\n"
        "    assert main(['init', name, '--from-gym', env_id]) == 0"
    )
    assert "No installed distribution provides tests" in python(
        "-c", script, cwd=parent, PYTHONPATH=ROOT
    )
    return parent


def models(parent, name):
    return runpy.run_path(str(parent / name / "models.py"))


def test_what_it_generates_passes_ruff(parent):
    assert_ruff_is_content(".", cwd=parent)


@pytest.mark.parametrize("name", IDS)
def test_the_declared_spaces_are_gymnasiums(parent, name):
    declared, reference = models(parent, name)["SPACES"], gymnasium.make(IDS[name])
    assert to_gym(declared.observation) == reference.observation_space
    assert to_gym(declared.action) == reference.action_space


def test_the_models_are_typed(parent):
    nested = models(parent, "nested")
    assert {"image", "goal", "pair"} < nested["NestedObservation"].model_fields.keys()
    fields = {"force": [0, 1], "buttons": np.zeros((2, 2)), "dials": [0, 0]}
    assert isinstance(nested["NestedAction"](move=4, **fields).force, np.ndarray)
    with pytest.raises(pydantic.ValidationError, match="move"):
        nested["NestedAction"](move=5, **fields)
    observation = models(parent, "cards")["CardsObservation"].model_fields["observation"]
    assert observation.annotation == tuple[int, int, int]


def test_it_imports_only_public_names(parent):
    code = "".join(path.read_text() for path in parent.rglob("*.py"))
    assert set(re.findall(r"from (openenv\S*) import", code)) == {
        "openenv.core",
        "openenv.core.env_server",
        "openenv.core.env_server.web_interface",
        "openenv.errors",
        "openenv.saving",
    }


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[] if one == "nested" else pytest.mark.slow) for one in IDS]
)
def test_its_own_test_passes(parent, name):
    variables = {"PYTHONPATH": ROOT, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    assert "1 passed" in python("-m", "pytest", "-q", cwd=parent / name, **variables)


@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[] if one == "cart" else pytest.mark.slow) for one in IDS]
)
def test_it_validates(parent, name, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    done = openenv("validate", parent / name)
    assert (done.status, done.out.splitlines()[-1]) == (0, "15 passed"), done.out
    assert "It can be saved, whole." in done.out


@pytest.mark.slow
def test_its_readme_runs_and_a_trainer_sees_the_original(parent):
    example = re.search(r"(?s)```python\n(.*?)```", (parent / "swing/README.md").read_text())[1]
    assert "observation=array(" in python("-c", example, cwd=parent)
    with make(str(parent / "swing")) as env, gymnasium.make(IDS["swing"]) as reference:
        action = np.float32([0.5])
        np.testing.assert_equal(env.reset(seed=3)[0], reference.reset(seed=3)[0])
        np.testing.assert_equal(env.step(action)[:4], reference.step(action)[:4])


@pytest.mark.parametrize(
    ("env_id", "cause"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("", "Unknown Gymnasium id"),
        ("no_such_module:Thing-v0", "Cannot import no_such_module"),
        (f"{ODD}:Graph-v0", "observation space is a Sequence"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(tmp_path, env_id, cause):
    done = openenv("init", "wrapped", "-o", tmp_path, "--from-gym", env_id)
    assert cause in done.err
    assert (done.status, list(tmp_path.iterdir())) == (1, [])
