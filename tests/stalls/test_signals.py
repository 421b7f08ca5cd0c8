"""Only a process that the kernel says is ours is signalled."""

import subprocess
import sys

import pytest

from tests.support.servers import ROOT

NAMESPACE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.extended
@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_a_wrong_id_in_shared_memory_kills_no_other_process(isolation):
    if subprocess.run([*NAMESPACE, "true"]).returncode:
        pytest.skip("This machine allows no PID namespace.")
    command = [*NAMESPACE, sys.executable, "-m", "tests.stalls.forging", isolation]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.stdout.endswith("all were spared\n"), done.stderr
