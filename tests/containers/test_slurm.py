"""What is particular to Slurm, on the rig's two nodes."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

import openenv as library
from atari_env import AtariEnv
from atari_env.server.atari_environment import AtariEnvironment
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import SlurmProvider
from openenv.errors import ProviderError, Unauthorized
from tests.containers import engines
from tests.containers.engines import slurm
from tests.containers.test_every_provider import AWKWARD_TEXT, play
from tests.providers.support import (
    PROBE,
    ask,
    await_playing,
    eventually,
    marked_processes,
    openenv,
    owner_program,
    start_probe,
    where,
)

NODES = {"10.77.0.11", "10.77.0.12"}


@pytest.fixture(autouse=True, scope="module")
def cluster():
    engines.require("slurm")


def jobs(columns="%i"):
    return slurm("squeue", "-h", "-o", columns)


def test_a_job_has_what_was_asked_for_and_its_token_is_nowhere_in_sight(tmp_path, monkeypatch):
    awkward = tmp_path / 'it\'s "$(touch ran)" `touch ran`; %j é\n#SBATCH --hold'
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    provider = SlurmProvider(
        shutil.copytree(PROBE, awkward / "env"),
        replicas=2,
        partition="main",
        account="lab;$(touch${ifs}ran)",
        time_limit="1:30:00",
        gpus=1,
        memory_limit="500m",
        slurm_flags=["--comment", "a b"],
        work_dir=awkward,
    )
    with start_probe(provider) as env:
        monkeypatch.delenv("SQUEUE_PARTITION")
        env.reset()
        assert ask(env, "variable", "CUDA_VISIBLE_DEVICES") == "0"
        assert {urlsplit(url).hostname for url in provider.endpoints()} == NODES
        asked = "main lab;$(touch${ifs}ran) 1:30:00 gres:gpu:1 500M a b"
        assert jobs("%P %a %l %b %m %k") == [asked] * 2
        in_sight = [str(one.info) for one in psutil.process_iter(["cmdline"])]
        in_sight += slurm("scontrol", "show", "job")
        # The controller keeps each job's script and variables.
        state = Path("/run/slurm/controller")
        kept = [path for job in jobs() for path in state.glob(f"hash.*/job.{job}/*")]
        assert {path.name for path in kept} == {"script", "environment"}
        in_sight += [path.read_text(errors="replace") for path in kept]
        assert provider.token not in "".join(in_sight)
        (folder,) = awkward.glob("openenv-scratch.*")
        assert folder.stat().st_mode & 0o777 == 0o700
        assert len(list(folder.glob("*.log"))) == 2
    assert not folder.exists() and not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"partition": "nowhere"}, "Slurm refused: invalid partition"),
        ({"gpus": 9}, "Slurm refused.*node configuration is not available"),
        ({"time_limit": 121}, r"job \d+ is waiting \(PartitionTimeLimit\): time_limit is over"),
        ({"image": "none.sif"}, "no image at.*openenv build --apptainer"),
        ({"steps": True}, "started by sbatch or salloc"),
    ],
)
def test_what_can_never_start_is_refused_at_once(options, why):
    with pytest.raises(ProviderError, match=why) as raised:
        SlurmProvider(PROBE, start_timeout_s=120, **options).start()
    assert not isinstance(raised.value, TimeoutError)


def test_a_vague_reason_is_final_only_once_the_scheduler_has_had_its_turn(monkeypatch):
    too_large = {"slurm_flags": "--cpus-per-task=9"}
    with pytest.raises(TimeoutError, match="PartitionConfig"):
        SlurmProvider(PROBE, start_timeout_s=3, **too_large).start()
    monkeypatch.setattr("openenv.core.containers.runtime._slurm._SCHEDULER_PASS_S", 3)
    with pytest.raises(ProviderError, match=r"PartitionConfig\): its partition does") as raised:
        SlurmProvider(PROBE, start_timeout_s=60, **too_large).start()
    assert not isinstance(raised.value, TimeoutError)


def test_it_says_why_a_job_waits(caplog, monkeypatch):
    monkeypatch.setattr("openenv.core.containers.runtime.slurm_provider._QUIET_WAIT_S", 0)
    provider = SlurmProvider(PROBE, slurm_flags="--hold", start_timeout_s=2)
    with pytest.raises(TimeoutError, match=r"is waiting \(JobHeld\w+\): it is held"):
        provider.start()
    assert caplog.text.count("it is held") == 1


def test_an_episode_outlives_a_requeue_and_a_cancellation(leftovers, caplog):
    here = AtariEnvironment()
    expected = play(here.reset, here.step, seed=7)
    provider = SlurmProvider(env_vars=leftovers.env_vars)
    faults = {40: ["scontrol", "requeue"], 80: ["scancel"]}
    counter, runs = itertools.count(), []

    def note_the_run():
        (job,) = slurm("squeue", "-h", "-t", "running", "-O", "JobID,RestartCnt")
        runs.append((*job.split(), *provider.endpoints()))

    def step(action):
        if fault := faults.get(next(counter)):
            note_the_run()
            slurm(*fault, runs[-1][0])
            eventually(lambda: not marked_processes(leftovers.env_vars["PROBE_MARK"]))
        return env.step(action).observation

    with AtariEnv.local(provider=provider, recover=True).sync() as env:
        assert play(lambda **options: env.reset(**options).observation, step, seed=7) == expected
        note_the_run()
    numbers, restarts, _ = zip(*runs, strict=True)
    assert numbers[0] == numbers[1] != numbers[2] and restarts == ("0", "1", "0")
    assert f"job {numbers[0]} was cancelled" in caplog.text


def test_a_preempted_replica_rejoins_the_pool(leftovers, monkeypatch):
    for name in (
        "http_proxy",
        "https_proxy",
        "all_proxy",
    ):  # A cluster's, which is for the outside.
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    provider = SlurmProvider(PROBE, env_vars=leftovers.env_vars)
    with start_probe(provider) as env:
        place, before = where(env), jobs()
        slurm("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
        assert slurm("squeue", "-h", "-t", "all", "-j", *before, "-o", "%T") == ["PREEMPTED"]
        eventually(lambda: provider.endpoints() and jobs("%T") == ["RUNNING"])
        with env.new_session() as other:
            assert where(other) != place


_IN_AN_ALLOCATION = """
import json, subprocess
from openenv.core.containers.runtime import SlurmProvider
from tests.providers.support import PROBE, eventually, start_probe, where

