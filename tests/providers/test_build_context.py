"""What ``openenv build`` sends to the builder."""

import tomllib

import pytest

from openenv.core.containers.images.build import default_image, export_context
from openenv.errors import InvalidRequest
from tests.providers.support import ROOT, write_files

RUNTIME = "openenv-runtime @ file:///opt/openenv/runtime"
STANDARD = (ROOT / "src/openenv/cli/templates/Dockerfile").read_text()
ON_THEIR_BASE = """
ARG BASE_IMAGE=openenv-base:latest
FROM ${BASE_IMAGE}
COPY . /app/env
RUN --mount=type=cache,target=/cache \\
    # A comment in the middle.
    uv sync --no-editable
CMD uvicorn server.app:app --host 0.0.0.0 --port 8000
"""


@pytest.fixture
def export(tmp_path):
    def export(files, **options):
        project = write_files(tmp_path / "my env", {"openenv.yaml": "name: My_Env", **files})
        export_context(project, tmp_path / "context", **options)
        return tmp_path / "context"

    return export


def requirements(context):
    return (context / ".openenv/requirements.txt").read_text().splitlines()


def pyproject(*dependencies, more=""):
    listed = "".join(f"  '{line}',  # why\n" for line in dependencies)
    return {"pyproject.toml": f"[project]\nname = 'x'\ndependencies = [\n{listed}]\n{more}"}


def test_the_default_tag(tmp_path):
    assert default_image("atari_env") == "atari-env:latest"
    assert default_image(write_files(tmp_path, {"openenv.yaml": "name: My_Env"})) == "my-env:latest"


@pytest.mark.parametrize("extra", ["atari", "chess"])
def test_the_shipped_requirements_are_the_extras(extra):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = (ROOT / f"envs/{extra}_env/requirements.txt").read_text().split()
    assert listed == declared["optional-dependencies"][extra]


@pytest.mark.parametrize(
    "line",
    [
        "openenv",
        "openenv[core]>=0.2.2",
        "OpenEnv_Core == 0.2.1",
        "openenv-runtime",
        "openenv-core[core] @ git+https://example.org/OpenEnv.git@main",
        'openenv>=0.2; python_version >= "3.10"',
    ],
)
def test_no_runtime_is_fetched_by_name(export, line):
    context = export(pyproject(line, "openenv-extras>=1", "six"))
    assert requirements(context) == [RUNTIME, "openenv-extras>=1", "six"]
    assert (context / ".openenv/runtime/src/openenv/errors.py").is_file()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_requirements_as_people_save_them(export, encoding, newline):
    lines = ["openenv-core  # café", "", "-e git+https://example.org/OpenEnv.git#egg=openenv"]
    lines += ["six \\", " >=1", "-r ../more.txt"]
    files = {"server/requirements.txt": newline.join(lines).encode(encoding), "more.txt": "idna"}
    assert [x.replace(" ", "") for x in requirements(export(files))[1:]] == ["six>=1", "idna"]


def test_what_came_with_openenv_is_added_where_it_is_imported(export):
    code = {"server/app.py": "import requests\nfrom fastmcp import FastMCP\n"}
    context = export({**pyproject("openenv"), **code, "tests/test_it.py": "import gradio"})
    assert requirements(context) == [RUNTIME.replace(" @", "[mcp] @"), "requests"]


def test_uv_sources_and_a_src_layout_are_installed(export, tmp_path):
    write_files(tmp_path / "shared lib", pyproject("openenv"))
    more = """
        [build-system]
        [tool.uv.sources]
        openenv = { path = "../nowhere" }
        shared = { path = "../shared lib" }
        game = { git = "https://example.org/game", tag = "v1" }
    """
    context = export({**pyproject("openenv", "shared>=1", "game", more=more), "src/x.py": ""})
    assert requirements(context)[1:] == [
        "shared @ file:///opt/openenv/local/0/shared%20lib",
        "game @ git+https://example.org/game@v1",
        "file:///opt/openenv/local/1/my%20env",
    ]
    staged = [
        tomllib.loads(p.read_text()) for p in sorted(context.glob(".openenv/local/*/*/*.toml"))
    ]
    assert [one["project"]["dependencies"] for one in staged] == [[], ["shared>=1", "game"]]


