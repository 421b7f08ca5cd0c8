"""The page that any environment gets."""

import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.servers import running_server
from tests.web.browsers import BROWSER
from tests.web.browsing import (
    button,
    expect_episode,
    expect_steps,
    pixels,
    reset,
    run_shown_code,
    shown,
    submit,
)
from tests.web.showcase import MARKUP, PICTURE


def test_a_scaffolded_environment_is_played_through_its_form(visitor, tmp_path):
    command = [sys.executable, "-m", "openenv", "init", "guess_env", "--output-dir", tmp_path]
    subprocess.run(command, check=True)
    with running_server(tmp_path / "guess_env") as server:
        page = visitor.open(server.url)
        reset(page, 3, highest=7)
        expect(page.locator("#legal-actions button")).to_have_text(list("1234567"))

        submit(page, "action", guess=99)
        expect(page.locator("#notices")).to_contain_text("Guess from 1 to 7, not 99.")
        expect(page.locator("[aria-invalid]")).to_have_attribute("name", "guess")
        low, high, guesses = 1, 7, []
        while low <= high:
            guesses.append((low + high) // 2)
            submit(page, "action", guess=guesses[-1])
            expect(shown(page, "guesses_left")).to_have_text(str(5 - len(guesses)))
            hint = shown(page, "hint").inner_text()
            low = low if hint == "lower" else guesses[-1] + 1
            high = high if hint == "higher" else guesses[-1] - 1

        assert hint == "correct"
        expect(page.locator("#notices")).to_be_empty()
        expect(page.locator("#ending")).to_have_text("Done")
        expect(page.locator("#history td:nth-child(2)")).to_have_text([*map(str, guesses[::-1])])
        plot = page.locator("#plot svg")
        expect(plot).to_have_attribute("aria-label", f"A return of 1 after {len(guesses)} steps")
        page.get_by_role("tab", name="State").click()
        expect(shown(page, "guesses", "#state-panel")).to_have_text("".join(map(str, guesses)))

        reset(page, 4)
        button(page, "Autoplay").click()
        expect(page.locator("#ending")).not_to_be_empty()
        expect(button(page, "Autoplay")).to_have_attribute("aria-pressed", "false")
        page.close()


def test_a_gym_target_has_the_page_and_shows_a_reset_that_raised(visitor):
    with running_server("gym:CartPole-v1") as server:
        assert f"{server.url}/web" in server.log()
        page = visitor.open(server.url)
        button(page, "1").click()
        expect_steps(page, 1)
        submit(page, "reset", options='{"low": "far"}')
        expect(page.locator("#notices")).to_contain_text("The environment raised an error")
        expect(page.get_by_text("No episode is running")).to_be_visible()
        expect_steps(page, 0)
        expect(page.locator("#legal-actions button")).to_have_count(0)
        for name in ("Step", "Random"):
            expect(button(page, name)).to_be_disabled()

        reset(page, 1, options="null")
        expect(page.get_by_text("No episode is running")).to_be_hidden()
        button(page, "Random").click()
        expect_steps(page, 1)
        page.close()


def test_markup_stays_text_everywhere(visitor, showcase):
    page = visitor.open(showcase.url)
    submit(page, "action", say=MARKUP, mood="<i>wild</i>")
    expect(shown(page, "said")).to_have_text(MARKUP)
    expect(page.locator("#observation dt").last).to_have_text(MARKUP)
    expect(page.locator("#about")).to_have_text(MARKUP)
    expect(page.locator("#action-form small").first).to_have_text(MARKUP)
    expect(page.locator("#history")).to_contain_text(MARKUP)
    page.get_by_role("tab", name="State").click()
    expect(shown(page, "said", "#state-panel")).to_have_text(MARKUP)
    page.get_by_role("tab", name="Python").click()
    expect(page.locator("#code")).to_contain_text("<script>alert(2)</script>")
    submit(page, "action", stunt="raise")
    expect(page.locator("#notices")).to_contain_text(f"ValueError: {MARKUP}")
    assert page.locator("body :is(script, b, i), body img:not([src='icon.svg'])").count() == 0


def test_each_kind_of_field_arrives_as_typed_and_as_the_code_sends_it(visitor, showcase):
    page = visitor.open(showcase.url)
    reset(page, 2**70 + 1, scale=3, start=10)
    submit(page, "action")
    expect(shown(page, "received")).to_have_text("{}")

    said = 'naïve "q" \\ 🎲\nline two'
    typed = {"say": said, "add": " \u22122 ", "share": "", "loud": True, "x": "1.5e1"}
    anything = '{"__proto__": [1.0, 18446744073709551617, -9223372036854775809, null]}'
    submit(page, "action", **typed, numbers="[1, 2]", anything=anything)
    received = {
        "say": said,
        "add": -2,
        "share": None,
        "loud": True,
        "point": {"x": 15.0, "y": 0.0},
        "numbers": [1, 2],
        "anything": {"__proto__": [1.0, 2**64 + 1, -(2**63) - 1, None]},
    }
    expect(shown(page, "received")).to_have_text(repr(received))
    expect(shown(page, "total")).to_have_text("7")
    last_line = run_shown_code(page, "print(*map(result.observation.get, ['total', 'received']))")
    assert last_line == f"7 {received!r}"
    expect(page.locator("#code")).to_contain_text(f"seed={2**70 + 1}")


def test_bad_input_is_named_and_changes_nothing(visitor, showcase):
    page = visitor.open(showcase.url)
    for field, text, cure, problem in [
        ("add", "1.5", "1", "add needs a whole number"),
        ("share", "0,5", "0.5", "share needs a number"),
        ("numbers", "[1,", "[]", "numbers needs JSON"),
        ("numbers", '["a"]', "[]", "valid integer"),
    ]:
        submit(page, "action", **{field: text})
        expect(page.locator("#notices")).to_contain_text(problem)
        expect(page.locator(f"[name={field}]")).to_have_value(text)
        expect(page.locator("[aria-invalid]")).to_have_attribute("name", field)
        page.fill(f"[name={field}]", cure)
    submit(page, "reset", scale=0)
    expect(page.locator("#notices")).to_contain_text(re.compile("scale.*greater than or equal"))
    submit(page, "action")
    expect(shown(page, "total")).to_have_text("1")

    submit(page, "action", add="many")
    expect(page.locator("#action-form [aria-invalid]")).to_have_count(1)
    reset(page, 1, scale=1)
    expect(page.locator("[aria-invalid], .problem")).to_have_count(0)


def test_pictures_are_shown_as_pictures(visitor, showcase):
    page = visitor.open(showcase.url)
    submit(page, "action", stunt="pictures")
    opaque = np.full((*PICTURE.shape[:2], 1), 255, np.uint8)
    for name in ("array", "lists", "file", "base64"):
        canvas = shown(page, name).locator("canvas")
        expect(canvas).to_have_attribute("width", "80")
        assert pixels(canvas) == np.dstack([PICTURE, opaque]).tobytes(), name
    frames = shown(page, "stack").locator("canvas")
    expect(frames).to_have_count(4)
    assert pixels(frames.last) == np.dstack([PICTURE[..., 0]] * 3 + [opaque]).tobytes()
    expect(shown(page, "vector").locator(".number")).to_have_text(["0.5", "-2"])


@pytest.mark.slow
def test_a_vast_observation_is_cut_short(visitor, showcase):
    page = visitor.open(showcase.url)
    submit(page, "action", stunt="flood")
    expect(shown(page, "rows")).to_contain_text("and 2744 more")
    assert page.evaluate("document.querySelectorAll('#observation *').length") < 10_000


def brightness(page):
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return sum(map(int, re.findall(r"\d+", colour))) / 3


@pytest.mark.skipif(BROWSER == "firefox", reason="Stock Firefox cannot emulate a colour scheme.")
def test_the_theme_follows_the_system(visitor, showcase):
    page = visitor.open(showcase.url)
    assert brightness(page) > 200
    page.emulate_media(color_scheme="dark")
    assert brightness(page) < 50


def test_it_works_by_keyboard_when_narrow_and_keeps_the_theme(visitor, showcase):
    page = visitor.open(showcase.url)
    page.set_viewport_size({"width": 340, "height": 700})
    page.click("#theme")
    page.reload()
    expect_episode(page)
    assert brightness(page) < 50
    page.focus("#theme")
    page.keyboard.press("Enter")
    assert brightness(page) > 200

    page.keyboard.press("Tab")
    page.keyboard.insert_text("long" * 100)
    page.keyboard.press("Enter")
    expect_steps(page, 1)
    page.focus("#history-tab")
    page.keyboard.press("ArrowRight")
    expect(shown(page, "step_count", "#state-panel")).to_have_text("1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
