import json
import os
import subprocess
import sys

import pytest

from tests.support.reference import QUIET, reference_python
from tests.support.servers import ROOT, running_server


@pytest.fixture(scope="session")
def reference():
    """Call ``module:function`` of the programs in OpenEnv 0.10.0's interpreter."""
    with subprocess.Popen(
        [reference_python(), "-m", "tests.compat.programs.remote"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env={**os.environ, **QUIET},
    ) as process:

        def call(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply["value"]

        version, path = call("remote:identify")
        assert version == "0.10.0" and "site-packages" in path
        yield call
        process.kill()


@pytest.fixture(scope="session")
def generated(reference, tmp_path_factory):
    """A project from OpenEnv's own ``openenv init``, which both interpreters can import."""
    parent = tmp_path_factory.mktemp("generated")
    status, output = reference("remote:command", "init", "parrot_env", "--output-dir", parent)
    assert status == 0, output
    reference("remote:add_path", parent)
    sys.path.append(str(parent))
    yield parent / "parrot_env"
    sys.path.remove(str(parent))


@pytest.fixture(scope="session")
def chess():
    with running_server("chess_env", "--mcp-allow", "state,seed,fen") as server:
        yield server.url


@pytest.fixture(scope="session")
def shelf():
    with running_server("tests.compat.programs.tool_env:app") as server:
        yield server.url