DYNAMIC = "[project]\nname = 'x'\ndynamic = ['dependencies']\n"
FROM_FILES = DYNAMIC + "[tool.setuptools.dynamic]\ndependencies.file = "
ITSELF = "file:///opt/openenv/local/0/my%20env"


@pytest.mark.parametrize(
    ("files", "lines"),
    [
        ({"pyproject.toml": FROM_FILES + "['deps/a.txt', 'b.in']"}, ["six", "idna"]),
        ({"pyproject.toml": FROM_FILES + "'b.in'", "requirements.txt": "pytest"}, ["idna"]),
        ({"pyproject.toml": DYNAMIC + "[tool.hatch.metadata.hooks.custom]"}, [ITSELF]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nsix = '^1'"}, [ITSELF]),
        ({"setup.py": "from setuptools import setup; setup(install_requires=['six'])"}, [ITSELF]),
        ({"setup.py": "", "requirements.txt": "six"}, ["six"]),
    ],
)
def test_dynamic_dependencies_are_read_or_left_to_the_backend(export, files, lines):
    context = export({"deps/a.txt": "openenv-core\nsix\n", "b.in": "idna", **files})
    assert requirements(context) == [RUNTIME, *lines]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": FROM_FILES + "'none.txt'"}, "none.txt, which is missing"),
        ({"pyproject.toml": "[project]\nname = \n"}, "not valid TOML.*line 2"),
        ({"pyproject.toml": "[project]\ndependencies = 'six'"}, "not a list"),
        (pyproject("six >>> 1"), "bad dependency"),
        (pyproject("six", more="[tool.uv.sources]\nsix = {index = 'own'}"), "source of six"),
        ({"requirements.txt": "-r requirements.txt"}, "includes it"),
        ({"requirements.txt": "./missing"}, "does not exist"),
    ],
)
def test_broken_dependencies_are_named(export, files, message):
    with pytest.raises(InvalidRequest, match=message):
        export(files)


def test_secrets_caches_and_ignored_files_stay_behind(export):
    unwanted = [".env", ".git/HEAD", "venv/pyvenv.cfg", "data/big.bin", "server/__pycache__/a.pyc"]
    files = dict.fromkeys([*unwanted, "server/data/small.bin"], "")
    context = export({**files, ".dockerignore": "data/\r\n.o*\r\n"})
    assert [name for name in files if (context / name).exists()] == ["server/data/small.bin"]
    assert (context / ".dockerignore").read_text().split()[-1] == "!.openenv"


def test_openenvs_stock_dockerfile_gives_way_to_the_standard_one(export):
    said = []
    context = export({"server/Dockerfile": ON_THEIR_BASE}, log=said.append)
    assert (context / "Dockerfile").read_text() == STANDARD.replace("ENV_DIR=.", 'ENV_DIR="."')
    assert "standard Dockerfile" in said[0]


@pytest.mark.parametrize(
    "step",
    ["RUN apt-get install -y git libgl1", "ENV GAME=go", "RUN uv sync --extra gpu", "COPY a /a"],
)
def test_a_dockerfile_with_a_step_of_its_own_is_kept(export, step, tmp_path):
    files = {"server/Dockerfile": ON_THEIR_BASE + step, **pyproject("openenv", "six")}
    context = export(files)
    dockerfile = (context / "Dockerfile").read_text()
    assert dockerfile.startswith(files["server/Dockerfile"]) and "reclaim.py" in dockerfile
    staged = tomllib.loads((context / "pyproject.toml").read_text())
    assert staged["project"]["dependencies"] == ["six"]
    assert (tmp_path / "my env/pyproject.toml").read_text() == files["pyproject.toml"]


def test_a_linked_file_is_not_edited_through_its_link(export, tmp_path):
    original = write_files(tmp_path, {"shared.txt": "openenv\nsix\n"}) / "shared.txt"
    (tmp_path / "my env").mkdir()
    (tmp_path / "my env/requirements.txt").symlink_to(original)
    assert (export({"Dockerfile": "FROM x"}) / "requirements.txt").read_text() == "six\n"
    assert original.read_text() == "openenv\nsix\n"


def test_an_export_overwrites_nothing(export, tmp_path):
    write_files(tmp_path, {"context/notes.txt": "mine"})
    with pytest.raises(InvalidRequest, match="not an empty folder"):
        export({})
