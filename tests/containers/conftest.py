import os
import secrets
import subprocess
import sys
from dataclasses import dataclass

import pytest

from openenv.core.containers import runtime
from tests.containers import engines
from tests.providers.support import PROBE, ROOT, eventually
from tests.support.reference import reference_python, run_reference

PROVIDERS = {
    "process": "LocalProcessProvider",
    "uv": "UVProvider",
    "docker": "LocalDockerProvider",
    "swarm": "DockerSwarmProvider",
    "kubernetes": "KubernetesProvider",
    "ray": "RayProvider",
    "slurm": "SlurmProvider",
}


@dataclass
class Kind:
    """One of the providers."""

    name: str

    @property
    def cls(self):
        return getattr(runtime, PROVIDERS[self.name])

    @property
    def runs_images(self):
        return issubclass(self.cls, runtime.ContainerProvider)

    def image(self, tag):
        return engines.on_nodes(tag) if self.name == "kubernetes" else tag

    def for_probe(self, **options):
        return self.cls(*([] if self.runs_images else [PROBE]), **options)

    def source_for_probe(self):
        return f"{self.cls.__name__}({'' if self.runs_images else repr(str(PROBE))})"


@pytest.fixture(params=PROVIDERS)
def kind(request):
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
    if request.param == "slurm":
        engines.require("slurm")
    return Kind(request.param)


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    """The cluster that RAY_ADDRESS names, or else two nodes on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        if "RAY_ADDRESS" in os.environ:
            yield
            return
        # Ray would write its token under the scratch HOME, where other programs do not look.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Without this file, Ray asks a cloud's metadata address where it is running.
        home = tmp_path_factory.mktemp("home")
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "memory": 2 << 30, "object_store_memory": 100 << 20}
        with pytest.MonkeyPatch.context() as at_start:
            at_start.setenv("HOME", str(home))
            cluster = Cluster(True, head_node_args={**node, "include_dashboard": False})
            cluster.add_node(**node)
        patch.setenv("RAY_ADDRESS", cluster.address)
        yield
        ray.shutdown()
        cluster.shutdown()


class Leftovers:
    """Says what has appeared since the test began. Servers that get ``env_vars`` are traced."""

    def __init__(self):
        self.env_vars = {"PROBE_MARK": secrets.token_hex(8)}
        self._before = engines.everything(self.env_vars["PROBE_MARK"])

    def __call__(self):
        return engines.everything(self.env_vars["PROBE_MARK"]) - self._before


@pytest.fixture(autouse=True)
def leftovers():
    """Every test must leave every engine as it found it."""
    watch = Leftovers()
    yield watch
    assert not watch()
    eventually(lambda: not engines.live_actors())


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    """A Python that has the runtime as a wheel, with no checkout in sight."""
    folder = tmp_path_factory.mktemp("wheel")
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run(
        [*uv, "build", "--wheel", "--python", sys.executable, "-o", folder, ROOT], check=True
    )
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
    install = ["pip", "install", "--python", folder / "venv", *folder.glob("*.whl")]
    subprocess.run([*uv, *install], check=True)
    return folder / "venv/bin/python"


@pytest.fixture(scope="session")
def atari_image(request):
    if not engines.HAS_DOCKER:
        return "unused"
    installed_wheel = request.getfixturevalue("installed_wheel")
    return engines.build("atari_env", python=installed_wheel, cwd=installed_wheel.parent)


@pytest.fixture(scope="session")
def chess_image():
    return engines.build("chess_env")


@pytest.fixture(scope="session")
def probe_image():
    return engines.build(PROBE) if engines.HAS_DOCKER else "unused"


@pytest.fixture(scope="session")
def their_project(tmp_path_factory):
    """A project as OpenEnv's own ``openenv init`` writes it."""
    folder = tmp_path_factory.mktemp("theirs")
    run_reference(reference_python().with_name("openenv"), "init", "their_env", cwd=folder)
    return folder / "their_env"
