import contextlib
import os

import pytest

from tests.support.servers import ROOT, running_server


@pytest.fixture(scope="session")
def server_of(tmp_path_factory):
    """Return a function that gives a target's server, which starts on first use."""
    servers = {}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with contextlib.ExitStack() as stack:

        def server(target):
            if target not in servers:
                folder = tmp_path_factory.mktemp("server")  # MuJoCo writes a log where it runs.
                running = running_server(target, env={"PYTHONPATH": path}, cwd=folder)
                servers[target] = stack.enter_context(running)
            return servers[target]

        yield server
