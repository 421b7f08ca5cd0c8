"""What the tests do on the page, in a person's terms."""

import os
import re
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

from playwright.sync_api import expect


class Visitor:
    def __init__(self, context):
        self._context = context
        self.complaints = []
        self.urls = []
        #: Matches what the browser itself logs about a fault that the test brings about.
        self.expected = None

    def open(self, url, ready=True):
        page = self._context.new_page()
        home = urlsplit(url).netloc

        def on_request(request):
            self.urls.append(request.url)
            if urlsplit(request.url.removeprefix("blob:")).netloc != home:
                self.complaints.append(f"a request to {request.url}")

        page.on("console", lambda message: self._complain(message.text))
        page.on("pageerror", lambda error: self._complain(str(error)))
        page.on("request", on_request)
        page.on("websocket", on_request)
        page.goto(f"{url}/web")
        if ready:
            expect_episode(page)
        return page

    def leave(self):
        for page in self._context.pages:
            page.close()

    def _complain(self, text):
        if not (self.expected and re.search(self.expected, text)):
            self.complaints.append(text)


def expect_episode(page):
    expect(page.locator("#seed")).to_contain_text("seed")


def expect_steps(page, count):
    expect(page.locator("#step-count")).to_have_text(str(count))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def submit(page, form, **fields):
    """Fill in the ``action`` or ``reset`` form, and press its button."""
    for name, value in fields.items():
        control = page.locator(f'#{form}-form [name="{name}"]')
        if not control.is_visible():
            page.click(f"#{form}-form summary")
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(str(value))
    button(page, "Step" if form == "action" else "Reset").click()


def reset(page, seed, **fields):
    submit(page, "reset", seed=seed, **fields)
    expect(page.locator("#seed")).to_have_text(f"seed {seed}")


def shown(page, name, within="#observation"):
    """The value of a field, in the observation or the state."""
    return page.locator(f'{within} dt:text-is("{name}") + dd')


def run_shown_code(page, afterwards, env=None):
    """Run the page's Python and then ``afterwards``, and return the last line printed."""
    page.get_by_role("tab", name="Python").click()
    expect(page.locator("#code")).to_contain_text("env.reset")
    script = page.text_content("#code") + afterwards
    finished = subprocess.run(
        [sys.executable, "-"],
        input=script,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
    )
    assert finished.returncode == 0, f"{script}\n{finished.stderr}"
    return finished.stdout.splitlines()[-1]


def pixels(canvas):
    """A canvas's RGBA bytes."""
    return bytes.fromhex(
        canvas.evaluate(
            """canvas => {
                // From a copy, as Chromium warns when one canvas is read again and again.
                const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
                copy.drawImage(canvas, 0, 0);
                const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
                return Array.from(data, byte => byte.toString(16).padStart(2, "0")).join("");
            }"""
        )
    )


def open_sessions(server):
    with urllib.request.urlopen(f"{server.url}/metrics") as response:
        return float(re.search(r"^openenv_sessions (\S+)", response.read().decode(), re.M)[1])
