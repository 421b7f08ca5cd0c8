"""Starts the system's own browser. TEST_BROWSER is `chromium`, the default, or `firefox`."""

import os
import shutil

PATIENCE_MS = int(os.environ.get("TEST_PATIENCE_MS", 90_000))
BROWSER = os.environ.get("TEST_BROWSER", "chromium")
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
#: No telemetry, updates or other background connections. The tests need no host's name.
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


def launch(playwright, downloads):
    assert BROWSER in PROGRAMS, f"TEST_BROWSER is one of {', '.join(PROGRAMS)}, not {BROWSER!r}."
    program = next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)
    assert program, f"These tests need {BROWSER} on PATH. `make test-all` installs chromium."
    common = {"executable_path": program, "downloads_path": downloads}
    if BROWSER == "chromium":
        return playwright.chromium.launch(args=CHROMIUM_FLAGS, **common)
    # This channel drives a stock Firefox, over WebDriver BiDi.
    return playwright.firefox.launch(
        channel="moz-firefox", firefox_user_prefs=FIREFOX_PREFERENCES, **common
    )


def new_context(browser, width=1280, height=800, **options):
    viewport = {"width": width, "height": height}
    context = browser.new_context(viewport=viewport, reduced_motion="reduce", **options)
    context.set_default_timeout(PATIENCE_MS)
    return context
