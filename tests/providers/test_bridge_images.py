"""What goes into the image of a target that has no project. tests/containers runs some."""

import re
import shutil
import sys
from importlib.metadata import version

import pytest

import openenv
from openenv.cli import main
from openenv.core.containers.images.build import default_image
from openenv.core.containers.images.imports import follow_imports
from openenv.core.containers.runtime import LocalProcessProvider
from openenv.core.loading.own_python import split_python, with_python
from openenv.errors import ProviderError
from tests.providers.support import PROBE, write_files
from tests.providers.test_choosing import Refusing

OWN = {
    "maze.py": "import os, yaml\nfrom walls.stone import build\ndef make():\n    import absent\n",
    "walls/__init__.py": "",
    "walls/stone.py": "from . import mortar\nimport tqdm.auto\n",
    "walls/level.txt": "#",
    "train.py": "import scipy",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, OWN))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def export(here, *arguments):
    assert main(["build", *arguments, "--export", "out"]) == 0
    return here / "out"


def installed(context):
    lines = (context / ".openenv/requirements.txt").read_text().splitlines()
    return {line.partition(" @ file:///opt/openenv/")[0] for line in lines}


def served(context):
    return re.search(r"load_app\('(.*)'\)", (context / "openenv_target.py").read_text())[1]


def pinned(name):
    return f"{name}=={version(name)}"


@pytest.mark.parametrize(
    ("target", "extra", "more"),
    [
        ("gym:LunarLander-v3", "gym", {"gymnasium[box2d]", pinned("gymnasium")}),
        ("gym:ale_py:ALE/Pong-v5", "gym", {pinned("ale-py")}),
        ("pettingzoo:classic/go-v5", "gym", {"pettingzoo[classic]", pinned("pettingzoo")}),
        ("openspiel:kuhn_poker", "openspiel", {pinned("open-spiel")}),
    ],
)
def test_a_library_is_installed_at_the_version_that_is_here(here, target, extra, more):
    context = export(here, target)
    assert installed(context) == {f"openenv-runtime[{extra}]", *more}
    assert served(context) == target


def test_the_users_modules_go_with_what_they_import_and_none_is_run(here):
    context = export(here, "gym:maze:make")
    files = {str(one.relative_to(context / "files")) for one in context.glob("files/**/*.*")}
    assert files == OWN.keys() - {"train.py"}
    assert installed(context) == {"openenv-runtime[gym]", pinned("PyYAML"), pinned("tqdm")}
    assert "maze" not in sys.modules


def test_a_package_is_taken_from_where_it_came_and_not_by_its_name(here, monkeypatch):
    def package(name, origin):
        return {
            f"site-packages/{name}.py": "",
            f"site-packages/{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n",
            f"site-packages/{name}-1.dist-info/top_level.txt": name,
            f"site-packages/{name}-1.dist-info/direct_url.json": origin,
        }

    git = '{"url": "https://example.org/a", "vcs_info": {"vcs": "git", "commit_id": "abc"}}'
    folder = f'{{"url": "{(here / "walls").as_uri()}", "dir_info": {{}}}}'
    write_files(here, package("cloned", git) | package("built", folder))
    monkeypatch.syspath_prepend(here / "site-packages")
    assert follow_imports(["cloned"]).requirements == ["cloned @ git+https://example.org/a@abc"]
    context = export(here, "gym:built:Env")
    assert "built" in installed(context)
    assert (context / ".openenv/local/0/walls/stone.py").is_file()


def test_its_own_python_is_built_into_the_image_with_its_local_packages(here):
    write_files(here, {"my lib/setup.py": "", "old.txt": "gym==0.23.1\n./my lib[all]\n"})
    context = export(here, "gym:maze:make", "--python", "3.8", "--with", "old.txt")
    local = "-e file:///app/env/packages/1/my%20lib[all]"
    assert split_python(served(context)) == ("gym:maze:make", ("3.8", ("gym==0.23.1", local)))
    assert (context / "packages/1/my lib/setup.py").is_file()
    assert installed(context) == {"openenv-runtime[gym]"}
    steps = (context / "Dockerfile").read_text()
    assert "BASE_IMAGE=python:3.11\n" in steps and ".prepare /app/env\nUSER 1000" in steps


def test_apptainer_takes_the_same_steps(here):
    context = export(here, "gym:crafter:Env", "--with", "crafter", "--apptainer")
    definition = (context / "apptainer.def").read_text()
    assert "From: python:3.11\n" in definition and ".prepare /app/env\n" in definition


def test_coding_tasks_are_copied(here):
    context = export(write_files(here, {"data/tasks.jsonl": "{}"}), "code:data/tasks.jsonl")
    assert served(context) == "code:/app/env/files/tasks.jsonl"
    assert (context / "files/tasks.jsonl").read_text() == "{}"


def test_a_provider_asks_for_the_image_of_these_packages_and_this_code(here):
    target = with_python("gym:maze:make", "3.10", ["numpy<2"])
    image = default_image(target)
    assert re.fullmatch("gym-maze-make:[0-9a-f]{12}", image)
    with pytest.raises(ProviderError, match=f"asked for {image}"):
        openenv.make("gym:maze:make", python="3.10", requires=["numpy<2"], provider=Refusing())
    assert default_image(with_python("gym:maze:make", "3.10", ["numpy"])) != image
    write_files(here, {"walls/level.txt": "##"})
    assert default_image(target) != image


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["gym:absent:Thing-v0"], "absent is not installed here"),
        (["gym:CartPol-v1"], "Did you mean"),
        (["gym:"], "needs a name"),
        (["code:absent.jsonl"], "absent.jsonl does not exist"),
        (["gym:maze:make", "--python", sys.executable], "An image cannot hold"),
        (["gym:maze:make", "--context", "."], "--context does not apply"),
        (["atari_env", "--with", "six"], "go with one target of these kinds"),
    ],
)
def test_what_cannot_be_built_is_refused(here, capsys, arguments, why):
    assert main(["build", *arguments, "--export", "out"]) == 1
    assert why in capsys.readouterr().err
    assert not (here / "out").exists()


@pytest.mark.extended
def test_a_server_with_a_token_finds_the_users_module_in_its_own_python(here):
    shutil.copy(PROBE.with_name("corridor.py"), here)
    provider = LocalProcessProvider(env_vars={"OPENENV_TOKEN": "t" * 24})
    with openenv.make("gym:corridor:Corridor", requires=["numpy<2"], provider=provider) as env:
        assert env.reset()[0].tolist() == [0, 1]
