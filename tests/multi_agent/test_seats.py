"""A player in one seat of a game: its return, and who plays the rest."""

import collections
import json
import math
import pickle

import httpx
import pytest

from openenv.adapters.trl import environment_factory
from openenv.cli import main
from openenv.core.seats import OthersFailed
from openenv.errors import EnvError, InvalidRequest, OpenEnvError
from openenv.evaluation import Model, connect, evaluate, play_episodes, read_rollouts
from tests.multi_agent.opponents import bets, folds, passes
from tests.multi_agent.routes import McpClient
from tests.multi_agent.whisper import SECRETS
from tests.support.endpoint import calls, running_endpoint, says
from tests.support.servers import running_server

pytestmark = pytest.mark.extended

OPPONENTS = "tests.multi_agent.opponents"


@pytest.fixture
def kuhn(served):
    return served("openspiel:kuhn_poker")


@pytest.fixture
def whisper(served):
    return served(
        "tests.multi_agent.whisper:app", "--mcp-allow", "seed", "--others", f"{OPPONENTS}:says_hi"
    )


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_endpoint() as server:
        yield server


def folds_a_jack(observation):
    return int(observation.agents[observation.seat]["text"][0] != "0")


def exact_return(seat):
    """OpenSpiel's own value of betting on all but a jack, against uniform play."""
    import pyspiel
    from open_spiel.python import policy
    from open_spiel.python.algorithms import expected_game_score

    game = pyspiel.load_game("kuhn_poker")
    policies = [policy.TabularPolicy(game), policy.TabularPolicy(game)]
    for key in policies[seat].states_per_player[seat]:
        policies[seat].policy_for_key(key)[:] = [key[0] == "0", key[0] != "0"]
    return expected_game_score.policy_value(game.new_initial_state(), policies)[seat]


@pytest.mark.parametrize("seat", [0, 1])
def test_a_known_policy_earns_what_openspiel_expects(kuhn, seat):
    count = 500
    with connect(kuhn).sync() as env:
        episodes = play_episodes(
            env, count, seed=0, policy=folds_a_jack, seat=f"player_{seat}", others="random"
        )
        returns = [one.total_reward for one in episodes]
    mean = sum(returns) / count
    error = math.sqrt(sum((one - mean) ** 2 for one in returns)) / count
    assert 2 * exact_return(seat) > 6 * error  # So the other seat's return would show.
    assert mean == pytest.approx(exact_return(seat), abs=3 * error)


def test_seats_are_taken_in_turn_and_each_earns_its_own_return(kuhn, tmp_path):
    summary = evaluate(kuhn, tmp_path / "a", bets, others=passes, tasks=2, rollouts=2)
    rows = [(row["rollout"], row["seat"], row["return"]) for row in read_rollouts(tmp_path / "a")]
    assert sorted(rows) == [(0, "player_0", 1)] * 2 + [(1, "player_1", 1)] * 2
    assert summary["seats"]["player_1"] == {"rollouts": 2, "mean_return": 1}
    assert "as player_1" in (tmp_path / "a" / "report.html").read_text()
    summary = evaluate(kuhn, tmp_path / "b", passes, others=bets, tasks=4)
    assert (summary["mean_return"], len(summary["seats"])) == (-1, 2)
    for change, named in [
        ({"others": "random"}, "others"),
        ({"others": bets, "seat": "player_0"}, "seat"),
    ]:
        with pytest.raises(InvalidRequest, match=f"{named} was"):
            evaluate(kuhn, tmp_path / "b", passes, tasks=4, **change)


