"""`openenv view`."""

import numpy as np
import pytest
from playwright.sync_api import expect

from atari_env import AtariEnv
from openenv.core import GenericEnvClient
from openenv.recording import record
from tests.recording.support import command, edit_header, rows_of, save_rows
from tests.web.browsing import (
    actions_in_history,
    button,
    expect_steps,
    hold_enter,
    pixels,
    shown,
    slide,
    viewing,
)
from tests.web.showcase import MARKUP


def record_branches(url, folder, **options):
    """Episode 1 adds 1 and 10, goes back, and adds 100. Episode 2 adds 5."""
    with GenericEnvClient(url).sync() as env, record(env, folder, **options):
        env.reset(seed=1, scale=2)
        env.step({"add": 1})
        handle = env.snapshot()
        env.step({"add": 10})
        env.restore(handle)
        with pytest.raises(Exception, match="add"):
            env.step({"add": "many"})
        env.step({"add": 100, "say": MARKUP})
        env.reset(seed=2)
        env.step({"add": 5})


def test_the_slider_shows_each_frame_of_an_installed_game(visitor, tmp_path):
    frames = []
    with AtariEnv.local().sync() as env, record(env, tmp_path / "run"):
        frames.append(env.reset(seed=3, game_name="breakout", frameskip=1).observation.screen)
        frames += [env.step({"action_id": n % 4}).observation.screen for n in range(1, 301)]
    with viewing(tmp_path / "run") as server:
        page = visitor.open(server.url)
        expect(page.locator("#about")).to_have_text("A recording of atari_env")
        expect(shown(page, "game_name", "#played-with")).to_have_text("breakout")
        # Onward, back to after a snapshot, and back to before any.
        for step in (300, 261, 42):
            slide(page, step, f"Step {step} of 300")
            expect_steps(page, step)
            picture = np.frombuffer(pixels(page.locator(".rendered canvas")), np.uint8)
            assert np.array_equal(picture.reshape(210, 160, 4)[..., :3], frames[step])
            changes = [f"frame_number={step - age}" for age in range(25)]
            expect(page.locator("#history td:nth-child(3)")).to_contain_text(changes)
        expect(actions_in_history(page).first).to_have_text("RIGHT")
        expect(page.locator("#source")).to_be_empty()

        page.set_viewport_size({"width": 360, "height": 640})
        page.evaluate("scrollTo(0, 0)")
        picture, slider = (
            page.locator(one).bounding_box() for one in (".rendered canvas", "#position")
        )
        assert 0 < picture["y"] + picture["height"] < slider["y"] < 640 - slider["height"]

        page.focus("#play")
        hold_enter(page)
        assert page.text_content("#play") == "Pause"
        slide(page, 297, "Step 297 of 300")
        button(page, "Play").click()
        expect_steps(page, 300)
        expect(button(page, "Play")).to_be_visible()
        page.close()


def test_restores_and_episodes_and_a_replay_that_differs(visitor, showcase, tmp_path):
    record_branches(showcase.url, tmp_path)
    rows = rows_of(tmp_path)
    rows[-1]["action"]["add"] = 6
    save_rows(tmp_path, rows)
    with viewing(tmp_path, "--target", showcase.url) as server:
        page = visitor.open(server.url)
        slide(page, 4, "Step 2 of 2")
        expect(shown(page, "total")).to_have_text("202")
        expect(page.locator("#return")).to_have_text("101")
        expect(shown(page, "said")).to_have_text(MARKUP)
        button(page, "Back").click()
        expect(page.locator("#place")).to_have_text("Restored to step 1 of 2")
        page.locator("#position").press("ArrowLeft")
        expect(actions_in_history(page)).to_have_text(["10", "1"])
        page.get_by_role("tab", name="State").click()
        expect(shown(page, "total", "#state-panel")).to_have_text("22")

        episode = page.get_by_label("Episode", exact=True).and_(page.locator("input"))
        episode.press("ControlOrMeta+a")
        episode.press("2")
        expect(episode).to_have_value("2")
        page.keyboard.press("Enter")
        expect(page.locator("#seed")).to_have_text("seed 2")
        button(page, "Next").click()
        expect(page.locator("#source")).to_contain_text("The replay differs in reward")
        page.close()


def test_stored_observations_need_no_environment(visitor, showcase, tmp_path):
    record_branches(showcase.url, tmp_path, observations=True)
    edit_header(tmp_path, target=showcase.url)
    sessions = showcase.log().count("opened")
    with viewing(tmp_path) as server:
        page = visitor.open(server.url)
        expect(page.locator("#source")).to_contain_text("not an installed environment")
        slide(page, 2, "Step 2 of 2")
        expect(shown(page, "total")).to_have_text("22")
        expect(page.locator("#history td:nth-child(3)")).to_contain_text(["total=22", "total=2,"])
        page.close()
    assert showcase.log().count("opened") == sessions


def test_a_folder_that_is_no_recording_is_named(tmp_path, capsys):
    status, _, errors = command(capsys, "view", tmp_path)
    assert status == 1
    assert "is not a recording" in errors
