"""Tabs, lost links, tokens and proxies."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.relay import Relay
from tests.support.servers import running_server, running_uvicorn, wait_until
from tests.web.browsing import (
    BROKEN_LINK,
    button,
    expect_episode,
    expect_steps,
    field,
    open_sessions,
    reset,
    run_shown_code,
    shown,
    submit,
)
from tests.web.showcase import TARGET

RENAMED = """
from pydantic import create_model

from openenv.core.env_server import Action, Description, Environment, Observation, Settings, State
from openenv.core.env_server.web_interface import create_web_interface_app

Move = create_model("Move", __base__=Action, {action}=(int, ...))
Options = create_model("Options", __base__=Settings, kept=(int, 0), {setting}=(int, 0))


class Tiny(Environment):
    state = State()

    def describe(self):
        return Description(settings=Options)

    def reset(self, seed=None, **settings):
        return Observation()

    def step(self, action):
        return Observation(reward=action.{action})


app = create_web_interface_app(Tiny, Move, Observation)
"""


def test_each_tab_has_a_session_that_ends_with_it(visitor):
    # With this timeout, only the page itself can have closed a session.
    with running_server(TARGET, "--max-sessions", "2", "--session-timeout", "3600") as server:
        first, second = visitor.open(server.url), visitor.open(server.url)
        submit(first, "action", add=5)
        submit(second, "action", add=2)
        expect(shown(first, "total")).to_have_text("5")
        expect(shown(second, "total")).to_have_text("2")

        third = visitor.open(server.url, ready=False)
        expect(third.locator("#notices")).to_contain_text("The server is at its limit")
        first.close(run_before_unload=True)
        wait_until(lambda: open_sessions(server) == 1, what="the tab's session to end")
        button(third, "Try again").click()
        expect_episode(third)
        visitor.leave()


def test_a_step_runs_once_across_a_lost_link(visitor, showcase):
    visitor.expected = BROKEN_LINK
    with Relay(showcase.port) as relay:
        page = visitor.open(relay.url)
        for total, lost in enumerate(["request", "reply"], 1):
            submit(page, "action")
            expect(shown(page, "total")).to_have_text(str(2 * total - 1))
            relay.cut_at = lost
            submit(page, "action")
            expect(shown(page, "total")).to_have_text(str(2 * total))
        assert relay.cuts == 2

        relay.refusing = True
        relay.cut()
        expect(page.locator("#status")).to_have_text("Link lost, reconnecting")
        submit(page, "action", add=10)
        relay.refusing = False
        expect(shown(page, "total")).to_have_text("14")
        expect(page.locator("#status")).to_have_text("Connected")
        page.close()


@pytest.mark.slow
def test_a_silent_link_is_replaced_and_a_slow_step_is_not(visitor, showcase):
    visitor.expected = BROKEN_LINK
    with Relay(showcase.port) as relay:
        page = visitor.open(relay.url)
        submit(page, "action", stunt="dawdle")
        expect(shown(page, "total")).to_have_text("1")
        assert sum(url.startswith("ws:") for url in visitor.urls) == 1
        relay.stall()
        submit(page, "action", stunt="None")
        expect(shown(page, "total")).to_have_text("2")
        page.close()


def test_a_crash_is_explained_and_a_new_session_keeps_the_form(visitor, showcase):
    visitor.expected = BROKEN_LINK
    page = visitor.open(showcase.url)
    reset(page, 1, scale=4)
    submit(page, "action", stunt="crash")
    expect(page.locator("#notices")).to_contain_text(re.compile("session has ended.*7"))
    expect(page.locator("#status")).to_have_text("Not connected")
    button(page, "Start a new session").click()
    submit(page, "action", stunt="None")
    expect(shown(page, "total")).to_have_text("4")
    expect_steps(page, 1)
    expect(page.locator("#seed")).to_have_text("seed 1")


def test_a_new_session_has_the_forms_of_the_restarted_server(visitor, tmp_path):
    visitor.expected = BROKEN_LINK
    (tmp_path / "tiny.py").write_text(RENAMED.format(action="push", setting="old"))
    with running_server("tiny:app", cwd=tmp_path) as server:
        page = visitor.open(server.url)
        reset(page, 1, kept=5, old=6)
    (tmp_path / "tiny.py").write_text(RENAMED.format(action="shove", setting="newer"))
    with running_server("tiny:app", "--port", server.port, cwd=tmp_path):
        button(page, "Start a new session").click()
        expect(page.locator("#notices")).to_contain_text("This server no longer has old.")
        expect(page.locator("[name=push], [name=old]")).to_have_count(0)
        expect(field(page, "reset", "kept")).to_have_value("5")
        expect(field(page, "reset", "newer")).to_have_value("0")
        submit(page, "action", shove=3)
        expect(page.locator("#return")).to_have_text("3")
        page.close()


def test_a_restart_with_another_token_asks_for_it_and_the_servers_seed_holds(visitor):
    visitor.expected = f"{BROKEN_LINK}|401"

    def enter(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    # With this timeout, the page cannot have waited for the session to lapse.
    flags = "--set", "seed=5", "--session-timeout", "3600"
    with (
        running_server(TARGET, *flags, "--token", "first") as first,
        running_server(TARGET, *flags, "--token", "second") as second,
        Relay(first.port) as relay,
    ):
        page = visitor.open(relay.url, ready=False)
        enter("first")
        expect(page.locator("#seed")).to_have_text("seed 5")
        expect(field(page, "reset", "seed")).to_have_value("5")
        submit(page, "reset", seed="")
        expect(page.locator("#seed")).not_to_have_text("seed 5")
        reset(page, 9)

        relay.target = second.port  # A restart of which the page has had no word.
        relay.cut()
        expect(page.locator("#token-problem")).to_have_text("The server's token has changed.")
        enter("second")
        expect(page.locator("#status")).to_have_text("Connected")
        page.get_by_role("tab", name="State").click()
        expect(shown(page, "seed", "#state-panel")).to_have_text("9")
        submit(page, "action")
        expect_steps(page, 1)
        page.close()


def test_a_token_under_a_path_prefix(visitor):
    token = "s3cret/+?= ~~~>>>"
    env = {"OPENENV_TOKEN": token, "OPENENV_SESSION_TIMEOUT": "2"}
    visitor.expected = f"{BROKEN_LINK}|401"
    with running_uvicorn("tests.web.showcase:prefixed", env=env) as server:
        page = visitor.open(f"{server.url}/team/games", ready=False)
        expect(page.get_by_role("heading", name="This server needs its token")).to_be_visible()
        for attempt, problem in [("wrong", "not this server's token"), ("sécret", "ASCII")]:
            page.get_by_label("Token").fill(attempt)
            page.keyboard.press("Enter")
            expect(page.locator("#token-problem")).to_contain_text(problem)
        page.get_by_label("Token").fill(f"{token} ")
        page.keyboard.press("Enter")
        expect_episode(page)

        page.reload()
        expect_episode(page)
        submit(page, "action", add=6)
        expect(shown(page, "total")).to_have_text("6")
        assert run_shown_code(page, "print(result.observation['total'])", env) == "6"
        assert "s3cret" not in page.content() + server.log() + "".join(visitor.urls)
        assert all("/team/games/" in url for url in visitor.urls)

    expect(page.locator("#notices")).to_contain_text("The session has ended")
    button(page, "Start a new session").click()
    expect(page.locator("#notices")).to_contain_text("The server does not answer")
