"""Slurm as the test rig cannot be: with two clusters, and with QOS limits.

The stand-ins print what sbatch.c and squeue.c do, with the reasons of job_state_reason.c.
"""

import os
import subprocess
import sys

import pytest

from openenv.core.containers.runtime import SlurmProvider
from openenv.core.containers.runtime._slurm import Job
from openenv.errors import ProviderError
from tests.providers.support import PROBE, write_files
from tests.support.servers import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Slurm needs Linux")

#: Each cluster's queue is a file, and no job ever starts.
PREAMBLE = """#!/bin/sh
cd "$(dirname "$0")"; cluster=
for flag; do case $flag in --clusters=*) cluster=${flag#*=};; esac; done
"""
COMMANDS = {
    "sbatch": 'echo "812|PENDING|0|$REASON|a|" >"queue$cluster"; echo "812${cluster:+;$cluster}"',
    "squeue": 'cat "queue$cluster" 2>/dev/null; true',
    "scancel": 'rm -f "queue$cluster"',
}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "bin", {k: PREAMBLE + v for k, v in COMMANDS.items()})
    for command in folder.iterdir():
        command.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")  # A step of this job would be on the wrong cluster.
    return folder


def test_a_job_is_followed_and_cancelled_on_the_cluster_that_took_it(slurm, monkeypatch):
    monkeypatch.setenv("REASON", "QOSMinGRES")
    with pytest.raises(ProviderError, match=r"job 812 is waiting \(QOSMinGRES\)") as raised:
        SlurmProvider(PROBE, slurm_flags=["--clusters=other"], start_timeout_s=60).start()
    assert not isinstance(raised.value, TimeoutError)
    assert not list(slurm.glob("queue*"))


def test_a_killed_programs_job_is_cancelled_there_too(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("REASON", "Priority")
    code = "from openenv.core.containers.runtime import SlurmProvider as P; "
    code += f"P({str(PROBE)!r}, slurm_flags='--clusters=other').start()"
    with subprocess.Popen([sys.executable, "-c", code]) as owner:
        try:
            wait_until(lambda: list(tmp_path.rglob("cluster-other")))
            assert (slurm / "queueother").exists()
        finally:
            owner.kill()
    wait_until(lambda: not (slurm / "queueother").exists())


LASTING = """BadConstraints QOSMinGRES QOSMaxCpuPerNode QOSMaxGRESPerNode MaxMemPerLimit
QOSMinCpuNotSatisfied QOSMinMemory QOSMaxMemoryPerNode AssocMaxCpuPerNode ReservationDeleted"""
PASSING = """Resources QOSMaxNodePerUserLimit QOSGrpNodeLimit MaxNodePerAccount QOSMaxGRESPerUser
AssocGrpCpuLimit MaxCpuRunMinsPerUser"""


@pytest.mark.parametrize("reason", [*LASTING.split(), *PASSING.split()])
def test_only_a_reason_that_waiting_cannot_end_is_an_error(reason):
    job = Job("812", "PENDING", reason=reason, partitions="main")
    assert job.never_starts() == (reason in LASTING.split())
    assert "man squeue" not in job.why_it_waits()
