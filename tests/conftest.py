"""What holds for every test."""

import signal

import pytest


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell's background job ignores SIGINT, and would pass that on to each program it starts."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep what needs a browser, OpenEnv or Stockfish out of `make test`, which installs none."""
    for item in items:
        arguments = item.callspec.params if hasattr(item, "callspec") else {}
        needs_install = {"browser", "reference"}.intersection(item.fixturenames)
        if needs_install or arguments.get("opponent") == "stockfish":
            item.add_marker(pytest.mark.extended)
