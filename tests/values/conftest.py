import pytest

from tests.support.servers import running_server
from tests.values.mirror import TARGET


@pytest.fixture(scope="session")
def mirror():
    with running_server(TARGET) as server:
        yield server
