import contextlib

import pytest

from tests.support.servers import running_server


@pytest.fixture(scope="package")
def served():
    """Return a target's URL. Each server starts once, when it is first asked for."""
    urls = {}
    with contextlib.ExitStack() as stack:

        def url(target):
            if target not in urls:
                urls[target] = stack.enter_context(running_server(target)).url
            return urls[target]

        yield url
