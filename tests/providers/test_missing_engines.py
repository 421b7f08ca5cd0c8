"""Each engine's address is one of this test's own, where nothing listens."""

import socket
import sysconfig

import pytest

from openenv.core.containers import runtime
from openenv.core.containers.images.build import build_image
from openenv.core.containers.labels import current_owner
from openenv.errors import ProviderError
from tests.providers.support import PROBE, openenv

KUBECONFIG = """
current-context: test
clusters: [{name: test, cluster: {server: "https://127.0.0.1:%d"}}]
contexts: [{name: test, context: {cluster: test}}]
"""


@pytest.fixture(autouse=True)
def no_engines(monkeypatch, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (tmp_path / "kubeconfig").write_text(KUBECONFIG % unused.getsockname()[1])
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("PATH", str(tmp_path))  # `clean --all` must find no real Slurm.
        yield


@pytest.mark.parametrize("name", ["LocalDockerProvider", "DockerSwarmProvider"])
def test_no_docker(name):
    provider = getattr(runtime, name)()
    for _ in range(2):  # A failed start leaves it ready for another try.
        with pytest.raises(ProviderError, match=r"No Docker engine answers.*Start Docker"):
            provider.start_container("any:1")


def test_no_kubernetes(tmp_path):
    with pytest.raises(ProviderError, match=r"No Kubernetes API answers.*Start the cluster"):
        runtime.KubernetesProvider().start_container("any:1")
    (tmp_path / "kubeconfig").unlink()
    with pytest.raises(ProviderError, match=r"No Kubernetes cluster.*Set KUBECONFIG"):
        runtime.KubernetesProvider().start_container("any:1")


def test_no_slurm_and_no_apptainer(tmp_path):
    with pytest.raises(ProviderError, match=r"Slurm's scancel is not on PATH.*\.local\(\)"):
        runtime.SlurmProvider(PROBE).start()
    assert "load its module" in openenv("build", PROBE, "--apptainer", check=False).stderr
    assert not list(tmp_path.glob("openenv*"))


def test_no_uv_and_no_docker_command(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(ProviderError, match="pip install uv"):
        runtime.UVProvider(project_path=PROBE).start()
    with pytest.raises(ProviderError, match="Install Docker"):
        build_image(PROBE)


def test_clean_removes_only_the_folders_of_ended_programs(tmp_path):
    machine, pid, started = current_owner().split("-")
    owners = {
        "running": current_owner(),
        "elsewhere": f"{'0' * 12}-{pid}-1",
        "replaced": f"{machine}-{pid}-{int(started) - 1}",
        "ended": f"{machine}-{2**22 + 1}-1",
    }
    for name, owner in owners.items():
        (tmp_path / f"openenv-scratch.{owner}.{name}").mkdir()

    def left():
        return {path.suffix for path in tmp_path.glob("openenv-scratch.*")}

    done = openenv("clean")
    assert left() == {".running", ".elsewhere"}
    assert "Kept 2" in done.stdout
    assert "Skipped Docker" in done.stderr and "Skipped Kubernetes" in done.stderr
    openenv("clean", "--all")
    assert not left()
