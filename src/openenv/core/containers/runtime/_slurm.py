"""Slurm's commands, and what its states and reasons mean."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from math import ceil

from openenv.errors import ProviderError

_COMMAND_TIMEOUT_S = 120
#: The others describe the caller's own job, and would be taken as a request for the new one.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}")

#: The cluster took the job away, through no fault of the job's.
TAKEN_AWAY = ("PREEMPTED", "NODE_FAIL", "BOOT_FAIL")
ENDINGS = {
    "CANCELLED": "was cancelled.",
    "COMPLETED": "ended.",
    "DEADLINE": "could not start before its deadline.",
    "FAILED": "failed.",
    "OUT_OF_MEMORY": "ran out of memory. Raise memory_limit.",
    "TIMEOUT": "reached its time limit. Raise time_limit.",
    **dict.fromkeys(TAKEN_AWAY, "lost its node."),
}
_WAITS = {
    "None|SchedDefer": "the scheduler has not looked at it yet",
    "Resources": "no node has room for it yet",
    "Priority": "other jobs are ahead of it",
    "BeginTime": "it was requeued, or may not begin yet",
    "Dependency": "it waits for another job",
    "JobHeld.*|JobHoldMaxRequeue|.*held": "it is held; `scontrol release` lets it go",
    "ReqNodeNotAvail.*|PartitionNodeLimit|Nodes required.*": "its nodes are down or reserved",
    "PartitionDown|PartitionInactive": "its partition runs no jobs now",
    "(QOS|Assoc).*|Max.*Per(Account|User)": "you or your account have reached a limit",
}
_LASTING_WAITS = {
    "PartitionTimeLimit|.*MaxWallDurationPerJobLimit": "time_limit is over what is allowed",
    ".*PerJob(Limit)?": "it asks for more than one job may have",
    "(QOS|Assoc)Max.*PerNode": "it asks for more than a job may have on one node",
    "MaxMemPerLimit": "memory_limit is over what its partition allows for a core or a node",
    "QOSMin.*": "it asks for less than its QOS requires, such as no GPU",
    "BadConstraints": "no node has what it asks for",
    "ReservationDeleted": "its reservation is gone",
    "PartitionConfig": "its partition does not allow what it asks for",
    "InvalidAccount|AccountNotAllowed": "its account may not run there",
    "InvalidQOS|QOSNotAllowed": "its QOS may not run there",
    "DependencyNeverSatisfied": "the job that it waits for has failed",
}
# A new job has PartitionConfig for any of its partition's limits, passing ones too, until the
# scheduler gives the exact reason. This is Slurm's default sched_interval.
_SCHEDULER_PASS_S = 60.0


@dataclass(frozen=True)
class Job:
    """A job as ``squeue`` lists it."""

    id: str
    state: str
    restarts: int = 0
    reason: str = "None"
    partitions: str = ""
    #: Where ``--clusters`` sent it, or "" for this cluster.
    cluster: str = ""
    #: When it was first seen in this state.
    since: float = field(default_factory=time.monotonic)

    def why_it_waits(self) -> str:
        """Put ``reason`` in words."""
        words = _meaning(self.reason, _LASTING_WAITS | _WAITS) or "see `man squeue`"
        return f"job {self.id} is waiting ({self.reason}): {words}"

    def never_starts(self) -> bool:
        """Whether it will wait until someone changes it."""
        if self.reason == "PartitionConfig" and time.monotonic() - self.since < _SCHEDULER_PASS_S:
            return False
        # Of several partitions, the reason may hold for only one.
        alone = self.state == "PENDING" and "," not in self.partitions
        return alone and bool(_meaning(self.reason, _LASTING_WAITS))


def _meaning(reason: str, meanings: dict[str, str]) -> str | None:
    return next((words for kind, words in meanings.items() if re.fullmatch(kind, reason)), None)


def command(name: str) -> str:
    """Return the path of one of Slurm's commands."""
    if not (path := shutil.which(name)):
        raise ProviderError(
            f"Slurm's {name} is not on PATH. Run this on the cluster, or use .local() here."
        )
    return path


def variables() -> dict[str, str]:
    """Return this program's variables, as Slurm's commands and so the jobs should have them."""
    # SQUEUE_* and the like are a user's filters, which would hide our jobs from us.
    dropped = ("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "OPENENV_TOKEN")
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_VARIABLES or not name.startswith(dropped)
    }


def run(name: str, *arguments: str, stdin: str = "") -> list[str]:
    """Run one of Slurm's commands, and return the lines that it printed."""
    try:
        done = subprocess.run(
            [command(name), *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env=variables(),
            timeout=_COMMAND_TIMEOUT_S,
            start_new_session=True,  # Ctrl-C must not cut a submission short.
        )
    except subprocess.TimeoutExpired:
        raise ProviderError(f"Slurm's {name} gave no answer in {_COMMAND_TIMEOUT_S} s.") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise ProviderError(f"Slurm refused: {said.replace(f'{name}: error: ', '')}")
    return done.stdout.decode(errors="replace").splitlines()


def mine() -> str:
    """Return the flag that selects this user's jobs."""
    return f"--user={os.getuid()}"


def queue(*arguments: str) -> list[list[str]]:
    """Return the rows of ``squeue``, for a format that has ``|`` between its columns."""
    return [line.split("|") for line in run("squeue", "--noheader", "--all", mine(), *arguments)]


def on(cluster: str) -> list[str]:
    """Return the flags that take a command to a ``Job``'s cluster."""
    return [f"--clusters={cluster}"] if cluster else []


def jobs(name: str, clusters: Iterable[str]) -> dict[tuple[str, str], Job]:
    """Return the jobs of that name by cluster and id, with those that ended in the last minutes."""
    columns = "--Format=JobID:|,State:|,RestartCnt:|,Reason:|,Partition:|"
    return {
        (cluster, row[0]): Job(row[0], row[1], int(row[2]), row[3], row[4], cluster)
        for cluster in clusters
        for row in queue(*on(cluster), "--states=all", f"--name={name}", columns)
    }


def time_flag(limit: str | int | timedelta) -> str:
    """Return the flag for a limit in minutes, in Slurm's own notation, or as a ``timedelta``."""
    text = str(ceil(limit.total_seconds() / 60) if isinstance(limit, timedelta) else limit).strip()
    if not _TIME.fullmatch(text) or not text.strip("0:-"):
        raise ProviderError(
            f"time_limit must be minutes, or written like '2:00:00' or '1-12', not {limit!r}."
        )
    return f"--time={text}"