def listed(*flags):
    return subprocess.check_output(["squeue", "-h", "-o", "%j", *flags], text=True).split()

with start_probe(SlurmProvider(PROBE, replicas=2, cpu_limit=1)) as env, env.new_session() as other:
    during = [where(env), where(other)], listed(), listed("--steps")
eventually(lambda: not any(name.startswith("openenv-") for name in listed("--steps")))
print(json.dumps(during))
"""


def test_in_an_allocation_replicas_are_its_steps():
    # Under srun, the program also has the variables of a step that holds only one of the nodes.
    holding = ["salloc", "-N2", "-J", "trainer", "srun", "-N1", "-n1", "--mem=100"]
    places, listed, steps = json.loads(slurm(*holding, sys.executable, "-c", _IN_AN_ALLOCATION)[-1])
    assert sorted(place.partition(":")[0] for place in places) == ["cpu1", "cpu2"]
    assert listed == ["trainer"]
    assert sum(name.startswith("openenv-") for name in steps) == 2
    eventually(lambda: not jobs())


def lose_the_machine(owner):
    """End a program and its keeper together, as a power cut would."""
    owner.send_signal(signal.SIGSTOP)
    for child in psutil.Process(owner.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    owner.kill()
    owner.wait()


def test_jobs_end_by_themselves_when_their_owners_machine_is_gone(leftovers):
    with owner_program(f"SlurmProvider({str(PROBE)!r}, owner_timeout_s=5)", {}) as owner:
        await_playing(owner)
        lose_the_machine(owner)
    eventually(lambda: not jobs())
    assert "Removed folder" in openenv("clean").stdout


def test_clean_cancels_our_waiting_jobs_and_no_others():
    (other,) = slurm("sbatch", "--parsable", "--hold", "-J", "openenv-mine", "--wrap", "true")
    with owner_program(f"SlurmProvider({str(PROBE)!r}, slurm_flags='--hold')", {}) as owner:
        (ours,) = eventually(lambda: set(jobs()) - {other})
        lose_the_machine(owner)
    assert f"Would remove job {ours}" in openenv("clean", "--dry-run").stdout
    assert f"Removed job {ours}" in openenv("clean").stdout
    assert jobs() == [other]
    slurm("scancel", other)


def test_one_argument_moves_a_vector_and_an_evaluation_to_the_cluster(tmp_path):
    def observations(**where):
        envs = library.make_vec("gym:CartPole-v1", 4, **where)
        try:
            seen = [envs.reset(seed=3)[0]]
            seen += [envs.step(np.arange(4) % 2)[0] for _ in range(30)]
            return np.array(seen), jobs("%N")
        finally:
            envs.close()

    there, nodes = observations(provider=SlurmProvider(replicas=2))
    assert sorted(nodes) == ["cpu1", "cpu2"] and not jobs()
    np.testing.assert_array_equal(there, observations()[0])

    def mean_return(out, *flags):
        command = ["eval", "gym:CartPole-v1", "--episodes", 4, "--json", "--out", tmp_path / out]
        return json.loads(openenv(*command, *flags).stdout)["mean_return"]

    on_slurm = ["--provider", "slurm", "--provider-option", "time_limit=0:17:00"]
    assert mean_return("there", *on_slurm) == mean_return("here")
    assert "17:00" in slurm("squeue", "-h", "-t", "all", "-o", "%l")


@pytest.fixture
def apptainer_base(tmp_path):
    """A stand-in for python:3.11-slim, which cannot be pulled here, that has the rig's wheels."""
    base, wheels = tmp_path / "the base", Path(os.environ["OPENENV_TEST_WHEELS"])
    subprocess.run(["cp", "-a", os.environ["OPENENV_TEST_APPTAINER_BASE"], base], check=True)
    shutil.copytree(wheels, base / "wheels")
    subprocess.run(["chroot", base, "python3", "-m", "venv", "/usr/local"], check=True)
    (base / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    (base / "etc/uv").mkdir()
    (base / "etc/uv/uv.toml").write_text('no-index = true\nfind-links = ["/wheels"]\n')
    return base


def test_an_apptainer_image_is_built_without_docker_and_runs(apptainer_base, tmp_path, leftovers):
    project = shutil.copytree(PROBE, tmp_path / "probe")
    (project / "requirements.txt").write_text("six\n")
    (project / ".env").write_text("KEY=secret\n")
    image = tmp_path / "my image"
    build = ["build", project, "--apptainer", "--build-arg", f"BASE_IMAGE={apptainer_base}"]
    inside = project / image.name  # As when it is built from the project's own folder.
    openenv(*build, "--tag", inside, env=os.environ | {"DOCKER_HOST": "unix:///nowhere"})
    inside.rename(image)
    assert not list((image / "app/env").glob("openenv-scratch.*"))
    shutil.rmtree(project)
    variables = {**leftovers.env_vars, "TEXT": AWKWARD_TEXT}
    provider = SlurmProvider(image=image, env_vars=variables)
    with start_probe(provider) as env:
        env.reset()
        assert ask(env, "variable", "TEXT") == AWKWARD_TEXT
        assert ask(env, "variable", "APPTAINER_CONTAINER") == str(image)
        for module in ("six", "openenv"):
            assert ask(env, "module_file", module).startswith("/usr/local/lib/")
        with pytest.raises(Unauthorized):
            GenericEnvClient(provider.endpoints()[0]).reset()
    assert (image / "app/env/openenv.yaml").exists() and not (image / "app/env/.env").exists()


@pytest.mark.slow
def test_an_apptainer_image_holds_a_benchmarks_own_python(apptainer_base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PROBE.with_name("corridor.py"), tmp_path)
    target, base = "gym:corridor:Corridor", f"--build-arg=BASE_IMAGE={apptainer_base}"
    openenv("build", target, "--with=numpy<2", "--apptainer", base, "--tag=image")
    provider = SlurmProvider(image="image")
    with library.make(target, requires=["numpy<2"], provider=provider) as env:
        assert env.reset()[0].tolist() == [0, 1]
        assert "Building a Python" not in provider.logs()[0]
