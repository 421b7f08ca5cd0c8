import contextlib

import pytest

from tests.support.servers import running_server


@pytest.fixture(scope="package")
def served():
    """Return the URL of a target and flags. Each server starts when it is first asked for."""
    urls = {}
    with contextlib.ExitStack() as stack:

        def url(*command):
            if command not in urls:
                urls[command] = stack.enter_context(running_server(*command)).url
            return urls[command]

        yield url
