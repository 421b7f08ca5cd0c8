"""What holds for the tests that import PyTorch's libraries."""

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Their models and data are made here, so nothing may ask the Hub."""
    for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "TRL_EXPERIMENTAL_SILENCE"):
        monkeypatch.setenv(name, "1")
