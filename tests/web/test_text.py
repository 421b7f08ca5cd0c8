"""A game of text."""

from playwright.sync_api import expect

from tests.support.servers import running_server
from tests.web.browsing import expect_steps, submit


def test_two_players_read_and_reply(visitor):
    with running_server("textarena:TicTacToe-v0") as server:
        page = visitor.open(server.url)
        expect(page.locator("#observation")).to_contain_text("You are Player 0")
        for step, cell in enumerate("03142"):
            submit(page, "action", **{f"player_{step % 2}": f"[{cell}]"})
            expect_steps(page, step + 1)
        expect(page.locator("#returns > div")).to_have_text(["player_01", "player_1-1"])
        page.close()
