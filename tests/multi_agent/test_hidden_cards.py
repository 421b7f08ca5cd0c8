"""No route sends a seat anything of another seat's cards."""

import collections

import pytest

from openenv.bridges.openspiel_server import OpenSpielEnvironment
from tests.multi_agent.routes import ROUTES, by_mcp, by_model, by_policy, by_run, by_trl
from tests.multi_agent.whisper import SECRETS

pytestmark = pytest.mark.extended

OPPONENTS = "tests.multi_agent.opponents"
WHISPER = "tests.multi_agent.whisper:app"


def kuhn_deal(seed):
    game = OpenSpielEnvironment("kuhn_poker")
    game.reset(seed)
    return game.state.history, None


def leduc_deal(seed):
    from pettingzoo.classic import leduc_holdem_v4

    game = leduc_holdem_v4.env()
    game.reset(seed=seed)
    return [one.hand.rank for one in game.unwrapped.env.game.players], game.agent_selection


#: The target, its deal, others that give way to a bet, and a bet.
GAMES = {
    "kuhn": ("openspiel:kuhn_poker", kuhn_deal, f"{OPPONENTS}:passes", 1),
    "leduc": (
        "pettingzoo:pettingzoo.classic.leduc_holdem_v4",
        leduc_deal,
        f"{OPPONENTS}:folds_to_a_raise",
        1,
    ),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("game", GAMES)
def test_every_byte_is_the_same_whatever_the_other_seat_holds(served, game, route):
    """That covers cards in any form, and the seed. The hands end in a fold, with no showdown."""
    target, deal, others, bet = GAMES[game]
    url = served(target, "--mcp-allow", "seed", "--others", others)
    moves = [bet] if route is by_run else [7, bet]  # A refusal's words are searched too.
    for seat in (0, 1):
        seeds = collections.defaultdict(dict)
        for seed in range(40):
            cards, first = deal(seed)
            if first in (None, "player_0"):
                seeds[cards[seat]].setdefault(cards[1 - seat], seed)
        first, second, *_ = (list(one.values())[:2] for one in seeds.values() if len(one) > 1)
        received = list(route(url, f"player_{seat}", first + second, others, moves))
        assert received[0] == received[1] and received[2] == received[3]
        assert received[0][0] != received[2][0]  # Its own card does show.
        assert all(reward > 0 for _, reward in received)


@pytest.mark.parametrize("route", ROUTES)
def test_nothing_outside_a_seats_own_part_reaches_it(served, route):
    others = f"{OPPONENTS}:says_hi"
    url = served(WHISPER, "--mcp-allow", "seed", "--others", others)
    for seat, other in (SECRETS, reversed(SECRETS)):
        moves = ["abc"] if route is by_run else ["refuse", "abc"]
        ((text, reward),) = route(url, seat, [987654321], others, moves)
        assert SECRETS[seat] in text and reward == 6
        assert SECRETS[other] not in text and "987654321" not in text


@pytest.mark.parametrize("route", [by_policy, by_model, by_trl, by_mcp])
def test_a_games_exception_does_not_reach_the_seat(served, route):
    others = f"{OPPONENTS}:says_hi"
    url = served(WHISPER, "--mcp-allow", "seed", "--others", others)
    ((text, _),) = route(url, "ann", [0], others, ["raise"])
    assert SECRETS["ann"] in text and SECRETS["bob"] not in text
