import contextlib
import functools

import pytest

from tests.support.servers import running_server


@pytest.fixture(scope="module")
def served():
    """Return a target's URL. Each server starts once, when it is first asked for."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda target: stack.enter_context(running_server(target)).url)
