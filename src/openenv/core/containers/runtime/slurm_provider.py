"""Runs servers as Slurm jobs, or as steps of the job that this program is in."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from openenv.core.containers.failures import why_it_ended
from openenv.core.containers.images.project import ENV_IN_IMAGE
from openenv.core.containers.labels import current_owner, make_scratch, shared_scratch
from openenv.core.containers.runtime import _slurm, _slurm_keeper, _slurm_replica
from openenv.core.containers.runtime._managed import STOP_GRACE_S, ManagedRuntime, Replica
from openenv.core.containers.runtime._slurm import Job
from openenv.core.containers.runtime._slurm_replica import PLAN, Report, report_file
from openenv.core.containers.runtime._waiting import run_uninterrupted, wait_until_gone
from openenv.core.loading.builds import interpreter_of
from openenv.core.loading.own_python import split_python
from openenv.core.loading.targets import is_reference
from openenv.errors import ProviderError

_MAX_FAILED_STARTS = 3
_LEAST_OWNER_TIMEOUT_S = 5
#: Every user shares the controller, so it is asked less often the longer nothing changes.
_QUEUE_FRESH_S = (0.5, 15.0)
_QUIET_WAIT_S = 5.0


@dataclass
class _Run:
    """One submission of a replica: a job, or the ``srun`` of a step."""

    name: str
    job: Job | None = None
    step: subprocess.Popen[bytes] | None = None
    report: Report = field(default_factory=Report)
    failed_starts: int = 0


class SlurmProvider(ManagedRuntime):
    """Runs one job or step for each replica, behind a random token.

    The nodes must see this Python, the environment and ``work_dir`` at the same paths.

    Args:
        target: Anything that ``openenv serve`` takes. The default is the client's own environment.
            With ``image``, a folder is one in the image.
        image: An Apptainer image to run, in place of the code as installed.
        partition: The jobs' partition.
        account: The account that pays for them.
        time_limit: Minutes, a ``timedelta``, or Slurm's notation, such as ``"2:00:00"``.
        gpus: GPUs for each replica: a number, or a type and a number, such as ``"a100:2"``.
        steps: Whether to run in the allocation that this program is in. By default it does if
            there is one, unless ``partition``, ``account`` or ``--clusters`` is given.
        slurm_flags: More flags for ``sbatch`` or ``srun``, such as ``["--qos=long"]``.
        apptainer_flags: More flags for ``apptainer exec``, such as ``["--bind=/data"]``.
        work_dir: Where the replicas report. The default is ``~/.cache/openenv/slurm``.
        owner_timeout_s: Seconds after which a replica ends if this machine has gone silent.
        **options: ``replicas``, ``cpu_limit`` and ``memory_limit`` (for each replica),
            ``env_vars``, and ``start_timeout_s``, which includes the time in the queue (3600).

    Raises:
        ProviderError: An option is not valid.
    """

    _engine = "Slurm"
    _poll_s = 0.25

    def __init__(
        self,
        target: str | os.PathLike[str] | None = None,
        *,
        image: str | os.PathLike[str] | None = None,
        partition: str | None = None,
        account: str | None = None,
        time_limit: str | int | timedelta | None = None,
        gpus: int | str | None = None,
        steps: bool | None = None,
        slurm_flags: Sequence[str] | str = (),
        apptainer_flags: Sequence[str] | str = (),
        work_dir: str | os.PathLike[str] | None = None,
        owner_timeout_s: float = 300.0,
        **options: Any,
    ) -> None:
        super().__init__(target, **{"start_timeout_s": 3600.0, **options})
        placing = {"partition": partition, "account": account}
        self._flags = [f"--{name}={value}" for name, value in placing.items() if value]
        if steps and self._flags:
            raise ProviderError("Steps run in their job's partition and account. Leave those out.")
        self._steps = False if self._flags else steps
        if time_limit is not None:
            self._flags.append(_slurm.time_flag(time_limit))
        if gpus and not re.fullmatch(r"([\w.-]+:)?[1-9]\d*", str(gpus)):
            raise ProviderError(f"gpus must be a number, or written like 'a100:2', not {gpus!r}.")
        self._flags += [f"--gres=gpu:{gpus}"] if gpus else []
        self._flags += _words("slurm_flags", slurm_flags)
        if steps is None and any(re.match("-M|--clusters?(=|$)", one) for one in self._flags):
            self._steps = False
        self._apptainer_flags = ["--nv"] if gpus else []
        self._apptainer_flags += _words("apptainer_flags", apptainer_flags)
        if not isinstance(owner_timeout_s, int | float) or owner_timeout_s < _LEAST_OWNER_TIMEOUT_S:
            raise ProviderError(f"owner_timeout_s must be {_LEAST_OWNER_TIMEOUT_S} or more.")
        self._owner_timeout_s = owner_timeout_s
        self._image = image and os.fspath(image)
        self._work_dir = work_dir
        self._keeper: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None
        self._runs: list[_Run] = []
        self._clusters: set[str] = set()

    def start(
        self, port: int | None = None, env_vars: dict[str, str] | None = None, **kwargs: Any
    ) -> str:
        """Submit the replicas, wait until they listen, and return the first one's URL.

        Args:
            port: The first replica's port. The next ones count up from it. The default is any free
                ones.
            env_vars: Environment variables for the servers, added to the constructor's.
            **kwargs: ``replicas``, ``cpu_limit`` and ``memory_limit``, which override the
                constructor's. Any other gives a warning.

        Raises:
            ProviderError: It is already running, an option is not valid, or a replica did not
                start. What this call submitted is cancelled.
        """
        if self._image and not is_reference(str(self.default_target or "")):
            self.default_target = ENV_IN_IMAGE  # The client's folder is not the image's.
        return super().start(port, env_vars, **kwargs)

    def _create(self, subject: str, **_: Any) -> None:
        scancel = _slurm.command("scancel")
        self._allocation = os.environ.get("SLURM_JOB_ID") if self._steps is not False else None
        if self._steps and not self._allocation:
            raise ProviderError("steps=True needs a program that was started by sbatch or salloc.")
        if self._allocation:
            held = _slurm.queue(f"--jobs={self._allocation}", "--format=%N")
            if not held:
                raise ProviderError(f"SLURM_JOB_ID names job {self._allocation}, which has ended.")
            self._nodes = _slurm.run("scontrol", "show", "hostnames", held[0][0])
        if (own := split_python(subject)[1]) and not self._image:
            interpreter_of(own)  # Here, since the nodes share the cache and may have no network.
        self._require_token()
        plan = {
            "target": subject,
            "options": asdict(self._options),
            "image": self._image and _find_image(self._image),
            "apptainer_flags": self._apptainer_flags,
            "owner_timeout_s": self._owner_timeout_s,
        }
        parent = Path(self._work_dir or shared_scratch()).expanduser().resolve()
        if "\\" in str(parent):
            raise ProviderError(f"Slurm cannot write to {parent}. Give a work_dir with no \\.")
        parent.mkdir(parents=True, exist_ok=True)
        # Only this user can enter it. Slurm would keep a token that was in a script or a variable.
        folder = self._folder = make_scratch(parent)
        (folder / PLAN).write_text(json.dumps(plan))
        (folder / _slurm_keeper.HEARTBEAT).touch()
        self._name = f"{self._group}.{current_owner()}"
        cancel = [scancel, _slurm.mine(), f"--name={self._name}"]
        keeper = [sys.executable, "-I", "-S", _slurm_keeper.__file__, str(os.getpid()), str(folder)]
        self._keeper = _detached([*keeper, *cancel], subprocess.DEVNULL)
        self._changed_at = self._asked_at = self._submitted_at = time.monotonic()
        self._told: set[str] = set()
        for index in range(self._options.replicas):
            self._runs.append(self._submit(index))

    def _submit(self, index: int) -> _Run:
        assert self._folder is not None
        run, options = _Run(f"{index}-{secrets.token_hex(4)}"), self._options
        output = self._folder / f"{run.name}.log"
        flags = ["--nodes=1", "--ntasks=1", "--export=ALL"]
        flags += [f"--cpus-per-task={math.ceil(options.cpus)}"] if options.cpus else []
        flags += [f"--mem={math.ceil(options.memory / 2**20)}M"] if options.memory else []
        ours = [*self._flags, f"--job-name={self._name}"]
        replica = [sys.executable, "-m", _slurm_replica.__name__, str(self._folder)]
        replica += [str(index), run.name]
        self._changed_at = time.monotonic()
        if self._allocation:
            node = self._nodes[index % len(self._nodes)]
            flags += [f"--jobid={self._allocation}", f"--nodelist={node}", "--overlap"]
            with output.open("ab") as log:
                run.step = _detached([_slurm.command("srun"), *flags, *ours, *replica], log)
            return run
        flags += ["--requeue", "--open-mode=append", f"--output={str(output).replace('%', '%%')}"]
        script = f"#!/bin/sh\nexec {shlex.join(replica)}\n"
        said = run_uninterrupted(_slurm.run, "sbatch", *flags, *ours, "--parsable", stdin=script)
        number, _, cluster = said[-1].partition(";")
        run.job = Job(number, "PENDING", cluster=cluster)
        self._clusters.add(cluster)
        if cluster:
            (self._folder / f"{_slurm_keeper.CLUSTER}{cluster}").touch()
        return run

    def _replicas(self) -> list[Replica]:
        assert self._folder is not None
        # Ends are looked for first, so that the last report of whatever has ended is read too.
        if not self._allocation:
            self._read_queue()
        for step in (run.step for run in self._runs if run.step):
            step.poll()
        reported = set(self._folder.iterdir())  # Listing it also makes NFS look again.
        for run in self._runs:
            if (file := report_file(self._folder, run.name)) in reported:
                with suppress(OSError, ValueError):
                    report = Report(**json.loads(file.read_bytes()))
                    if report.failure != run.report.failure:
                        self._changed_at = time.monotonic()
                    run.report = report
        for index, run in enumerate(self._runs):
            if run.job and run.job.state in _slurm.TAKEN_AWAY:  # This cluster does not requeue.
                self._runs[index] = self._submit(index)
        return [self._describe(str(index), run) for index, run in enumerate(self._runs)]

    def _read_queue(self) -> None:
        least, most = _QUEUE_FRESH_S
        now = time.monotonic()
        if now - self._asked_at < min(most, least + (now - self._changed_at) / 10):
            return
        try:
            listed = _slurm.jobs(self._name, self._clusters)
        except ProviderError as error:  # Jobs outlive a controller that is busy or restarting.
            self._tell("no answer", f"The jobs' states are not known. {error}")
            return
        finally:
            self._asked_at = time.monotonic()
        for run in self._runs:
            assert run.job is not None
            # Slurm forgets a job some minutes after its end.
            ended = run.job.state if run.job.state in _slurm.ENDINGS else "COMPLETED"
            job = listed.get((run.job.cluster, run.job.id)) or replace(run.job, state=ended)
            if job.state != run.job.state:
                self._changed_at = now
            else:
                job = replace(job, since=run.job.since)
            # Its clients learn only that their server is gone.
            if job.state in _slurm.ENDINGS and run.report.url:
                self._tell(job.id, f"Slurm's job {job.id} {_slurm.ENDINGS[job.state]}")
            run.job = job
            if job.state == "PENDING" and now - self._submitted_at > _QUIET_WAIT_S:
                self._tell(job.reason, f"Slurm's {job.why_it_waits()}.")

    def _tell(self, topic: str, message: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            logging.getLogger("openenv").warning("%s", message)

    def _describe(self, name: str, run: _Run) -> Replica:
        report, job = run.report, run.job
        if job and job.restarts > report.restarts:
            report = Report()  # It is from before the job was requeued.
        if run.step and (code := run.step.returncode) is not None:
            return Replica(
                name,
                failure=report.failure
                or self._unreported(f"Its step exited with code {code}.", run),
            )
        if job and job.state in _slurm.ENDINGS:
            ending = f"Job {job.id} {_slurm.ENDINGS[job.state]}"
            if job.state in ("COMPLETED", "FAILED"):
                ending = report.failure or self._unreported(ending, run)
            return Replica(name, failure=ending)
        if job and job.never_starts():
            return Replica(name, failure=f"Slurm's {job.why_it_waits()}.")
        if report.failure:  # Whether it comes back is known only once Slurm has dealt with it.
            return Replica(name, status="its job is ending")
        if job and job.state == "PENDING" and not report.url:
            return Replica(name, status=job.why_it_waits())
        if job and job.state not in ("PENDING", "RUNNING"):
            return Replica(name, status=f"job {job.id} is {job.state}")
        return Replica(name, report.url)

    def _unreported(self, ending: str, run: _Run) -> str:
        if run.report != Report():
            return ending
        assert self._folder is not None
        return (
            f"{ending} Unless its log says why, check that the nodes see {sys.executable} and "
            f"work_dir, {self._folder.parent}."
        )

    def _revive(self, replica: Replica) -> None:
        index = int(replica.name)
        ended = self._runs[index]
        failed = 0 if ended.report.url else ended.failed_starts + 1
        if failed >= _MAX_FAILED_STARTS or (ended.job and ended.job.never_starts()):
            raise ProviderError(why_it_ended(replica.failure or "", self._last_lines(replica)))
        self._runs[index] = self._submit(index)
        self._runs[index].failed_starts = failed

    def _log(self, replica: Replica) -> str:
        assert self._folder is not None
        run = self._runs[int(replica.name)]
        from_slurm = self._folder / f"{run.name}.log"
        return run.report.log + (
            from_slurm.read_text(errors="replace") if from_slurm.exists() else ""
        )

    def _remove(self) -> None:
        if self._folder is None:
            return
        (self._folder / _slurm_keeper.HEARTBEAT).unlink(missing_ok=True)
        deadline = time.monotonic() + STOP_GRACE_S + 1
        for step in (run.step for run in self._runs if run.step):
            with suppress(subprocess.TimeoutExpired):
                step.wait(max(0, deadline - time.monotonic()))
            step.terminate()  # srun then kills its step.
            step.wait()
        if self._keeper and not self._allocation:
            for cluster in self._clusters or {""}:
                _slurm.run("scancel", *_slurm.on(cluster), _slurm.mine(), f"--name={self._name}")
            with suppress(TimeoutError):  # A node's epilog can hold a cancelled job for minutes.
                wait_until_gone(self._queued, every_s=0.5)
        if self._keeper:
            self._keeper.kill()
            self._keeper.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder, self._keeper, self._runs, self._clusters = None, None, [], set()

    def _queued(self) -> bool:
        listed = _slurm.jobs(self._name, self._clusters or {""})
        return any(job.state not in _slurm.ENDINGS for job in listed.values())


def _detached(command: list[str], output: Any) -> subprocess.Popen[bytes]:
    """Start a process that interrupting a notebook's cell does not reach."""
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=_slurm.variables(),
        start_new_session=True,
    )


def _words(option: str, flags: Sequence[str] | str) -> list[str]:
    try:
        words = shlex.split(flags) if isinstance(flags, str) else [str(one) for one in flags]
    except (TypeError, ValueError) as error:
        raise ProviderError(f"{option} must be a list of flags: {error}.") from None
    if words and not words[0].startswith("-"):
        raise ProviderError(f"{option} must begin with a flag, not {words[0]!r}.")
    return words


def _find_image(image: str) -> str:
    if "://" in image:
        return image
    if not (path := Path(image).expanduser().resolve()).exists():
        raise ProviderError(
            f"There is no image at {path}. Build it with `openenv build --apptainer TARGET`."
        )
    return str(path)
