import subprocess
import sys

import pytest

from openenv import GenericEnvClient
from tests.copying.scripted import TARGET
from tests.support.servers import running_command

_NO_MOUNTS = 'echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"'
#: How to start a server with other rights. Each is a user namespace, so the limit is its own.
RIGHTS = {
    "ours": [],
    "ordinary user": ["unshare", "--map-user=1000", "--map-group=1000"],
    "no mounts": ["unshare", "--map-root-user", "sh", "-c", _NO_MOUNTS, "sh"],
}


@pytest.fixture(scope="session")
def servers(tmp_path_factory, request):
    """Return a function that gives the one server with some rights."""
    started = {}

    def server_with(rights):
        if rights not in started:
            if rights != "ours" and subprocess.run([*RIGHTS[rights], "true"]).returncode:
                pytest.skip("This system allows no user namespaces.")
            folder = tmp_path_factory.mktemp("t")
            command = [sys.executable, "-m", "openenv", "serve", TARGET, "--port", "0"]
            command += ["--max-copy-mb", "64"]
            running = running_command([*RIGHTS[rights], *command], {"TMPDIR": str(folder)})
            started[rights] = running.__enter__()
            started[rights].folder = folder
            request.addfinalizer(lambda: running.__exit__(None, None, None))
        return started[rights]

    return server_with


@pytest.fixture
def rights():
    return "ours"


@pytest.fixture
def server(servers, rights):
    return servers(rights)


@pytest.fixture
def env(server):
    with GenericEnvClient(server.url, message_timeout_s=60).sync() as env:
        env.reset()
        yield env


@pytest.fixture
def mounts(rights):
    """Skip a test of temporary files where the kernel allows no private mount."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("This system allows no private mounts.")
