"""What a stranger on the network, and the code in the sandbox, get of a served benchmark."""

import json
import os
import py_compile
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile

import pytest

from openenv.core import GenericEnvClient
from openenv.errors import Unauthorized
from tests.providers.support import write_files
from tests.support.servers import running_server

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux"),
]

#: A benchmark that hides nothing by itself. It prints which of some files a command can read.
APP = """
from openenv.core.env_server import Action, Environment, Observation, create_app

class Peek(Environment):
    def reset(self, paths=(), readable=()):
        from openenv.sandbox import run

        script = 'python -c "import chess" && for one; do cat "$one" >/dev/null && echo $one; done'
        done = run(["sh", "-c", script, "-", *paths], readable=readable, timeout=60)
        return Observation(metadata={"read": done.stdout.split()})

    def step(self, action): ...

app = create_app(Peek, Action, Observation)
"""
CLIENT = """
import json, sys
from openenv.core import GenericEnvClient

with GenericEnvClient.local(sys.argv[1], env_vars={"OPENENV_ISOLATION": sys.argv[2]}).sync() as env:
    for options in json.load(sys.stdin):
        print(json.dumps(env.reset(**options).metadata["read"]))
"""


def distribution(packages, name, files, **more):
    """Install files as pip would, and return their paths."""
    record = f"{name}-1.0.dist-info"
    files = {**files, f"{record}/METADATA": f"Name: {name}\n"}
    files |= {f"{record}/{key}.json": json.dumps(value) for key, value in more.items()}
    write_files(packages, {**files, f"{record}/RECORD": "".join(f"{one},,\n" for one in files)})
    return [os.path.normpath(packages / one) for one in files]


@pytest.mark.parametrize(("target", "isolation"), [("folder", "fork"), ("installed", "none")])
def test_no_copy_of_the_served_package_is_readable(tmp_path, target, isolation):
    files = {"openenv.yaml": "name: quiz\napp: app:app", "app.py": APP, "__init__.py": ""}
    files |= {"pyproject.toml": "[project]\nname = 'Quiz-Bench'", "tasks.py": "", "open/a.txt": ""}
    folder = write_files(tmp_path / "quiz", files)
    venv.create(prefix := tmp_path / "venv", symlinks=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    write_files(
        packages, {"ours.pth": f"import site; site.addsitedir({site.getsitepackages()[0]!r})"}
    )
    write_files(packages, {"chess.py": ""})
    installed = shutil.copytree(folder, packages / "quiz")
    older = write_files(prefix / "lib/python3.9/site-packages", {"quiz/tasks.py": ""})
    with zipfile.ZipFile(wheel := packages / "quiz_bench-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr("quiz/tasks.py", "")
    secret = [folder / "tasks.py", installed / "tasks.py", older / "quiz/tasks.py", wheel]
    secret += [py_compile.compile(installed / "tasks.py"), prefix / "bin/activate"]
    flat = {"answers.py": "", "shared/quiz.json": "", "../../../bin/solve": ""}
    secret += distribution(packages, "quiz_bench", flat)
    secret += [py_compile.compile(packages / "answers.py")]
    if target == "folder":  # An editable install, from before the project was renamed.
        finder = {"__editable___trivia_finder.py": "", "__editable__.trivia.pth": ""}
        secret += distribution(packages, "trivia", finder, direct_url={"url": folder.as_uri()})
    others = distribution(packages, "quizzical", {"quizzical.py": "", "shared/other.json": ""})
    paths, part = [*map(str, secret), *others], installed / "open"

    asked = [{"paths": paths}, {"paths": [*paths, f"{part}/a.txt"], "readable": [str(part)]}]
    served = str(folder) if target == "folder" else "quiz.app:app"
    command = [prefix / "bin/python", "-c", CLIENT, served, isolation]
    said = subprocess.check_output(command, input=json.dumps(asked), text=True, cwd=prefix)
    assert [*map(json.loads, said.splitlines())] == [others, [*others, f"{part}/a.txt"]]


def test_the_library_that_an_environment_is_named_after_stays_readable(tmp_path):
    import chess

    write_files(tmp_path, {"openenv.yaml": "name: chess\napp: app:app", "app.py": APP})
    with running_server(tmp_path) as server, GenericEnvClient(server.url).sync() as env:
        assert env.reset(paths=[chess.__file__]).metadata["read"] == [chess.__file__]


def test_beyond_loopback_a_server_that_runs_code_makes_a_token(tmp_path):
    write_files(tmp_path, {"openenv.yaml": "name: quiz\napp: app:app", "app.py": APP})
    with running_server(tmp_path, "--host", "0.0.0.0") as server:
        url = f"http://127.0.0.1:{server.port}"
        with pytest.raises(Unauthorized):
            GenericEnvClient(url).sync().connect()
        token = re.search(r"need this token:\s+(\w+)", server.log())[1]
        with GenericEnvClient(url, token=token).sync() as env:
            assert env.reset().metadata == {"read": []}


@pytest.mark.parametrize(
    ("line", "anonymous", "needed"),
    [
        ("from openenv import errors, sandbox", False, True),
        ("from openenv.sandbox import run, workspace", False, True),
        ("from openenv.sandbox import workspace, run as confine", False, True),
        ("import openenv.sandbox as box", False, True),
        ("from openenv.core.tools import PyExecutor", False, True),
        ("from openenv.sandbox import workspace  # For its files.", False, False),
        ("from openenv.sandbox import run", True, False),
    ],
)
def test_which_servers_need_a_token(tmp_path, monkeypatch, line, anonymous, needed):
    from starlette.testclient import TestClient

    from openenv.core.env_server import Action, Environment, Observation, access, create_app

    module = type(sys)("quiz")
    module.__file__ = str(write_files(tmp_path, {"quiz.py": f"{line}\r\n"}) / "quiz.py")
    ours = {name: one for name, one in sys.modules.items() if name.startswith("openenv")}
    monkeypatch.setattr(access, "sys", type(sys)("sys"))
    vars(access.sys).update(vars(sys), modules={**ours, "quiz": module})
    monkeypatch.setenv("OPENENV_ALLOW_ANONYMOUS", str(anonymous))
    # As under plain uvicorn, only the request says where it arrived. This client has no socket.
    client = TestClient(create_app(Environment, Action, Observation), base_url="http://192.0.2.1")
    assert client.get("/list_environments").status_code == (401 if needed else 200)