def test_run_reports_each_seats_own_return(kuhn, capsys):
    command = ["run", kuhn, "--episodes", "2", "--policy", f"{OPPONENTS}:bets"]
    assert main([*command, "--others", f"{OPPONENTS}:passes"]) == 0
    assert "episode 2 as player_1: return 1," in capsys.readouterr().out
    assert main([*command, "--seat", "player_1", "--json"]) == 0
    episodes = json.loads(capsys.readouterr().out)["episodes"]
    assert [(one["seat"], abs(one["total_reward"])) for one in episodes] == [("player_1", 2)] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_hand_can_end_before_the_seats_first_turn(served, endpoint, tmp_path):
    url = served(
        "pettingzoo:pettingzoo.classic.leduc_holdem_v4",
        "--mcp-allow",
        "seed",
        "--others",
        f"{OPPONENTS}:folds_to_a_raise",
    )
    endpoint.answer = lambda request: says("2")
    evaluate(url, tmp_path, Model("m", endpoint.url), others=folds, rollouts=2)
    rows = sorted((row["turns"], row["return"], row["end"]) for row in read_rollouts(tmp_path))
    assert rows == [(0, 0.5, "terminated"), (1, -0.5, "terminated")]


def test_an_agent_that_leaves_early_keeps_its_own_ending(served):
    with connect(served("tests.multi_agent.race:app")).sync() as env:
        for policy, others, outcome in [
            (folds, passes, (2, 1, "terminated")),
            (passes, folds, (10, 0, "truncated")),
        ]:
            for one in play_episodes(env, 2, policy=policy, others=others):
                assert (one.steps, one.total_reward, one.end) == outcome


def test_two_models_meet_each_in_a_conversation_of_its_own(whisper, endpoint, tmp_path, capsys):
    heard = collections.defaultdict(list)

    def plays(request):
        heard[request["model"]].append(json.dumps(request))
        return says("refuse" if len(request["messages"]) == 2 else request["model"])

    endpoint.answer = plays
    command = ["eval", whisper, "--out", str(tmp_path), "--rollouts", "2", "--no-tools"]
    command += ["--model", "abc", "--model-url", endpoint.url, "--others", "model:x"]
    assert main(command) == 0
    assert "mean 6 as ann (1); mean 6 as bob (1)" in capsys.readouterr().out
    assert [(row["return"], row["refused_actions"]) for row in read_rollouts(tmp_path)] == [
        (6, 1)
    ] * 2
    assert len(heard["abc"]) == len(heard["x"]) == 6
    for request in heard["abc"] + heard["x"]:
        assert sum(secret in request for secret in SECRETS.values()) == 1
    assert json.loads(heard["abc"][0])["messages"][1]["content"].startswith("You hold:\n")


