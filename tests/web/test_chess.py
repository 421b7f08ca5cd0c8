import io

import chess
import chess.pgn
import pytest
from playwright.sync_api import expect

from tests.support.servers import running_server
from tests.web.browsers import new_context
from tests.web.browsing import (
    Visitor,
    button,
    expect_steps,
    reset,
    run_shown_code,
    submit,
)


@pytest.fixture(scope="module")
def server():
    with running_server("chess_env", "--set", "opponent=none", "--max-snapshots", "3") as server:
        yield server


@pytest.fixture
def page(visitor, server):
    page = visitor.open(server.url)
    expect(page.locator("#fen")).to_have_value(chess.STARTING_FEN)
    return page


def square(page, name):
    return page.locator(f"[data-square={name}]")


def click_moves(page, *moves):
    for move in moves:
        expect(square(page, move[:2])).to_contain_class("movable")
        square(page, move[:2]).click()
        square(page, move[2:]).click()


def expect_position(page, *moves, fen=chess.STARTING_FEN):
    """The FEN box and all 64 squares show what python-chess makes of these moves."""
    board = chess.Board(fen)
    for move in moves:
        board.push_san(move)
    expect(page.locator("#fen")).to_have_value(board.fen())
    labels = page.locator("[data-square]:has(.piece)").evaluate_all(
        "squares => squares.map(square => square.ariaLabel)"
    )
    assert set(labels) == {
        f"{chess.square_name(at)}, {'white' if piece.color else 'black'} "
        f"{chess.piece_name(piece.piece_type)}"
        for at, piece in board.piece_map().items()
    }


def load(page, kind, text):
    page.get_by_label(kind, exact=True).fill(text)
    button(page, f"Load {kind}").click()


def test_checkmate_by_clicking(page):
    expect(square(page, "a1")).to_contain_class("dark")
    square(page, "g1").click()
    hints = page.locator(".target").evaluate_all("all => all.map(one => one.dataset.square)")
    assert hints == ["f3", "h3"]
    square(page, "g4").click()
    expect(page.locator(".target")).to_have_count(0)

    click_moves(page, "f2f3", "e7e5", "g2g4", "d8h4")
    expect(page.locator("#verdict")).to_have_text("Black wins by checkmate")
    expect(page.locator("#moves li")).to_have_text(["1f3e5", "2g4Qh4#"])
    expect(page.locator("#return")).to_have_text("1")
    expect(square(page, "e1")).to_contain_class("checked")
    expect_position(page, "f3", "e5", "g4", "Qh4")

    with page.expect_download() as saving:
        button(page, "Save").click()
    game = chess.pgn.read_game(io.StringIO(saving.value.path().read_text()))
    assert game.headers["Result"] == "0-1"
    assert game.end().board().is_checkmate()


def test_dragging_the_keyboard_and_promotion(page):
    fen = "4k3/P7/8/8/8/8/8/4K2R b K - 0 30"
    load(page, "FEN", fen)
    expect_position(page, fen=fen)
    square(page, "e8").drag_to(square(page, "e5"))
    square(page, "e8").drag_to(square(page, "d7"))
    expect_position(page, "Kd7", fen=fen)

    square(page, "e1").focus()
    for key in ("Enter", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect_position(page, "Kd7", "O-O", fen=fen)

    click_moves(page, "d7e6", "a7a8")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    click_moves(page, "a7a8")
    button(page, "knight").click()
    expect_position(page, "Kd7", "O-O", "Ke6", "a8=N", fen=fen)
    expect(page.locator("#moves li")).to_have_text(["30…Kd7", "31O-OKe6", "32a8=N"])


@pytest.mark.slow
def test_promotion_by_touch_on_a_phone(browser, server):
    with new_context(browser, 360, 740, has_touch=True) as phone:
        visitor = Visitor(phone)
        page = visitor.open(server.url)
        expect_position(page)
        fen = "4k3/P7/8/8/8/8/8/4K3 w - - 0 1"
        load(page, "FEN", fen)
        expect_position(page, fen=fen)
        for target in (square(page, "a7"), square(page, "a8"), button(page, "rook")):
            target.tap()
        expect_position(page, "a8=R", fen=fen)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert visitor.complaints == []


def test_undo_goes_back_as_far_as_the_server_keeps_snapshots(page):
    undo = button(page, "Undo")
    expect(undo).to_be_disabled()
    click_moves(page, "e2e4", "e7e5", "g1f3")
    expect_steps(page, 3)
    submit(page, "action", move="Nc6")
    expect_position(page, "e4", "e5", "Nf3", "Nc6")
    undo.click()
    expect_position(page, "e4", "e5", "Nf3")
    undo.click()
    expect_position(page, "e4", "e5")
    expect(undo).to_be_disabled()

    click_moves(page, "d2d4")
    expect_position(page, "e4", "e5", "d4")
    expect(page.locator("#history td:nth-child(2)")).to_have_text(["d2d4", "e7e5", "e2e4"])
    assert run_shown_code(page, "print(result.observation['fen'])") == page.input_value("#fen")


@pytest.mark.slow
def test_black_against_an_opponent(page):
    reset(page, 5, opponent="random", agent_color="black")
    expect(page.locator("[data-square]").first).to_have_attribute("data-square", "h1")
    expect(page.locator("#moves li")).to_have_count(1)
    opening = page.input_value("#fen")
    click_moves(page, "g8f6")
    expect(page.locator("#moves li")).to_have_count(2)
    button(page, "Undo").click()
    expect(page.locator("#fen")).to_have_value(opening)
    submit(page, "action", move="Ke4")
    expect(page.locator("#verdict")).to_contain_class("refused")


def test_pgn_is_pasted_or_opened(page):
    load(page, "PGN", "1. d4 {a comment} d5 (1... Nf6) 2. c4 *")
    expect_position(page, "d4", "d5", "c4")
    load(page, "PGN", "1. e4 e5 2. Ke3")
    expect(page.locator("#notices")).to_contain_text("Ke3")
    expect_position(page, "d4", "d5", "c4")

    saved = '[White "Réti"]\r\n\r\n1. Nf3 d5 2. c4 *\r\n'.encode("utf-16")
    file = {"name": "game.pgn", "mimeType": "text/plain", "buffer": saved}
    page.set_input_files("input[type=file]", file)
    expect_position(page, "Nf3", "d5", "c4")
    assert run_shown_code(page, "print(result.observation['fen'])") == page.input_value("#fen")
