import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import atari_env
from atari_env.games import GAMES
from tests.support.servers import running_server
from tests.web.browsing import button, pixels, reset, run_shown_code, shown

PADDLE_COLOUR = (92, 186, 92)
PADDLE_COLUMN = 141
COURT = slice(34, 194)


@pytest.fixture(scope="module")
def server():
    with running_server("atari_env") as server:
        yield server


def screen(page):
    return np.frombuffer(pixels(page.locator(".screen canvas")), np.uint8).reshape(-1, 160, 4)


def hold_until(page, key, arrived):
    """Hold a key until the player's paddle is at a height that ``arrived`` accepts."""
    page.keyboard.down(key)
    for _ in range(600):
        rows = np.flatnonzero((screen(page)[COURT, PADDLE_COLUMN, :3] == PADDLE_COLOUR).all(1))
        if rows.size and arrived(rows.mean()):
            page.keyboard.up(key)
            return
        page.wait_for_timeout(50)
    pytest.fail(f"{key} did not move the paddle there")


def test_pong_by_keyboard(visitor, server):
    page = visitor.open(server.url)
    expect(page.locator("[name=frameskip]")).to_have_value("1")
    page.keyboard.press("Enter")
    hold_until(page, "ArrowUp", lambda row: row < 20)
    hold_until(page, "ArrowDown", lambda row: row > 140)
    page.keyboard.press("Enter")
    expect(page.locator(".banner")).to_be_visible()

    # The state is asked for after any step that was under way.
    page.get_by_role("tab", name="State").click()
    steps = shown(page, "step_count", "#state-panel").inner_text()
    expect(page.locator("#step-count")).to_have_text(steps)
    replayed = run_shown_code(page, "print(result.observation['screen'].tobytes().hex())")
    assert bytes.fromhex(replayed) == screen(page)[..., :3].tobytes()
    assert set(re.findall(r'"action_id": (\d)', page.text_content("#code"))) >= {"2", "3"}


@pytest.mark.slow
def test_another_game_to_its_end_under_an_agents_settings(visitor, server):
    page = visitor.open(server.url)
    page.get_by_label("Game", exact=True).select_option(label="Breakout")
    expect(page.locator("#lives")).to_have_text("5")
    reset(page, 1, preset="dqn", max_frames=80)
    expect(page.locator("#reset-form [name=obs_type] :checked")).to_have_text("grayscale")

    button(page, "fire").click()
    expect(page.locator(".banner")).to_have_text(re.compile("Game over"))
    expect(page.locator("#ending")).to_have_text("Truncated")
    expect(page.locator("#history td:nth-child(2)").last).to_have_text("1")
    television = screen(page)
    assert television.shape == (210, 160, 4)
    assert (television[..., 0] != television[..., 2]).any()
    page.get_by_role("tab", name="Observation").click()
    expect(shown(page, "screen", "#observation-panel").locator("canvas")).to_have_count(4)


def test_the_picker_lists_every_game():
    source = Path(atari_env.__file__).with_name("server").joinpath("view", "games.js").read_text()
    assert tuple(source.split("`")[1].split()) == GAMES
