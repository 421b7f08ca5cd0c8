"""Ray looks for the machine's address and for a cloud, so these run only in the rig."""

import os

import pytest

from tests.support.servers import running_server

if "RIG" not in os.environ:
    pytest.exit("Run these with `make test-rllib`, which gives Ray a network of its own.", 2)


@pytest.fixture(scope="session")
def cartpole():
    with running_server("gym:CartPole-v1") as server:
        yield server.url
