"""What the tests do on the page, in a person's terms."""

import os
import re
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.servers import running_command
from tests.web.browsers import BROWSER

#: What Chromium and Firefox log when a server cannot be reached.
BROKEN_LINK = (
    "WebSocket connection to|Failed to load resource: net::"
    "|establish a connection to the server at ws:|The connection to ws:.* was interrupted"
)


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

        def on_error(error):
            # Firefox logs a rejection even though the page has shown it. A refusal is no fault.
            if not (BROWSER == "firefox" and error.name in ("ServerError", "InputError")):
                self._complain(str(error))

        page.on("console", lambda message: self._complain(message.text))
        page.on("pageerror", on_error)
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


def fill(page, form, **fields):
    """Fill in the ``action`` or ``reset`` form."""
    for name, value in fields.items():
        control = field(page, form, name)
        if not control.is_visible():
            page.click(f"#{form}-form summary")
        if isinstance(value, bool):
            control.set_checked(value)
        elif control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(label=value)
        else:
            control.fill(str(value))


def submit(page, form, **fields):
    fill(page, form, **fields)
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
    return run_script(page.text_content("#code") + afterwards, env)[-1]


def run_script(script, env=None):
    """Return the lines that it prints."""
    finished = subprocess.run(
        [sys.executable, "-"],
        input=script,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
    )
    assert finished.returncode == 0, f"{script}\n{finished.stderr}"
    return finished.stdout.splitlines()


def paste(page, text, into):
    """Copy ``text`` as from another program, click a box, and paste with the keyboard."""
    page.evaluate(
        """text => {
            const source = document.body.appendChild(document.createElement("textarea"));
            Object.assign(source, { id: "elsewhere", value: text }).select();
        }""",
        text,
    )
    page.focus("#elsewhere")
    page.keyboard.press("ControlOrMeta+c")
    page.locator("#elsewhere").evaluate("source => source.remove()")
    into.click()
    page.keyboard.press("ControlOrMeta+v")


def hold_enter(page):
    """Press Enter until the key has repeated once."""
    page.keyboard.down("Enter")
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")


def viewing(folder, *flags):
    return running_command([sys.executable, "-m", "openenv", "view", folder, *flags])


def slide(page, position, place):
    page.locator("#position").fill(str(position))
    expect(page.locator("#place")).to_have_text(place)


def field(page, form, name):
    return page.locator(f'#{form}-form [name="{name}"]')


def actions_in_history(page):
    return page.locator("#history td:nth-child(2)")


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
