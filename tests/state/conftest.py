import contextlib

import pytest

from tests.support.servers import running_server


@pytest.fixture(scope="session")
def url_of():
    """Return a function that gives the URL of a target's server, started on first use."""
    urls = {}
    with contextlib.ExitStack() as stack:

        def url(target, *flags):
            if (target, flags) not in urls:
                env = {"PYTHONHASHSEED": ""} if flags else None  # As a user's shell has it.
                server = stack.enter_context(running_server(target, *flags, env=env))
                urls[target, flags] = server.url
            return urls[target, flags]

        yield url
