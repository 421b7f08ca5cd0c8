"""The template that `openenv serve` copies from itself, and when it starts a fresh one instead."""

import os
import subprocess
import sys

import psutil
import pytest

import openenv
from openenv.core import GenericEnvClient
from tests.support.servers import alive, running_command, wait_until

pytestmark = pytest.mark.extended

APP = """
import os, resource
{first}
from openenv.core.env_server import Action, Environment, Observation, create_app

class Probe(Environment):
    def reset(self):
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return Observation(metadata=dict(pid=os.getpid(), files=files, names=list(os.environ)))

    def step(self, action):
        return Observation()

app = create_app(Probe, Action, Observation)
"""
SERVE = [sys.executable, "-m", "openenv", "serve", "probe:app", "--port", "0"]


def serve(folder, *flags, first="", env=None, shell='exec "$@"'):
    (folder / "probe.py").write_text(APP.format(first=first))
    return running_command(["sh", "-c", shell, "sh", *SERVE, *flags], env, folder)


def test_the_copy_is_the_template_and_may_open_as_many_files_as_the_front(tmp_path):
    with serve(tmp_path, first="import gymnasium", shell='ulimit -Sn 256; exec "$@"') as server:
        with GenericEnvClient(server.url) as env:
            seen = env.reset().metadata
            front, worker = psutil.Process(server.pid), psutil.Process(seen["pid"])
            assert " ".join(worker.cmdline()).strip() == "python openenv.core.workers"
            assert front.children() == [worker.parent()]
            assert seen["files"] == front.rlimit(psutil.RLIMIT_NOFILE)[0] > 256


def test_the_private_server_of_make_imports_its_environment_once():
    before = set(psutil.Process().children(recursive=True))
    with openenv.make("gym:CartPole-v1") as env:
        env.reset()
        started = set(psutil.Process().children(recursive=True)) - before
        names = [" ".join(one.cmdline()) for one in started if alive(one.pid)]
    assert any("openenv.core.workers" in name for name in names)
    assert not any("template.boot" in name for name in names)


def test_a_token_that_is_given_as_a_flag_gets_a_fresh_template(tmp_path):
    with serve(tmp_path, "--token", "open-sesame") as server:
        (template,) = psutil.Process(server.pid).children()
        assert "template.boot" in " ".join(template.cmdline())


def test_a_variable_that_the_app_sets_is_there_before_numpy_loads(tmp_path):
    with serve(tmp_path, first="os.environ['OPENBLAS_NUM_THREADS'] = '1'") as server:
        with GenericEnvClient(server.url) as env:
            worker = psutil.Process(env.reset().metadata["pid"])
            assert worker.environ()["OPENBLAS_NUM_THREADS"] == "1"
            assert psutil.Process(server.pid).children() == [worker.parent()]


def test_sessions_do_not_inherit_the_token(tmp_path):
    with serve(tmp_path, env={"OPENENV_TOKEN": "open-sesame"}) as server:
        with GenericEnvClient(server.url, token="open-sesame") as env:
            seen = env.reset().metadata
            assert "OPENENV_TOKEN" not in [*seen["names"], *psutil.Process(seen["pid"]).environ()]


def test_sessions_do_not_inherit_the_launchers_descriptors(tmp_path):
    with serve(tmp_path, shell='exec "$@" 9>lock') as server, GenericEnvClient(server.url) as env:
        for pid, holds in ((server.pid, True), (env.reset().metadata["pid"], False)):
            paths = [file.path for file in psutil.Process(pid).open_files()]
            assert (str(tmp_path / "lock") in paths) == holds


def test_standard_input_may_be_closed(tmp_path):
    with serve(tmp_path, shell='exec "$@" <&-') as server, GenericEnvClient(server.url) as env:
        assert env.reset().metadata["pid"] != server.pid


def test_a_server_with_no_workers_keeps_no_copy(tmp_path):
    with serve(tmp_path, "--isolation", "none") as server:
        assert server.descendants() == []


@pytest.mark.parametrize("ending", ["raise ValueError", "os.kill(os.getpid(), 9)"])
def test_the_copy_ends_with_a_command_that_fails(tmp_path, ending):
    report = "import psutil; print(psutil.Process().children()[0].pid, flush=True)"
    # The command configures uvicorn after it has made the copy, and before it uses it.
    first = f"import uvicorn\ndef fail(*args, **options): {report}; {ending}\nuvicorn.Config = fail"
    (tmp_path / "probe.py").write_text(APP.format(first=first))
    env = {**os.environ, "PYTHONHASHSEED": "0"}
    result = subprocess.run(SERVE, cwd=tmp_path, env=env, capture_output=True, timeout=60)
    assert result.returncode != 0
    wait_until(lambda: not alive(int(result.stdout)))


REAPER = """
import contextlib
from os import *
own, reaped = spawnlp(P_NOWAIT, "true", "true"), []
with contextlib.suppress(ChildProcessError):
    while True:
        reaped.append({call}[0])
assert reaped == [own]
"""


@pytest.mark.parametrize(
    "call", ["wait()", "wait3(0)", "waitpid(-1, 0)", "wait4(-1, 0)", "waitid(P_ALL, 0, WEXITED)"]
)
def test_an_import_that_waits_for_all_its_children_finds_only_its_own(tmp_path, call):
    with serve(tmp_path, first=REAPER.format(call=call)) as server:
        with GenericEnvClient(server.url) as env:
            assert env.reset().metadata["pid"] != server.pid


def test_an_import_that_waits_for_one_child_keeps_the_copy(tmp_path):
    with serve(tmp_path, first="import subprocess; subprocess.run(['true'])") as server:
        with GenericEnvClient(server.url) as env:
            worker = psutil.Process(env.reset().metadata["pid"])
            assert " ".join(worker.cmdline()).strip() == "python openenv.core.workers"


def test_an_import_that_leaves_a_child_running_gets_a_fresh_template(tmp_path):
    first = "import subprocess; helper = subprocess.Popen(['sleep', '5'])"
    with serve(tmp_path, first=first) as server, GenericEnvClient(server.url) as env:
        template = psutil.Process(env.reset().metadata["pid"]).parent()
        assert "sleep" in [child.name() for child in template.children()]
