import contextlib

import pytest

from tests.adapters.zoo import PREFIX
from tests.support.servers import running_server


@pytest.fixture(scope="package")
def served():
    """Return a target's URL. Each server starts once, when it is first asked for."""
    urls = {}
    with contextlib.ExitStack() as stack:

        def url(target):
            target = PREFIX + target if target in ("Mirror-v0", "Clock-v0") else target
            if target not in urls:
                urls[target] = stack.enter_context(running_server(target)).url
            return urls[target]

        yield url


@pytest.fixture
def closing():
    """Close an environment when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda env: stack.enter_context(contextlib.closing(env))
