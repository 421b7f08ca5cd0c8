"""Each guarantee, for whoever runs the tests, and where that is root, for an ordinary user too."""

import os
import shlex
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.copying.scripted import TARGET
from tests.sandbox.guarantees import VARIABLES, Guarantees
from tests.support.servers import ROOT, running_command, running_uvicorn

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux"),
]

NOBODY = 65534
SERVE = [sys.executable, "-m", "openenv", "serve", TARGET, "--port", "0"]


@pytest.fixture(scope="module")
def own_server():
    with running_command(SERVE, VARIABLES) as server:
        yield SimpleNamespace(url=server.url, port=server.port, uid=os.getuid(), token=None)


class TestAsThisUser(Guarantees):
    @pytest.fixture
    def served(self, own_server):
        return own_server


@pytest.mark.extended
class TestWithoutLandlocksScopes(TestAsThisUser):
    """Before Linux 6.12, only the filter and the supervisor guard signals and sockets."""

    preparation = "from openenv.sandbox import _landlock; _landlock.version = lambda: 4"


@pytest.mark.extended
class TestUnderPlainUvicorn:
    """There the server learns its port from a request, and sessions may share its process."""

    preparation = ""
    open_box, box = Guarantees.open_box, Guarantees.box
    test_the_port = Guarantees.test_the_servers_port_is_closed_even_with_the_network
    test_other_sessions = Guarantees.test_it_cannot_see_another_sessions_files

    @pytest.fixture(scope="class", params=["fork", "none"])
    @classmethod
    def served(cls, request):
        with running_uvicorn(TARGET, env={"OPENENV_ISOLATION": request.param}) as server:
            yield SimpleNamespace(url=server.url, port=server.port, token=None)


def as_nobody(command, scratch):
    """Python may be in root's home, so a private mount replaces each closed folder above it."""
    steps, opened = [], set()
    needed = sorted({Path(one).resolve() for one in (sys.base_prefix, sys.prefix, ROOT)})
    for number, path in enumerate(needed):
        closed = [one for one in reversed(path.parents) if not one.stat().st_mode & 0o001]
        if closed:
            held = scratch / str(number)
            held.mkdir()
            steps.insert(0, ["mount", "--bind", path, held])
            if closed[0] not in opened:
                steps.append(["mount", "-t", "tmpfs", "-o", "mode=755", "none", closed[0]])
                opened.add(closed[0])
            steps += [["mkdir", "-p", path], ["mount", "--bind", held, path]]
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    steps += [["cd", ROOT], ["exec", "setpriv", *user, *command]]
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return ["unshare", "--mount", "sh", "-c", script]


@pytest.mark.extended
class TestAsAnOrdinaryUser(Guarantees):
    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, tmp_path_factory):
        if os.getuid():
            pytest.skip("TestAsThisUser already runs as an ordinary user")
        with tempfile.TemporaryDirectory() as home:
            os.chown(home, NOBODY, NOBODY)
            command = as_nobody(SERVE, tmp_path_factory.mktemp("mounts"))
            with running_command(command, {**VARIABLES, "HOME": home, "TMPDIR": home}) as server:
                yield SimpleNamespace(url=server.url, port=server.port, uid=NOBODY, token=None)
