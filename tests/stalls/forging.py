"""Has workers name other processes as themselves, and checks that none of those is killed.

It refuses to run outside a PID namespace of its own, and names only processes that it started.
"""

import os
import subprocess
import sys

import psutil

from openenv import GenericEnvClient
from openenv.errors import SessionLost, StepTimeout
from tests.stalls.scripted import TARGET, run
from tests.support.servers import alive, running_server

FORGE = """
import gc
from openenv.core.worker.ipc.status_table import PID
from openenv.core.worker.loop import Worker
(worker,) = [one for one in gc.get_objects() if type(one) is Worker and one._runner.env is self]
worker._cells[PID] = float("{pid}")
{ending}
"""
#: Outlasts the step's limit, and exits once the front has given this worker up.
HANG = "import select; select.select([worker._binding.control.sock], [], []); os._exit(0)"


def main(isolation):
    assert os.getpid() == 1, "This must be the first process of a PID namespace."
    bystander = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with running_server(TARGET, "--step-timeout", "0.5", "--isolation", isolation) as server:
        neighbour = GenericEnvClient(server.url).sync()
        worker = neighbour.reset().observation["value"]
        spared = [bystander.pid, server.pid, worker, psutil.Process(worker).ppid()]
        attempts = [(bystander.pid, "os.abort()")]
        attempts += [
            (pid, HANG) for pid in ([*spared, "nan"] if isolation == "fork" else spared[:1])
        ]
        for pid, ending in attempts:
            with GenericEnvClient(server.url, message_timeout_s=60).sync() as env:
                try:
                    run(env, FORGE.format(pid=pid, ending=ending))
                except (SessionLost, StepTimeout):
                    assert all(map(alive, spared)), f"Naming {pid} killed one of {spared}"
                else:
                    raise AssertionError("The session should have ended.")
        assert run(neighbour, "value = os.getpid()") == worker
    print("all were spared")


if __name__ == "__main__":
    main(sys.argv[1])
