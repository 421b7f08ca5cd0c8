"""OpenEnv's own calls and arguments, on Docker and Swarm."""

import importlib
import os
import socket

import pytest

from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import DockerSwarmProvider, LocalDockerProvider
from openenv.errors import ProviderError
from tests.containers import engines

TRAINER = """
from openenv.core import GenericEnvClient
from openenv.core.containers.runtime import {provider}

provider = {provider}(replicas=1, start_timeout_s=90)
with GenericEnvClient.from_docker_image({image!r}, provider=provider).sync() as env:
    count = env.step({{"do": "count"}}).observation["answer"]
    print("count:", count, "token:", bool(provider.token))
"""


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


@pytest.mark.parametrize(
    ("provider", "network", "token"),
    [
        ("LocalDockerProvider", "bridge", True),
        ("LocalDockerProvider", "host", False),
        ("DockerSwarmProvider", "bridge", True),
    ],
)
def test_a_client_that_is_itself_in_a_container(provider, network, token, probe_image):
    scheme, _, path = os.environ["DOCKER_HOST"].partition("://")
    volumes = [f"{path if scheme == 'unix' else '/var/run/docker.sock'}:/docker.sock"]
    for name in ("docker", "requests", "urllib3", "certifi", "idna", "charset_normalizer"):
        volumes.append(f"{importlib.import_module(name).__path__[0]}:/lent/{name}:ro")
    output = engines.docker().containers.run(
        probe_image,
        ["python", "-c", TRAINER.format(provider=provider, image=probe_image)],
        user="root",
        network_mode=network,
        volumes=volumes,
        environment={"DOCKER_HOST": "unix:///docker.sock", "PYTHONPATH": "/lent"},
        remove=True,
    )
    assert f"count: 1 token: {token}" in output.decode()


def test_docker_pulls_for_a_platform_that_its_own_image_is_not_for(probe_image):
    # The name points at a closed port on loopback, so that no registry is asked.
    image, api = "127.0.0.1:9/probe:latest", engines.docker().api
    api.tag(probe_image, image)
    try:
        with pytest.raises(ProviderError, match=r"for linux/s390x .* could not be pulled"):
            LocalDockerProvider(run_options={"platform": "linux/s390x"}).start_container(image)
    finally:
        api.remove_image(image)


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
