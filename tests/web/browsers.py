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
#: Stock Firefox cannot emulate media features, so it is left to its own.
MEDIA = (
    {"reduced_motion": "reduce"}
    if BROWSER == "chromium"
    else dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null")
)


def launch(playwright):
    assert BROWSER in PROGRAMS, f"TEST_BROWSER is one of {', '.join(PROGRAMS)}, not {BROWSER!r}."
    program = next(filter(None, map(shutil.which, PROGRAMS[BROWSER])), None)
    assert program, f"These tests need {BROWSER} on PATH. `make test-all` installs chromium."
    if BROWSER == "chromium":
        return playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
    # This channel drives a stock Firefox, over WebDriver BiDi.
    return playwright.firefox.launch(
        channel="moz-firefox", executable_path=program, firefox_user_prefs=FIREFOX_PREFERENCES
    )


def new_context(browser, width=1280, height=800, **options):
    context = browser.new_context(viewport={"width": width, "height": height}, **MEDIA, **options)
    context.set_default_timeout(PATIENCE_MS)
    return context
