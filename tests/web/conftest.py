import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import running_server
from tests.web.browsers import PATIENCE_MS, launch, new_context
from tests.web.browsing import Visitor
from tests.web.showcase import TARGET


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


# Not for the whole session: while Playwright runs, this thread has a running event loop.
@pytest.fixture(scope="package")
def browser(downloads):
    """Chromium, or the browser that TEST_BROWSER names."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = launch(playwright, downloads)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def context(browser):
    context = new_context(browser)
    yield context
    context.close()


@pytest.fixture
def visitor(context):
    """Opens tabs, and fails the test if one logs an error or calls another server."""
    visitor = Visitor(context)
    yield visitor
    complaints = list(visitor.complaints)
    visitor.leave()
    assert not complaints, "\n".join(complaints)


@pytest.fixture(scope="package")
def showcase():
    with running_server(TARGET) as server:
        yield server
