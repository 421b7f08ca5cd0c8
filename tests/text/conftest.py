import contextlib
import functools

import pytest

from openenv import GenericEnvClient
from tests.support.endpoint import running_endpoint
from tests.support.servers import running_server


@pytest.fixture(scope="package")
def url_of():
    """Starts a target's server once."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda target: stack.enter_context(running_server(target)).url)


@pytest.fixture
def connect(url_of):
    with contextlib.ExitStack() as stack:
        yield lambda target: stack.enter_context(GenericEnvClient(url_of(target)).sync())


@pytest.fixture
def endpoint():
    with running_endpoint() as server:
        yield server
