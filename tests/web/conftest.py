import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import running_server
from tests.web.browsing import CHROMIUM_FLAGS, PATIENCE_MS, Visitor
from tests.web.showcase import TARGET


# Not for the whole session: while Playwright runs, this thread has a running event loop.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need chromium on PATH. `make test-all` installs it."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def context(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    yield context
    context.close()


@pytest.fixture
def visitor(context):
    """Opens tabs, and fails the test if one logs an error or calls another server."""
    visitor = Visitor(context)
    yield visitor
    complaints = list(visitor.complaints)
    visitor.leave()
    assert complaints == []


@pytest.fixture(scope="package")
def showcase():
    with running_server(TARGET) as server:
        yield server
