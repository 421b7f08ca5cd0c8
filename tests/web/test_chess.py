import contextlib
import io

import chess
import chess.pgn
import pytest
from playwright.sync_api import expect

from tests.support.relay import Relay
from tests.support.servers import running_server, wait_until
from tests.web.browsers import new_context
from tests.web.browsing import (
    Visitor,
    actions_in_history,
    button,
    expect_steps,
    field,
    fill,
    paste,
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
    squares = [
        f"[aria-label='{chess.square_name(at)}, {'white' if piece.color else 'black'} "
        f"{chess.piece_name(piece.piece_type)}']"
        for at, piece in board.piece_map().items()
    ]
    # The squares come first, since the box may still hold a FEN that was only typed.
    expect(page.locator(f":is({', '.join(squares)}):has(.piece)")).to_have_count(len(squares))
    expect(page.locator("[data-square]:has(.piece)")).to_have_count(len(squares))
    expect(page.locator("#fen")).to_have_value(board.fen())


def load(page, kind, text):
    page.get_by_label(kind, exact=True).fill(text)
    button(page, f"Load {kind}").click()


def save(page, downloads):
    """Press Save, and return the file's bytes. Stock Firefox reports no download to Playwright."""
    earlier = set(downloads.iterdir())
    button(page, "Save").click()

    def written():
        with contextlib.suppress(FileNotFoundError):  # A browser renames the file as it finishes.
            files = [path.read_bytes() for path in set(downloads.iterdir()) - earlier]
            return next((one for one in files if one.endswith((b"*\n", b"-1\n", b"-0\n"))), None)

    return wait_until(written, what="the saved game")


def open_file(page, content):
    file = {"name": "game.pgn", "mimeType": "text/plain", "buffer": content}
    page.set_input_files("input[type=file]", file)


def expect_to_play(page, color, opponent):
    expect(page.locator("#verdict")).to_have_text(f"{color} to move")
    expect(page.locator(".player strong")).to_have_text([opponent, "You"])
    expect(page.locator(".player.to-move strong")).to_have_text("You")


def test_checkmate_by_clicking(page, downloads):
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

    game = chess.pgn.read_game(io.StringIO(save(page, downloads).decode()))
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
    open_file(page, saved)
    expect_position(page, "Nf3", "d5", "c4")
    assert run_shown_code(page, "print(result.observation['fen'])") == page.input_value("#fen")


def test_the_form_starts_a_new_game_and_a_loaded_one_is_mine_to_move(page, downloads):
    fill(page, "reset", opponent="random", agent_color="black")
    expect(page.locator("#pending")).to_have_text("Reset to apply opponent, agent_color.")
    button(page, "New game").click()
    expect_to_play(page, "Black", "Random")
    expect(page.locator("#pending")).to_be_hidden()
    click_moves(page, "g8f6")
    expect(page.locator("#moves li")).to_have_count(2)
    position, saved = page.input_value("#fen"), save(page, downloads)

    page.reload()
    expect_position(page)
    fill(page, "reset", opponent="moonfish")
    open_file(page, saved)
    expect_position(page, fen=position)
    expect_to_play(page, "Black", "Moonfish")

    fen = "r5k1/5ppp/8/8/8/8/5PPP/6K1 b - - 0 1"
    load(page, "FEN", fen)
    expect_position(page, fen=fen)
    expect_to_play(page, "Black", "Moonfish")
    click_moves(page, "a8a1")
    expect(page.locator("#verdict")).to_have_text("Black wins by checkmate")
    button(page, "Undo").click()
    expect_position(page, fen=fen)


def test_promotion_by_keyboard_and_castling_onto_the_rook(page):
    fen = "r3k3/7P/8/8/8/8/p7/4K2R b Kq - 0 30"
    load(page, "FEN", fen)
    expect_position(page, fen=fen)
    square(page, "e8").drag_to(square(page, "a8"))
    expect_position(page, "O-O-O", fen=fen)
    square(page, "e1").drag_to(square(page, "h1"))
    expect_position(page, "O-O-O", "O-O", fen=fen)

    square(page, "a2").focus()
    for key in ("Enter", "ArrowDown", "Enter", "Tab", "Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    expect_position(page, "O-O-O", "O-O", "a1=R", fen=fen)
    expect(square(page, "a1")).to_be_focused()
    square(page, "h7").focus()
    for key in ("Space", "ArrowUp", "Space", "ArrowRight", "ArrowLeft", "ArrowLeft", "Space"):
        page.keyboard.press(key)
    expect_position(page, "O-O-O", "O-O", "a1=R", "h8=N", fen=fen)


def test_each_undo_takes_back_one_step(page):
    page.locator("#action-form").evaluate(
        """form => ["e4", "e5"].forEach(move => {
            form.elements.move.value = move;
            form.requestSubmit();
        })"""
    )
    expect_position(page, "e4", "e5")
    button(page, "Undo").click()
    expect_position(page, "e4")
    submit(page, "action", move="Ke4")
    expect(page.locator("#return")).to_have_text("-0.1")
    button(page, "Undo").click()
    expect(page.locator("#return")).to_have_text("0")
    expect(page.locator("#verdict")).to_have_text("Black to move")
    expect_position(page, "e4")
    button(page, "Undo").click()
    expect_position(page)


def test_a_paste_replaces_the_game_and_the_wrong_box_points_to_the_right_one(page):
    click_moves(page, "e2e4")
    expect_position(page, "e4")
    paste(page, "1. d4 d5", into=page.locator("#pgn"))
    expect(page.locator("#pgn")).to_have_value("1. d4 d5")
    button(page, "Load PGN").click()
    expect_position(page, "d4", "d5")
    assert page.input_value("#pgn").startswith("[Event")

    load(page, "PGN", chess.STARTING_FEN)
    expect(page.locator("#notices")).to_contain_text("Paste it into the FEN box")
    for moves in ("1. e4 e5", "e2e4 e7e5", '[Event "?"] 1. e4 1/2-1/2'):
        button(page, "Dismiss").click()
        load(page, "FEN", moves)
        expect(page.locator("#notices")).to_contain_text("Paste them into the PGN box")
    load(page, "FEN", "8/8/8/8/8/8/8/8 w - - 0 1")
    expect(page.locator("#notices")).to_contain_text("the board is empty")


def test_a_good_paste_replaces_a_refused_one(page):
    fen = "4k3/P7/8/8/8/8/8/4K2R b K - 0 30"
    for kind, bad, good in [("PGN", "1. e4 e5 2. Ke3", "1. d4"), ("FEN", "8/8 w", fen)]:
        box = page.get_by_label(kind, exact=True)
        paste(page, bad, into=box)
        button(page, f"Load {kind}").click()
        expect(page.locator("#notices")).to_contain_text(kind)
        paste(page, good, into=box)
        expect(box).to_have_value(good)


def test_enter_in_the_untouched_fen_box_loses_nothing(page):
    click_moves(page, "e2e4")
    expect_position(page, "e4")
    page.locator("#fen").press("Enter")
    click_moves(page, "e7e5")
    expect(page.locator("#moves li")).to_have_text(["1e4e5"])
    button(page, "Undo").click()
    button(page, "Undo").click()
    expect_position(page)


def test_an_opened_game_keeps_its_players_and_its_result(page, downloads):
    def saved_headers():
        return dict(chess.pgn.read_game(io.StringIO(save(page, downloads).decode())).headers)

    fill(page, "reset", opponent="random")
    load(page, "PGN", "1. f3 e5 2. g4")
    expect_to_play(page, "Black", "Random")
    click_moves(page, "d8h4")
    expect_position(page, "f3", "e5", "g4", "Qh4")
    won = save(page, downloads)
    button(page, "New game").click()
    expect_position(page)
    open_file(page, won)
    expect_position(page, "f3", "e5", "g4", "Qh4")
    expect(page.locator(".player strong")).to_have_text(["Random", "You"])
    expect(page.locator("[data-square]").first).to_have_attribute("data-square", "h1")
    assert save(page, downloads) == won

    headers = {"White": "Réti <b>", "Black": "guest_7", "Date": "2024.03.09", "Result": "1-0"}
    lines = "".join(f'[{name} "{value}"]\n' for name, value in headers.items())
    open_file(page, f"{lines}\n1. Nf3 d5 {{Black resigns}} 1-0\n".encode())
    expect(page.locator(".player strong")).to_have_text(["guest_7", "Réti <b>"])
    expect(page.locator("#verdict")).to_have_text("White wins, says the PGN. White to move")
    assert saved_headers().items() >= headers.items()
    open_file(page, b"1. e4 1-0 1. d4 0-1")
    expect(page.locator("#notices")).to_contain_text("Send one game")
    expect(page.locator("#verdict")).to_have_text("White wins, says the PGN. White to move")
    click_moves(page, "c2c4")
    expect(page.locator("#moves li")).to_have_count(2)
    expect(page.locator("#verdict")).to_have_text("White to move")
    button(page, "Undo").click()
    expect(page.locator("#verdict")).to_have_text("White wins, says the PGN. White to move")
    click_moves(page, "c2c4")
    expect(page.locator("#moves li")).to_have_count(2)
    expect_to_play(page, "White", "Random")
    assert saved_headers().items() >= {"White": "agent", "Result": "*"}.items()

    fen = "4k3/P7/8/8/8/8/8/4K2R b K - 0 30"
    open_file(page, f"{fen}\r\n".encode("utf-16"))
    expect_position(page, fen=fen)


def test_a_limited_stockfish_shows_its_rating_and_warns_of_the_script(page):
    page.get_by_role("tab", name="Python").click()
    reset(page, 1, opponent="stockfish", opponent_elo=1500)
    expect(page.locator(".player .note").first).to_have_text("elo 1500")
    expect(page.locator("#may-differ")).to_be_visible()
    expect(page.locator("#repeats")).to_be_hidden()
    reset(page, 2, opponent_elo="")
    expect(page.locator(".player .note").first).to_have_text("depth 1")
    expect(page.locator("#may-differ")).to_be_hidden()


#: Presses New game. Resolves to each state of the verdict and the moves, and to the calls made.
WATCH_NEW_GAME = """() => new Promise(resolve => {
    const seen = [], calls = [], { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (message) {
        calls.push(/reset|describe|state|snapshot|release/.exec(String.fromCharCode(...message))[0]);
        send.call(this, message);
    };
    new MutationObserver(() => {
        const verdict = document.getElementById("verdict").textContent;
        seen.push([verdict, document.querySelectorAll("#moves li").length]);
        if (verdict === "Black to move") resolve({ seen: [...seen], calls: [...calls] });
    }).observe(document.querySelector(".chess"), { childList: true, subtree: true });
    document.querySelector(".tools button:last-child").click();
})"""


def test_a_new_game_shows_the_wait_and_then_comes_whole(page):
    click_moves(page, "e2e4", "e7e5", "g1f3", "b8c6")
    expect_position(page, "e4", "e5", "Nf3", "Nc6")
    fill(page, "reset", opponent="moonfish", agent_color="black")
    watched = page.evaluate(WATCH_NEW_GAME)
    assert watched["seen"] == [["Moonfish is thinking…", 2], ["Black to move", 1]]
    # The server is at its limit of three snapshots, and one has to make room.
    assert watched["calls"].count("release") == 1
    expect(button(page, "Undo")).to_be_disabled()


def test_a_typed_setting_outlasts_undo(page):
    click_moves(page, "e2e4")
    fill(page, "reset", opponent_depth=3)
    button(page, "Undo").click()
    expect_position(page)
    expect(field(page, "reset", "opponent_depth")).to_have_value("3")


def test_autoplay_on_a_slow_link_stops_when_the_person_acts(visitor, server):
    with Relay(server.port) as relay:
        page = visitor.open(relay.url)
        expect_position(page)
        relay.delay = 0.08
        autoplay = button(page, "Autoplay")

        def interrupt(act):
            """Act while Autoplay runs, and wait for the link to fall quiet."""
            steps = page.text_content("#step-count")
            autoplay.click()
            expect(page.locator("#step-count")).not_to_have_text(steps)
            act()
            assert autoplay.get_attribute("aria-pressed") == "false"
            page.wait_for_timeout(1200)  # Autoplay would have moved again by now.
            expect(page.locator("#return")).to_have_text("0")  # A stale move costs 0.1.

        interrupt(button(page, "New game").click)
        expect_position(page)
        expect_steps(page, 0)
        interrupt(lambda: open_file(page, b"1. d4 d5"))
        expect_position(page, "d4", "d5")
        expect_steps(page, 0)
        interrupt(button(page, "Undo").click)
        interrupt(square(page, "e1").click)

        # A piece moved while Autoplay's own move is on its way belongs to a position that is gone.
        button(page, "New game").click()
        expect_position(page)
        page.evaluate(
            """async () => {
                document.getElementById("autoplay").click();
                // Lets its step be sent, in the same task, so that no reply can come first.
                for (let turn = 0; turn < 100; turn++) await null;
                for (const name of ["e2", "e4"]) {
                    document.querySelector(`[data-square=${name}]`).click();
                }
            }"""
        )
        expect(page.locator("#verdict")).to_contain_text("The position changed before e2e4")
        expect(actions_in_history(page)).to_have_count(1)
        expect(page.locator("#return")).to_have_text("0")
        page.close()
