import json
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from openenv.core.loading.manifest import Manifest, load_manifest
from tests.authoring.support import assert_ruff_is_content, openenv, python, write
from tests.support.servers import ROOT


def readme_example(folder):
    return re.search(r"(?s)```python\n(.*?)```", (folder / "README.md").read_text())[1]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It takes an installed environment's name, so each test also shows that the folder wins."""
    parent = tmp_path_factory.mktemp("scaffold")
    assert openenv("init", "atari_env", "--output-dir", parent).status == 0
    return parent / "atari_env"


def test_it_writes_the_promised_files(folder):
    promised = ["models.py", "client.py", "server/atari_env_environment.py", "server/app.py"]
    promised += ["Dockerfile", "pyproject.toml", "README.md", "tests/test_atari_env.py"]
    assert [name for name in promised if not (folder / name).is_file()] == []
    assert load_manifest(folder) == Manifest("atari_env")


def test_it_asks_no_index_for_a_runtime(folder):
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["dependencies"] == ["pydantic"]


def test_its_game_ends_and_wins_over_the_installed_name(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    report = json.loads(openenv("run", "atari_env", "--episodes", 20, "--seed", 0, "--json").out)
    assert report["settings"] == {"highest": 20, "max_guesses": 5}
    assert {one["end"] for one in report["episodes"]} == {"terminated", "truncated"}


def test_it_validates(folder, monkeypatch):
    monkeypatch.chdir(folder)
    done = openenv("validate")
    assert (done.status, done.out.splitlines()[-1]) == (0, "14 passed"), done.out


def test_its_own_test_passes_inside_the_folder(folder):
    output = python("-m", "pytest", "-q", cwd=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert "6 passed" in output


def test_its_client_works_from_the_parent_folder(folder):
    assert python("-c", readme_example(folder), cwd=folder.parent) in ("0.0\n", "1.0\n")


@pytest.mark.slow
@pytest.mark.parametrize("how", [[], ["--editable"]], ids=["wheel", "editable"])
def test_its_client_works_once_installed(tmp_path, how):
    openenv("init", "packed_env", "-o", tmp_path / "source")
    source, site = tmp_path / "source" / "packed_env", tmp_path / "site"
    example = readme_example(source)
    python("-m", "pip", "install", "--no-deps", "--target", site, *how, source, cwd=tmp_path)
    if not how:
        shutil.rmtree(source)
    write(site, {"sitecustomize.py": f"import site; site.addsitedir({str(site)!r})"})
    assert python("-c", example, cwd=tmp_path, PYTHONPATH=site) in ("0.0\n", "1.0\n")
    assert "episode 1" in python(
        "-m", "openenv", "run", "packed_env", cwd=tmp_path, PYTHONPATH=site
    )


@pytest.mark.slow
def test_the_wheel_holds_every_template(tmp_path):
    python("-m", "build", "--wheel", "--outdir", tmp_path, cwd=ROOT)
    packed = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    templates = (ROOT / "src/openenv/cli/templates").rglob("*")
    wanted = {one.relative_to(ROOT / "src").as_posix() for one in templates if one.is_file()}
    assert len(wanted) > 10 and wanted <= set(packed)


NAMES = {
    "my-env": ("my_env", "MyEnv"),
    "GridWorld": ("grid_world", "GridWorldEnv"),
    " Tic Tac  Toe ": ("tic_tac_toe", "TicTacToeEnv"),
    "RLBench2Env/": ("rl_bench2_env", "RlBench2Env"),
    "CartPole-v1": ("cart_pole_v1", "CartPoleV1Env"),
    "_env_": ("env", "EnvEnv"),
    "a_rather_long_benchmark_env": ("a_rather_long_benchmark_env", "ARatherLongBenchmarkEnv"),
}


def test_names_as_people_type_them_give_code_that_passes_ruff(tmp_path):
    for typed, (package, client) in NAMES.items():
        assert openenv("init", typed, "-o", tmp_path).status == 0
        assert f"class {client}(" in (tmp_path / package / "client.py").read_text()
    assert_ruff_is_content(".", cwd=tmp_path)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("class", "Try class_env"),
        ("server", "Try server_env"),
        ("2048", "Try game_2048"),
        ("random", "would hide the module"),
        ("chess", "Try chess_env"),
        ("openenv", "would hide the module"),
        ('my"env', "Use the letters"),
        ("it's", "Use the letters"),
        ("échecs", "Use the letters"),
        ("a\nb", "Use the letters"),
        ("", "Use the letters"),
        ("..", "Use the letters"),
        ("envs/my_env", "--output-dir"),
        ("x" * 300, "at most 64"),
    ],
    ids=lambda text: text[:20],
)
def test_a_name_that_cannot_work_is_refused(tmp_path, typed, cause):
    done = openenv("init", typed, "-o", tmp_path)
    assert cause in done.err and done.err.count("\n") == 1
    assert (done.status, contents(tmp_path)) == (1, {})


def test_it_never_overwrites(tmp_path):
    before = contents(write(tmp_path, {"my_env/server/app.py": "mine"}))
    done = openenv("init", "my_env", "-o", tmp_path)
    assert "already has server/app.py" in done.err
    assert (done.status, contents(tmp_path)) == (1, before)


def test_it_fills_a_folder_that_holds_other_files(tmp_path):
    write(tmp_path, {"my_env/notes.txt": "mine"})
    assert openenv("init", "my_env", "-o", tmp_path).status == 0
    assert Path(tmp_path, "my_env/notes.txt").read_text() == "mine"


def test_a_failure_half_way_leaves_nothing(tmp_path):
    before = contents(write(tmp_path, {"my_env/tests": "a file where a folder belongs"}))
    done = openenv("init", "my_env", "-o", tmp_path)
    assert "Nothing was written" in done.err
    assert (done.status, contents(tmp_path)) == (1, before)