def test_the_others_endpoint_does_not_get_the_players_key(kuhn, endpoint, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("MINE", "the-players-key")
    endpoint.answer = lambda request: says("Bet")
    with running_endpoint(lambda request: calls(("step", {"action": 0}))) as theirs:
        command = ["eval", kuhn, "--out", str(tmp_path), "--model", "a", "--others", "model:b"]
        command += ["--model-url", endpoint.url, "--model-key-env", "MINE"]
        assert main([*command, "--others-url", theirs.url]) == 0
    assert (endpoint.last_key, theirs.last_key) == ("Bearer the-players-key", "Bearer none")
    assert [row["return"] for row in read_rollouts(tmp_path)] == [1]


def test_self_play_cannot_collude(kuhn, endpoint, tmp_path):
    """Betting in one seat and folding in the other is worth nothing on the whole."""
    endpoint.answer = lambda request: says(str(int("player_0" in json.dumps(request))))
    summary = evaluate(kuhn, tmp_path, Model("m", endpoint.url), others="self", rollouts=4)
    assert (summary["mean_return"], summary["pass_at_k"]["1"], summary["others"]) == (
        0,
        0.5,
        "self",
    )


def test_whoever_fails_it_counts_against_them_alone(kuhn, endpoint, tmp_path):
    def play(name, player, others):
        summary = evaluate(kuhn, tmp_path / name, player, others=others, seat="player_0")
        return summary, next(read_rollouts(tmp_path / name))

    model = Model("m", endpoint.url, retries=0)
    endpoint.answer = lambda request: says("I do not know.")
    _, row = play("own", model, "random")
    assert (row["end"], row["return"]) == ("forfeit", -2)
    summary, row = play("theirs", bets, model)
    assert (row["end"], row["refused_actions"], summary["others_forfeits"]) == ("terminated", 0, 1)
    endpoint.answer = lambda request: (500, {"error": "down"})
    _, row = play("endpoint", bets, model)
    assert (row["status"], row["fault"], row["return"]) == ("error", "endpoint", None)
    for name, others, cause in [
        ("illegal", folds, "was refused"),
        ("raises", lambda _: 1 / 0, "raised"),
    ]:
        _, row = play(name, bets, others)
        assert (row["fault"], row["return"]) == ("environment", None)
        assert f"plays player_1 {cause}" in row["error"]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("others", ["is_refused", "breaks_it"])
def test_under_trl_the_others_failure_is_neither_shown_nor_scored(whisper, others, together):
    factory = environment_factory(
        whisper, seat="ann", others=f"{OPPONENTS}:{others}", together=together
    )
    rollout = factory()
    rollout.reset()
    assert rollout.step(text="hi") == "Error: The game failed.\nThe episode is over."
    with pytest.raises(
        EnvError if together and others == "breaks_it" else OthersFailed, match="hearts"
    ):
        rollout.get_reward()
    factory.close()


def test_under_trl_a_model_plays_the_rest_and_an_unfinished_hand_is_lost(kuhn, endpoint):
    endpoint.answer = lambda request: says("Bet")
    original = environment_factory(kuhn, others=Model("m", endpoint.url))
    factory = pickle.loads(pickle.dumps(original))
    rollout = factory()
    assert '"legal_actions": {"0": "Pass", "1": "Bet"}' in rollout.reset()
    rollout.step(action=0)
    assert (rollout.seat, rollout.get_reward()) == ("player_0", -2)
    rollout.step(action=0)
    assert rollout.get_reward() == -1
    for row in ({}, {"seat": "player_1"}):
        rollout.reset(**row)
        assert rollout.seat == "player_1"
    original.close()
    factory.close()


def test_what_cannot_be_seated_is_refused_by_its_cause(kuhn, endpoint, tmp_path):
    model = Model("m", endpoint.url)
    for keywords, cause in [
        ({"player": model}, "Say who plays the rest"),
        ({"player": Model("m", endpoint.url, images=True), "others": "random"}, "every hand"),
        ({"others": "randon"}, "random, self, MODULE:FUNCTION"),
        ({"seat": "player0"}, "player_0"),
    ]:
        with pytest.raises(OpenEnvError, match=cause):
            evaluate(kuhn, tmp_path, **keywords)
    for others in (None, "self"):
        with pytest.raises(InvalidRequest, match='others="random"'):
            environment_factory(kuhn, others=others)
    with pytest.raises(InvalidRequest, match="describes no agents"):
        evaluate("tests.support.counter:app", tmp_path, seat="player_0")


def test_over_mcp_a_game_takes_no_option_and_follows_its_owners_reset(kuhn):
    with httpx.Client(base_url=kuhn, timeout=120, trust_env=False) as http:
        client = McpClient(http, handshake=True)
        for option in ({"seed": 1}, {"players": 3}):
            assert not client.call("reset", **option)
            assert "--mcp-allow" in client.heard[-1]
        session = {"session_id": client.session}
        http.post("/reset", params=session, json={"seed": 1}).raise_for_status()
        result = client.call("step", action="Bet")
        assert list(result["observation"]["agents"]) == ["player_0"] and result["done"]
        client.close()


def test_in_production_mode_an_mcp_client_starts_in_its_seat():
    target, mode = "tests.multi_agent.whisper:app", {"OPENENV_MODE": "production"}
    with (
        running_server(target, "--seat", "bob", env=mode) as server,
        httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http,
    ):
        for handshake in (True, False):
            client = McpClient(http, handshake)
            client.call("openenv_start")
            assert client.call("step", text="abc")["reward"] == 3
            text = client.close()
            assert SECRETS["bob"] in text and SECRETS["ann"] not in text


def test_an_mcp_client_plays_every_agent_if_the_owner_says_so(served):
    url = served("tests.multi_agent.race:app", "--others", "self")
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
        client = McpClient(http, handshake=False)
        client.call("reset")
        parts = client.call("step", actions={"runner_0": 1, "runner_1": 2})["observation"]["agents"]
        assert [one["observation"] for one in parts.values()] == [1, 2]
        client.close()
