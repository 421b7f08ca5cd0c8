import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import atari_env
from atari_env.games import GAMES
from tests.support.servers import running_server
from tests.web.browsing import (
    BROKEN_LINK,
    actions_in_history,
    button,
    expect_steps,
    field,
    fill,
    hold_enter,
    pixels,
    reset,
    run_script,
    run_shown_code,
    shown,
    submit,
)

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
    hold_enter(page)
    assert page.locator(".banner").is_hidden()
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
    expect(page.locator("#history td:nth-child(2)").last).to_have_text("FIRE")
    television = screen(page)
    assert television.shape == (210, 160, 4)
    assert (television[..., 0] != television[..., 2]).any()
    page.get_by_role("tab", name="Observation").click()
    expect(shown(page, "screen", "#observation-panel").locator("canvas")).to_have_count(4)


def expect_enter_to_play(page):
    page.keyboard.press("Enter")
    expect(actions_in_history(page).first).to_have_text("NOOP")
    page.keyboard.down("ArrowRight")
    expect(actions_in_history(page).first).to_have_text("RIGHT")
    page.keyboard.up("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(".banner")).to_be_visible()


def test_a_picked_game_uses_the_form_and_enter_plays_it(visitor, server):
    page = visitor.open(server.url)
    fill(page, "reset", seed=7, preset="v5")
    picker = page.get_by_label("Game", exact=True)
    picker.focus()
    picker.select_option(label="Breakout")
    expect(page.locator("#seed")).to_have_text("seed 7")
    expect(field(page, "reset", "game_name")).to_have_value("breakout")
    expect(field(page, "reset", "repeat_action_probability")).to_have_value("0.25")
    expect(page.locator("#legal-actions button")).to_have_text(["NOOP", "FIRE", "RIGHT", "LEFT"])
    expect_enter_to_play(page)
    expect(picker).to_have_value("breakout")

    reset(page, 8)
    expect_enter_to_play(page)
    changes = page.locator("#history td:nth-child(3)").first
    expect(changes).to_contain_text("frame_number")
    # Found and measured at once, since a repaint replaces the rows.
    assert page.locator("#history").evaluate(
        """history => {
            const cell = history.querySelector("td:nth-child(3)");
            return cell.clientWidth >= Math.max(250, cell.scrollWidth);
        }"""
    )


def test_settings_are_cleared_refused_and_emptied_in_plain_sight(visitor, server):
    page = visitor.open(server.url)
    submit(page, "reset", continue_game=True)
    expect(page.locator("#seed")).to_contain_text("continued")
    expect(page.locator("#notices")).to_be_empty()

    reset(page, 1, continue_game=False, episodic_life=True)
    reset(page, 2, preset="dqn")
    expect(page.locator("#notices")).to_contain_text("episodic_life from True to False")
    expect(field(page, "reset", "episodic_life")).not_to_be_checked()

    submit(page, "reset", screen_size=500)
    problem = "should be less than or equal to 160, not 500"
    expect(page.locator("#notices p")).to_have_text(f"screen_size: {problem}")
    expect(page.locator(".field:has([name=screen_size]) .problem")).to_have_text(problem)
    expect(page.locator("[aria-invalid]")).to_have_attribute("name", "screen_size")
    expect(field(page, "reset", "screen_size")).to_be_focused()

    reset(page, 3, screen_size="(80, 60)", max_frames="null")
    expect(field(page, "reset", "screen_size")).to_have_value("[80, 60]")
    expect(field(page, "reset", "max_frames")).to_have_value("")
    submit(page, "reset", game_name="pang", preset="v5")
    expect(page.locator("[aria-invalid]")).to_have_attribute("name", "game_name")
    notice, stage = (page.locator(one).bounding_box() for one in (".notice", "#stage"))
    assert notice["x"] >= stage["x"] + stage["width"]
    page.get_by_label("Game", exact=True).select_option(label="Breakout")
    expect(field(page, "reset", "game_name")).to_have_value("breakout")
    expect(page.locator("[aria-invalid]")).to_have_count(0)


def test_a_games_name_is_typed_into_the_picker(visitor, server):
    page = visitor.open(server.url)
    picker = page.get_by_label("Game", exact=True)
    picker.focus()
    page.keyboard.type("break")
    expect(field(page, "reset", "game_name")).to_have_value("breakout")
    expect(picker).to_have_value("breakout")
    expect(picker).to_be_focused()
    expect(page.locator(".banner")).to_be_visible()
    expect_enter_to_play(page)


def test_a_script_copied_during_play_has_every_step(visitor, server):
    page = visitor.open(server.url)
    page.evaluate("() => { navigator.clipboard.writeText = async text => (window.copied = text); }")
    reset(page, 1, frameskip=8)
    page.get_by_role("tab", name="Python").click()
    button(page, "Play").click()
    expect(page.locator("#return")).not_to_have_text("0")
    button(page, "Copy").click()
    expect(button(page, "Copied")).to_be_visible()

    printed = run_script(page.evaluate("window.copied"))
    total, steps = re.fullmatch(r"Return (\S+) in (\d+) steps", printed[-1]).groups()
    assert re.fullmatch(r"Step \d+: reward -1.0", printed[0])
    expect(page.locator("#return")).to_have_text(f"{float(total):g}")
    page.get_by_role("tab", name="State").click()
    expect(shown(page, "step_count", "#state-panel")).to_have_text(steps)


def test_the_page_and_its_script_follow_a_server_through_restarts(visitor):
    visitor.expected = BROKEN_LINK
    sticky = "--set", "repeat_action_probability=0.25"
    with running_server("atari_env", *sticky) as first:
        page = visitor.open(first.url)
        reset(page, 1, preset="dqn")
    with running_server("atari_env", *sticky, "--port", first.port):
        button(page, "Start a new session").click()
        expect(page.locator("#seed")).to_have_text("seed 1")
        page.get_by_role("tab", name="State").click()
        for name, value in {"preset": "dqn", "frameskip": "4", "frame_stack": "4"}.items():
            expect(shown(page, name, "#state-panel")).to_have_text(value)
        expect(field(page, "reset", "frameskip")).to_have_value("4")

        # The preset has cleared the server's own setting, and the script must do so too.
        reset(page, 2, preset="None")
        expect(field(page, "reset", "repeat_action_probability")).to_have_value("0")
        for name in ("RIGHT", "LEFT") * 3:
            button(page, name).click()
        expect_steps(page, 6)
        last = "print(env.state()['repeat_action_probability'], "
        last += "result.observation['screen'].tobytes().hex())"
        assert run_shown_code(page, f"    {last}") == f"0.0 {screen(page)[..., :3].tobytes().hex()}"
    with running_server("gym:CartPole-v1", "--port", first.port):
        button(page, "Start a new session").click()
        expect(page.locator("#name")).to_contain_text("CartPole")
        button(page, "1").click()
        expect_steps(page, 1)
        expect(page.locator(".atari, .notice")).to_have_count(0)
        page.close()


def test_the_picker_lists_every_game():
    source = Path(atari_env.__file__).with_name("server").joinpath("view", "games.js").read_text()
    assert tuple(source.split("`")[1].split()) == GAMES
