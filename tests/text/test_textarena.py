"""TextArena's games, served."""

import re
import socket
import sys

import pytest

import openenv
from openenv.adapters.trl import environment_factory
from openenv.core.loading.own_python import with_python
from openenv.core.loading.targets import load_app
from openenv.errors import InvalidRequest, Unsupported
from openenv.evaluation import Model, evaluate, read_rollouts
from openenv.guest.textarena_game import TextArenaGame
from openenv.recording import record, replay
from tests.support.endpoint import says
from tests.text.comparing import assert_same_game, play_in_process

BLACKJACK, POKER = "textarena:Blackjack-v0", "textarena:KuhnPoker-v0"


@pytest.mark.parametrize(("target", "players"), [(BLACKJACK, 1), (POKER, 2)])
def test_the_text_and_rewards_are_the_librarys(connect, target, players):
    env = connect(target)
    for seed in range(6):
        turns, ending = play_in_process(target.partition(":")[2], players, seed)
        assert_same_game(env, players, seed, turns, ending)


def test_by_default_the_text_is_what_is_new(connect):
    env, texts = connect(BLACKJACK), {}
    for full in (False, True):
        results = [env.reset(seed=1, full_text=full), *(env.step({"text": "stand"}) for _ in "123")]
        texts[full] = [result.observation["text"] for result in results]
    assert all(texts[False]) and "".join(texts[False]) == texts[True][-1]


def stand_to_the_end(env):
    results = [env.step({"text": "[stand]"})]
    while not results[-1].done:
        results.append(env.step({"text": "[stand]"}))
    return [*results, env.reset()]


def test_forks_snapshots_and_checkpoints_deal_the_same_cards(connect):
    env, other = connect(BLACKJACK), connect(BLACKJACK)
    env.reset(seed=3, num_hands=7)
    env.step({"text": "[stand]"})
    handle, data = env.snapshot(), env.checkpoint()
    with env.fork() as copy:
        expected = stand_to_the_end(copy)
    assert len(expected) == 7 and stand_to_the_end(env) == expected
    env.restore(handle)
    other.restore(data)
    assert stand_to_the_end(env) == stand_to_the_end(other) == expected


def test_in_its_own_python_a_game_is_the_same_and_forks(connect):
    here, there = connect(BLACKJACK), connect(with_python(BLACKJACK, sys.executable))
    for env in (here, there):
        env.reset(seed=3)
        env.step({"text": "[stand]"})
    with there.fork() as copy:
        assert stand_to_the_end(copy) == stand_to_the_end(there) == stand_to_the_end(here)
    assert "textarena" in there.describe().versions


def test_a_recording_replays(connect, tmp_path):
    env = connect(BLACKJACK)
    with record(env, tmp_path / "hands"):
        env.reset()
        stand_to_the_end(env)
    report = replay(tmp_path / "hands")
    assert report.matches and report.steps == 5


def test_two_models_meet_and_neither_reads_the_others_card(url_of, endpoint, tmp_path):
    read = {"bold": [], "meek": []}

    def answer(request):
        read[request["model"]].append(request["messages"])
        offered = re.findall(r"\[(\w+)\]", request["messages"][-1]["content"].splitlines()[-1])
        liked = ("bet", "call") if request["model"] == "bold" else ("check", "fold")
        return says(f"[{next(one for one in liked if one in offered)}]")

    endpoint.answer = answer
    bold = Model("bold", endpoint.url, tools=False)
    summary = evaluate(
        url_of(POKER), tmp_path, bold, others="model:meek", tasks=2, rollouts=2, concurrency=1
    )
    assert summary["mean_return"] == 1 and list(summary["seats"]) == ["player_0", "player_1"]
    assert all(row["bounds"] == [-1, 1] for row in read_rollouts(tmp_path))
    openings = [[one[1]["content"] for one in heard if len(one) == 2] for heard in read.values()]
    assert len(openings[0]) == len(openings[1]) == 4
    for texts in zip(*openings, strict=True):
        (ours,), (theirs,) = (re.findall(r"Your card is: '(\w)'", text)[:1] for text in texts)
        assert ours != theirs
        assert all(text.count("Your card is") == text.count("Starting round") for text in texts)


def test_trl_plays_a_seat(url_of):
    factory = environment_factory(url_of(POKER), seat="player_0", others=lambda view: "[pass]")
    rollout = factory()
    try:
        assert rollout.reset(seed=0).startswith("\n[GAME] You are Player 0")
        assert rollout.get_reward() == 1  # The other moved first, and was invalid twice.
    finally:
        factory.close()


def test_the_trainers_interfaces_take_text(url_of):
    with openenv.make(url_of(BLACKJACK)) as env:
        assert "Blackjack" in env.reset(seed=0)[0]
        assert "Hand 1" in env.step("[stand]")[0]
    game = openenv.make_aec(url_of(POKER))
    game.reset(seed=0)
    assert "Your card" in game.last()[0]
    game.close()


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (POKER, {"num_players": 3}, "has to be 2"),
        (BLACKJACK, {"num_players": 2}, "num_players"),
        (BLACKJACK, {"num_hand": 2}, "Did you mean 'num_hands'"),
    ],
)
def test_a_refused_reset_leaves_the_game(connect, target, options, words):
    env = connect(target)
    env.reset(seed=0)
    before = env.checkpoint()
    with pytest.raises(InvalidRequest, match=words):
        env.reset(**options)
    assert env.checkpoint() == before


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("Wordle-v0", Unsupported, "nltk.downloader words"),
        ("Hangman-v0", Unsupported, "nltk.downloader words"),
        ("TwentyQuestions-v0", Unsupported, "OpenRouter"),
        ("Debate-v0", Unsupported, "OpenRouter"),
        ("KuhnPoker", InvalidRequest, "Did you mean 'KuhnPoker-v0'"),
    ],
)
def test_a_game_that_would_reach_out_is_refused(monkeypatch, name, error, words):
    tried = []
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setenv("OPENROUTER_API_KEY", "unused")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address) or [])
    with pytest.raises(error, match=words):
        load_app(f"textarena:{name}")
    assert not tried


def test_a_word_game_plays_from_installed_lists(monkeypatch, tmp_path):
    (folder := tmp_path / "corpora/words").mkdir(parents=True)
    for name in ("en", "en-basic"):
        (folder / name).write_text("apple\n")
    monkeypatch.setattr("nltk.data.path", [str(tmp_path)])
    game = TextArenaGame("Hangman-v0")
    game.reset(0, 1, False, {})
    assert game.step("[apple]")["rewards"] == [1]


def test_an_invalid_moves_swapped_reward_is_a_number():
    game = TextArenaGame("ThreeCardMonte-v0")
    game.reset(0, 1, False, {})
    assert game.step("no")["player"] == 0
    ending = game.step("no")
    assert ending["rewards"] == [0] and ending["infos"][0]["reason"].startswith("Bad action")


@pytest.mark.parametrize(
    ("name", "players", "bounds"),
    [("Taboo-v0", 4, [-1, 1]), ("LiarsDice-v0-raw", 2, None), ("Sudoku-v0", 1, None)],
)
def test_the_players_and_bounds_are_found(name, players, bounds):
    facts = TextArenaGame(name).facts()
    assert (facts["players"], facts["bounds"]) == (players, bounds)


def test_a_game_ends_for_a_player_who_never_saw_a_board():
    game = TextArenaGame("IndianPoker-v0-train")
    mover = game.reset(0, 2, False, {})["player"]
    game.step("no")
    ending = game.step("no")
    assert ending["rewards"][mover] == -1 and "Indian Poker" in ending["texts"][1 - mover]
