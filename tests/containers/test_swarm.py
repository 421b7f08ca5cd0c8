"""OpenEnv's own calls and arguments, on Docker and Swarm."""

import socket

import pytest

from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import DockerSwarmProvider, LocalDockerProvider
from openenv.errors import ProviderError
from tests.containers import engines


@pytest.mark.parametrize("cls", [LocalDockerProvider, DockerSwarmProvider], ids=["docker", "swarm"])
def test_a_chosen_port_and_command(cls, probe_image):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with cls() as provider:
        command = "openenv serve . --max-sessions 1"
        url = provider.start_container(probe_image, port=port, command=command)
        provider.wait_for_ready(url, timeout_s=120)
        assert url.endswith(f":{port}")
        with GenericEnvClient(base_url=url, token=provider.token).sync() as env:
            assert not env.reset().done


def test_docker_reports_a_port_in_use(probe_image):
    taken = socket.create_server(("127.0.0.1", 0))
    with taken, pytest.raises(ProviderError, match="already in use"):
        LocalDockerProvider().start_container(probe_image, port=taken.getsockname()[1])


def test_swarm_takes_openenvs_arguments(probe_image):
    with DockerSwarmProvider(overlay_network="openenv-test-network") as provider:
        url = provider.start_container(
            probe_image,
            cpu_limit="0.5",
            memory_limit="512M",
            constraints=["node.role==manager"],
            labels={"team": "red"},
        )
        provider.wait_for_ready(url, timeout_s=120)
        assert len(set(provider.endpoints())) == 2
        (service,) = engines.docker().services.list(filters={"label": "team=red"})
        task = service.attrs["Spec"]["TaskTemplate"]
        assert task["Resources"]["Limits"] == {"NanoCPUs": 5 * 10**8, "MemoryBytes": 512 << 20}
        assert task["Placement"]["Constraints"] == ["node.role==manager"]
        network = engines.docker().networks.get("openenv-test-network")
        assert task["Networks"] == [{"Target": network.id}]
