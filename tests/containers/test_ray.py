"""What is particular to Ray."""

import socket
import subprocess
import sys

import pytest

from openenv.core.containers.runtime import RayProvider
from openenv.errors import ProviderError
from tests.providers.support import PROBE


def test_ray_says_why_an_actor_is_not_placed(ray_cluster):
    provider = RayProvider(PROBE, actor_options={"resources": {"quantum": 1}}, start_timeout_s=2)
    with pytest.raises(ProviderError, match="not placed its actor"):
        provider.start()


def test_ray_reports_a_missing_cluster_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        program = (
            "from openenv.core.containers.runtime import RayProvider\n"
            f"RayProvider('atari_env', address={address!r}).start()"
        )
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"ProviderError: No Ray cluster answers at {address!r}" in done.stderr
    assert "ray start" in done.stderr
