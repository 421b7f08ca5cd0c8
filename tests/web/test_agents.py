"""Games of several agents."""

import pyspiel
from playwright.sync_api import expect

from openenv.core import GenericEnvClient
from openenv.recording import record
from tests.support.servers import running_server
from tests.web.browsing import (
    actions_in_history,
    button,
    expect_steps,
    run_shown_code,
    slide,
    submit,
    viewing,
)


def expect_returns(page, returns):
    expected = [f"{agent}{total:g}" for agent, total in returns.items()]
    expect(page.locator("#returns > div")).to_have_text(expected)


def test_connect_four_is_played_in_turns(visitor):
    with running_server("pettingzoo:pettingzoo.classic.connect_four_v3") as server:
        page = visitor.open(server.url)
        expect(page.locator(".rendered canvas")).to_be_visible()
        submit(page, "action", player_0=9)
        expect(page.locator("[aria-invalid]")).to_have_attribute("name", "player_0")
        for step, column in enumerate("0101010"):
            expect(page.locator("#turn")).to_have_text(f"player_{step % 2} to act")
            button(page, column).click()
        expect(page.locator("#ending")).to_have_text("Done")
        expect(page.locator("#turn")).to_be_empty()
        expect_returns(page, {"player_0": 1, "player_1": -1})
        expect(actions_in_history(page).first).to_have_text("player_0: 0")
        printed = run_shown_code(page, "")
        assert printed == "Return {'player_0': 1.0, 'player_1': -1.0} in 7 steps"
        page.close()


def test_agents_that_act_together_are_chosen_for_by_name(visitor):
    state = pyspiel.load_game("matrix_rps").new_initial_state()
    state.apply_actions([0, 1])
    with running_server("openspiel:matrix_rps") as server:
        page = visitor.open(server.url)
        expect(page.locator("#turn")).to_have_text("player_0, player_1 to act")
        first, second = (page.get_by_role("group", name=f"player_{n}") for n in (0, 1))
        button(first, "Rock").click()
        expect(button(first, "Rock")).to_have_attribute("aria-pressed", "true")
        button(second, "Paper").click()
        expect(actions_in_history(page)).to_have_text(["player_0: Rock, player_1: Paper"])
        expect_returns(page, dict(zip(("player_0", "player_1"), state.returns(), strict=True)))

        seed = page.text_content("#seed")
        button(page, "Autoplay").click()
        expect(page.locator("#seed")).not_to_have_text(seed)
        expect(page.locator("#ending")).to_have_text("Done")
        expect_steps(page, 1)
        page.close()


def test_each_reward_has_its_agents_name_here_and_in_the_viewer(visitor, tmp_path):
    state, turns = pyspiel.load_game("tic_tac_toe").new_initial_state(), []
    for cell in (0, 3, 1, 4, 8, 5):
        turns.append((f"player_{state.current_player()}", cell, state.action_to_string(cell)))
        state.apply_action(cell)

    def expect_o_to_have_won(page):
        names = [f"{agent}: {name}" for agent, _, name in reversed(turns)]
        expect(actions_in_history(page)).to_have_text(names)
        expect(page.locator("#history .gain")).to_have_text(["player_1 +1"])
        expect(page.locator("#history .loss")).to_have_text(["player_0 -1"])
        expect_returns(page, {"player_0": -1, "player_1": 1})
        expect(page.locator("#plotted")).to_contain_text("The plot is player_0's.")
        for unnamed in ("#last-reward", "#return"):
            expect(page.locator(unnamed)).to_be_hidden()

    with running_server("openspiel:tic_tac_toe") as server:
        page = visitor.open(server.url)
        for _, _, name in turns:
            button(page, name).click()
        expect_o_to_have_won(page)
        page.close()

        with GenericEnvClient(server.url).sync() as env, record(env, tmp_path):
            env.reset(seed=1)
            for agent, cell, _ in turns:
                env.step({"actions": {agent: cell}})
        with viewing(tmp_path, "--target", server.url) as viewer:
            page = visitor.open(viewer.url)
            slide(page, 6, "Step 6 of 6")
            expect_o_to_have_won(page)
            button(page, "Back").click()
            expect(actions_in_history(page).first).to_have_text(f"player_0: {turns[4][2]}")
            expect(page.locator("#history td:nth-child(3)").first).to_have_text("to_act=[player_1]")
            page.close()
